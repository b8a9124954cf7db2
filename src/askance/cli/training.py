"""`askance lidar harden` and `askance lidar train`."""

import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from askance.cli import lidar_options as opt
from askance.cli.gates import GATE_FAILED
from askance.cli.lidar import NoCheck
from askance.cli.option_groups import grouped
from askance.cli.options import Device, Json, OutFile, OutFolder, Protocol, Ray, Seed, listed
from askance.cli.printing import print_json, print_notes, print_table, quiet_stdout
from askance.errors import needs_extra
from askance.text import counted, printable

if TYPE_CHECKING:
    from askance.lidar.training import Training
    from askance.lidar.training.scoring import Validation

app = typer.Typer(no_args_is_help=True)

Copies = Annotated[int, typer.Option(min=1, metavar="K", help="The scaled copies that ScAR pools.")]
Processes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes to use.")]
Attacks = Annotated[
    list[str] | None,
    typer.Option(
        "--attack",
        metavar="A",
        help="Harden against this, named as in an audit: fog:100, sensor, weather+pitch:1. Repeatable. "
        "A frame gets one, at a severity drawn up to the amount named.",
    ),
]
CleanShare = Annotated[float, typer.Option(metavar="SHARE", help="The share of frames that get no --attack.")]
_LOSS_STEPS, _LOG_EVERY_STEPS = 50, 200


@app.command()
@grouped
def harden(
    scans: opt.Scans,
    out: OutFolder,
    sigma: Annotated[
        float | None,
        typer.Option(help="Sizes spread over (1 ± sigma) × each class's mean. Without --attack, 0.4."),
    ] = None,
    attacks: Attacks = None,
    clean_share: CleanShare = 0.25,
    copies: Copies = 5,
    classes: opt.Classes = None,
    protocol: Protocol = "default",
    scaling: opt.Scaling = None,
    seed: Seed = 0,
    workers: Processes = None,
    ray: Ray = None,
    no_check: NoCheck = False,
    json: Json = False,
) -> None:
    """Write copies of the training data, in its own format, with every size equally common, or attacked."""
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
            attacks=attacks or (),
            clean_share=clean_share,
            seed=seed,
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
    settings = {key: value for key, value in manifest.settings.items() if key != "frame_attacks"}
    print_notes(settings["notes"])
    if json:
        print_json({"out": str(out), "frames": len(manifest.frames), **settings})
        return
    if sizes := settings["classes"]:
        figures = ("mean_size_m", "ks_before", "ks_after")
        print_table(
            ["Class", "Objects", "Mean size m", "KS before", "KS after"],
            (
                [name, f"{of['objects']:,}", *(f"{of[key]:.3f}" for key in figures)]
                for name, of in sizes.items()
            ),
        )
    if counts := settings.get("frames_by_attack"):
        print_table(["Attack", "Frames"], ([name, f"{count:,}"] for name, count in counts.items()))
    page = "Histograms" if sizes else "Summary"
    typer.echo(printable(f"Wrote {counted(len(manifest.frames), 'frame')} to {out}. {page}: {out / PAGE}"))


@dataclass(frozen=True)
class _Recipe:
    scar: Annotated[float | None, typer.Option(metavar="SIGMA", help="Harden on the fly, such as 0.4.")] = (
        None
    )
    random_scaling: Annotated[
        float | None, typer.Option(metavar="SIGMA", help="Scale objects by random factors instead.")
    ] = None
    attacks: Attacks = None
    clean_share: CleanShare = 0.25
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


def _change(before: float | None, after: float, digits: int) -> str:
    return ("" if before is None else f"{before:.{digits}f} to ") + f"{after:.{digits}f}"


def _print_validation(validation: "Validation") -> None:
    if validation.scores:
        typer.echo(f"On {validation.frames:,} {'held-out' if validation.held_out else 'training'} frames:")
        print_table(
            ["Class", "Frames", "Objects", "Recall %", "Phantoms a frame"],
            (
                [
                    score.class_name,
                    "attacked" if score.attacked else "clean",
                    f"{score.objects:,}",
                    _change(score.recall_before, score.recall, 1),
                    _change(score.phantoms_per_frame_before, score.phantoms_per_frame, 2),
                ]
                for score in validation.scores
            ),
        )
    found_any = any(score.recall for score in validation.scores)
    endings = {
        "worse": "WORSE than the checkpoint that it started from. Keep using that one, or train for longer, "
        "with --objects, or at a lower --learning-rate.",
        "not worse": "It is not measurably worse than the checkpoint. Audit it before you use it.",
        "new": "Audit it before you use it." if found_any else "It finds nothing yet. Train for longer.",
        "unknown": "NOT CHECKED on held-out frames. Audit it on other data before you use it.",
    }
    typer.echo(endings[validation.verdict])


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
        scored = run.validation and {"verdict": run.validation.verdict, **asdict(run.validation)}
        ending = {"runtime": run.runtime, "seconds": run.seconds, "validation": scored}
        print_json({**network, "attacks": run.attacks, **progress, **ending})
        return
    resumed = f", resumed at step {run.resumed_at:,}" if run.resumed_at else ""
    typer.echo(
        f"Trained {run.settings.architecture} on {printable(', '.join(run.settings.classes))} "
        f"to step {len(run.losses):,}{resumed}, in {run.seconds:,.0f} s ({run.runtime}).\n"
        f"The loss went from {first:.2f} to {last:.2f}. Wrote {printable(str(run.path))}"
    )
    if run.validation:
        _print_validation(run.validation)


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
    held_out: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Score the result on this. By default, the validation split."),
    ] = None,
    held_out_frames: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Score at most N frames; by default 20 to 200. 0 scores none."),
    ] = None,
    recipe: _Recipe,
    hardware: _Hardware,
    save_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How often to save the state to resume from.")
    ] = 60,
    no_check: NoCheck = False,
    json: Json = False,
) -> None:
    """Train or fine-tune a detector, to .pth or .safetensors. After a kill, the same command carries on.

    The exit status is 1 if the result is worse than the checkpoint of --init. It is written all the same.
    """
    dataset = scans.open(usual_split="train")
    print_notes(dataset.notes)
    whole = replace(scans, split=None, limit=None, every=1, sample=None, labels=None)
    scored = None if held_out is None else replace(whole, data=held_out).open()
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
            held_out=scored,
            held_out_frames=held_out_frames,
            save_every_s=save_every,
            check=not no_check,
            progress=True,
            on_losses=_log_loss,
            **asdict(hardware),
            **asdict(recipe),
        )
    if run.is_main_process:
        print_notes(run.validation.notes if run.validation else ())
        _print_run(run, json)
    if run.validation and run.validation.losses:
        raise typer.Exit(GATE_FAILED)
