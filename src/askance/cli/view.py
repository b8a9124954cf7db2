"""`askance lidar view`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from askance.cli import lidar_options as opt
from askance.cli.attack_options import AttackOptions
from askance.cli.option_groups import grouped
from askance.cli.printing import print_notes, print_table, quiet_stdout
from askance.text import printable

app = typer.Typer()

_USUAL_ATTACK = "blind:-0.2"


@app.command()
@grouped
def view(
    data: opt.Data,
    frame: Annotated[str | None, typer.Option(metavar="ID", help="The frame; by default the first.")] = None,
    attack: Annotated[
        str | None,
        typer.Option(metavar="A", help=f"{opt.ATTACK_HELP} With labels, {_USUAL_ATTACK} by default."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="M", help=opt.MODEL_HELP)] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", resolve_path=True, help="Save a .rrd file instead of showing it."),
    ] = None,
    split: opt.Split = None,
    sweeps: opt.Sweeps = None,
    intensity_max: opt.IntensityMax = None,
    *,
    options: AttackOptions,
    reading: opt.Reading,
    runtime: opt.Runtime,
) -> None:
    """Show a scene before and after an attack, in Rerun.

    Labels are green, or red where the detector misses them. Detections are blue.
    """
    from askance import lidar

    dataset = lidar.open_dataset(data, split, sweeps=sweeps, intensity_max=intensity_max, **reading.arguments)
    print_notes(dataset.notes)
    with quiet_stdout():
        sides = lidar.view(
            dataset,
            frame,
            attack or (_USUAL_ATTACK if dataset.labelled else None),
            None if model is None else runtime.load(model),
            out=out,
            **options.arguments,
        )
    print_table(
        ["Scene", "Points", "Labels", "Detections", "Missed"],
        (
            [side.title, f"{len(side.scene.points):,}", str(len(side.scene.objects))]
            + (["-", "-"] if side.detections is None else [str(len(side.detections)), str(side.missed.sum())])
            for side in sides
        ),
    )
    if out is not None:
        typer.echo(printable(f"Wrote {out}; open it with: rerun {shlex.quote(str(out))}"))
