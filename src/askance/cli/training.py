"""`askance lidar harden` and `askance lidar train`."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from askance.cli import lidar_options as opt
from askance.cli.lidar import NoCheck
from askance.cli.option_groups import grouped
from askance.cli.options import Device, Json, OutFile, OutFolder, Protocol, Ray, Seed, listed
from askance.cli.printing import print_json, print_notes, print_table, quiet_stdout
from askance.errors import needs_extra
from askance.text import printable

if TYPE_CHECKING:
    from askance.lidar.training import Training

app = typer.Typer(no_args_is_help=True)

Copies = Annotated[int, typer.Option(min=1, metavar="K", help="The scaled copies that ScAR pools.")]
Processes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes to use.")]
_LOSS_STEPS, _LOG_EVERY_STEPS = 50, 200


@app.command()
@grouped
def harden(
    scans: opt.Scans,
    out: OutFolder,
    sigma: Annotated[float, typer.Option(help="Sizes spread over (1 ± sigma) × each class's mean.")] = 0.4,
    copies: Copies = 5,
    classes: opt.Classes = None,
    protocol: Protocol = "default",
    scaling: opt.Scaling = None,
    seed: Annotated[int, typer.Option(hidden=True, help="Hardening draws nothing at random.")] = 0,
    workers: Processes = None,
    ray: Ray = None,
    no_check: NoCheck = False,
    json: Json = False,
) -> None:
    """Write copies of the training data, in its own format, in which every size is equally common."""
    from askance.lidar.hardening import harden as write_hardened
    from askance.lidar.hardening.exporting import PAGE
    from askance.report.hardening import hardening_page

    dataset = scans.open(usual_split="train")
    print_notes(dataset.notes)
    with quiet_stdout():
        manifest = write_hardened(
            dataset,
            out,
            sigma,
            copies=copies,
            classes=listed(classes),
            protocol=protocol,
            scaling=scaling,
            page=hardening_page,
            workers=workers,
            ray=ray,
            check=not no_check,
            progress=True,
        )
    print_notes(manifest.settings["notes"])
    if json:
        print_json({"out": str(out), "frames": len(manifest.frames), **manifest.settings})
        return
    print_table(
        ["Class", "Objects", "Mean size m", "KS before", "KS after"],
        (
            [
                name,
                f"{of['objects']:,}",
                *(f"{of[key]:.3f}" for key in ("mean_size_m", "ks_before", "ks_after")),
            ]
            for name, of in manifest.settings["classes"].items()
        ),
    )
    typer.echo(printable(f"Wrote {len(manifest.frames):,} frames to {out}. Histograms: {out / PAGE}"))


@dataclass(frozen=True)
class _Recipe:
    scar: Annotated[float | None, typer.Option(metavar="SIGMA", help="Harden on the fly, such as 0.4.")] = (
        None
    )
    random_scaling: Annotated[
        float | None, typer.Option(metavar="SIGMA", help="Scale objects by random factors instead.")
    ] = None
    copies: Copies = 5
    scaling: opt.Scaling = None
    augment: Annotated[
        bool | None, typer.Option(help="Mirror and turn scenes. On, except in the paper's protocol.")
    ] = None
    protocol: Protocol = "default"
    epochs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Passes over the data.")] = None
    steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="Steps, in place of epochs.")] = None
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Frames a step, over all workers.")] = 4
    learning_rate: Annotated[float | None, typer.Option(metavar="RATE", help="The peak learning rate.")] = (
        None
    )
    seed: Seed = 0


@dataclass(frozen=True)
class _Hardware:
    device: Device = None
    precision: Annotated[
        Literal["float32", "bfloat16", "float16"] | None,
        typer.Option(help="By default bfloat16 for OpenPCDet's architectures on a GPU, otherwise float32."),
    ] = None
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="GPUs, or CPU processes, that share each batch.")
    ] = None
    loaders: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Processes that prepare each worker's frames.")
    ] = None


def _log_loss(losses: list[float], steps: int) -> None:
    if len(losses) % _LOG_EVERY_STEPS == 0:
        loss = fmean(losses[-_LOG_EVERY_STEPS:])
        print(f"Step {len(losses):,} of {steps:,}: loss {loss:.3f}", file=sys.stderr)


def _print_run(run: "Training", json: bool) -> None:
    window = min(_LOSS_STEPS, max(len(run.losses) // 10, 1))
    first, last = fmean(run.losses[:window]), fmean(run.losses[-window:])
    if json:
        network = {
            "out": str(run.path),
            "architecture": run.settings.architecture,
            "classes": run.settings.classes,
        }
        progress = {"steps": len(run.losses), "resumed_at": run.resumed_at, "first_loss": first, "loss": last}
        print_json({**network, **progress, "runtime": run.runtime, "seconds": run.seconds})
        return
    resumed = f", resumed at step {run.resumed_at:,}" if run.resumed_at else ""
    typer.echo(
        f"Trained {run.settings.architecture} on {printable(', '.join(run.settings.classes))} "
        f"to step {len(run.losses):,}{resumed}, in {run.seconds:,.0f} s ({run.runtime}).\n"
        f"The loss went from {first:.2f} to {last:.2f}. Wrote {printable(str(run.path))}"
    )


@app.command()
@grouped
def train(
    *,
    scans: opt.Scans,
    out: OutFile,
    arch: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="compact, pointpillars, second, parta2, or an OpenPCDet YAML file."
        ),
    ] = None,
    init: Annotated[str | None, typer.Option(metavar="M", help="Fine-tune WEIGHTS[@CONFIG].")] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B", help="The classes to scale and, with --arch NAME, to learn.")
    ] = None,
    objects: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Paste from this OpenPCDet object database.")
    ] = None,
    recipe: _Recipe,
    hardware: _Hardware,
    save_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How often to save the state to resume from.")
    ] = 60,
    no_check: NoCheck = False,
    json: Json = False,
) -> None:
    """Train or fine-tune a detector, to .pth or .safetensors. After a kill, the same command carries on."""
    dataset = scans.open(usual_split="train")
    print_notes(dataset.notes)
    with needs_extra("torch", "Training"):
        from askance.lidar import training
    with quiet_stdout():
        run = training.train(
            dataset,
            out,
            arch=arch,
            init=init,
            classes=listed(classes),
            objects=objects,
            save_every_s=save_every,
            check=not no_check,
            progress=True,
            on_losses=_log_loss,
            **asdict(hardware),
            **asdict(recipe),
        )
    if run.is_main_process:
        _print_run(run, json)
