"""`askance lidar harden` and `askance lidar train`."""

import sys
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

import typer

from askance.cli import lidar_options as opt
from askance.cli.options import Device, Json, Limit, OutFile, OutFolder, Protocol, Ray, Seed, listed
from askance.cli.printing import print_json, print_notes, print_table, quiet_stdout
from askance.errors import needs_extra

app = typer.Typer(no_args_is_help=True)

Copies = Annotated[int, typer.Option(min=1, metavar="K", help="The scaled copies that ScAR pools.")]
Processes = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes to use.")]
_LOSS_STEPS, _LOG_EVERY_STEPS = 50, 200


def _log_loss(losses: list[float], steps: int) -> None:
    if len(losses) % _LOG_EVERY_STEPS == 0:
        print(
            f"Step {len(losses):,} of {steps:,}: loss {fmean(losses[-_LOG_EVERY_STEPS:]):.3f}",
            file=sys.stderr,
        )


@app.command()
def harden(
    data: opt.Data,
    out: OutFolder,
    sigma: Annotated[float, typer.Option(help="Sizes spread over (1 ± sigma) × each class's mean.")] = 0.4,
    copies: Copies = 5,
    classes: opt.Classes = None,
    protocol: Protocol = "default",
    scaling: opt.Scaling = None,
    seed: Annotated[int, typer.Option(hidden=True, help="Hardening draws nothing at random.")] = 0,
    split: opt.Split = None,
    limit: Limit = None,
    every: opt.Every = 1,
    sweeps: opt.Sweeps = None,
    workers: Processes = None,
    ray: Ray = None,
    json: Json = False,
) -> None:
    """Write copies of the training data, in its own format, in which every size is equally common."""
    from askance import lidar
    from askance.lidar.hardening import harden as write_hardened
    from askance.lidar.hardening.exporting import PAGE
    from askance.report.hardening import hardening_page

    dataset = lidar.open_dataset(data, split, usual_split="train", limit=limit, every=every, sweeps=sweeps)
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
            progress=True,
        )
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
    typer.echo(f"Wrote {len(manifest.frames):,} frames to {out}. The histograms are in {out / PAGE}")


@app.command()
def train(
    data: opt.Data,
    out: OutFile,
    arch: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="compact, pointpillars, second, parta2, or an OpenPCDet YAML file."
        ),
    ] = None,
    init: Annotated[str | None, typer.Option(metavar="M", help="Fine-tune WEIGHTS[@CONFIG].")] = None,
    scar: Annotated[
        float | None, typer.Option(metavar="SIGMA", help="Harden on the fly, such as 0.4.")
    ] = None,
    random_scaling: Annotated[
        float | None, typer.Option(metavar="SIGMA", help="Scale objects by random factors instead.")
    ] = None,
    copies: Copies = 5,
    scaling: opt.Scaling = None,
    classes: Annotated[
        str | None, typer.Option(metavar="A,B", help="The classes to scale and, with --arch NAME, to learn.")
    ] = None,
    objects: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Paste from this OpenPCDet object database.")
    ] = None,
    augment: Annotated[
        bool | None, typer.Option(help="Mirror and turn scenes. On, except in the paper's protocol.")
    ] = None,
    protocol: Protocol = "default",
    epochs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Passes over the data.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="Steps, in place of epochs.")] = None,
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="Frames a step, over all workers.")] = 4,
    learning_rate: Annotated[float | None, typer.Option(metavar="RATE", help="The cycle's peak.")] = None,
    seed: Seed = 0,
    split: opt.Split = None,
    limit: Limit = None,
    every: opt.Every = 1,
    sweeps: opt.Sweeps = None,
    intensity_max: opt.IntensityMax = None,
    device: Device = None,
    precision: Annotated[
        Literal["float32", "bfloat16", "float16"] | None,
        typer.Option(help="By default bfloat16 for OpenPCDet's architectures on a GPU, otherwise float32."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="GPUs, or CPU processes, that share each batch.")
    ] = None,
    loaders: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Processes that prepare each worker's frames.")
    ] = None,
    save_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How often to save the state to resume from.")
    ] = 60,
    json: Json = False,
) -> None:
    """Train or fine-tune a detector, to .pth or .safetensors. After a kill, the same command carries on."""
    from askance import lidar

    dataset = lidar.open_dataset(
        data, split, usual_split="train", limit=limit, every=every, sweeps=sweeps, intensity_max=intensity_max
    )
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
            device=device,
            precision=precision,
            workers=workers,
            loaders=loaders,
            save_every_s=save_every,
            progress=True,
            on_losses=_log_loss,
            scar=scar,
            random_scaling=random_scaling,
            copies=copies,
            scaling=scaling,
            augment=augment,
            protocol=protocol,
            epochs=epochs,
            steps=steps,
            batch_size=batch_size,
            learning_rate=learning_rate,
            seed=seed,
        )
    if not run.leads:
        return
    window = min(_LOSS_STEPS, max(len(run.losses) // 10, 1))
    first, last = fmean(run.losses[:window]), fmean(run.losses[-window:])
    if json:
        network = {"architecture": run.settings.architecture, "classes": run.settings.classes}
        progress = {"steps": len(run.losses), "resumed_at": run.resumed_at, "first_loss": first, "loss": last}
        print_json({"out": str(out), **network, **progress, "runtime": run.runtime, "seconds": run.seconds})
        return
    resumed = f", resumed at step {run.resumed_at:,}" if run.resumed_at else ""
    typer.echo(
        f"Trained {run.settings.architecture} on {', '.join(run.settings.classes)} "
        f"for {len(run.losses):,} steps{resumed}, in {run.seconds:,.0f} s ({run.runtime}).\n"
        f"The loss went from {first:.2f} to {last:.2f}. Wrote {out}"
    )
