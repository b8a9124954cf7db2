"""`askance camera calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from askance.cli import camera_options as opt
from askance.cli.option_groups import grouped
from askance.cli.options import Json, OutFile, Ray, Workers
from askance.cli.printing import print_json, print_notes, quiet_stdout

app = typer.Typer()


@app.command()
@grouped
def calibrate(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help=f"Clean driving. {opt.SOURCE_HELP}")
    ],
    *,
    out: OutFile,
    model: opt.Model,
    false_alarms: Annotated[
        float | None,
        typer.Option(
            metavar="PERCENT", help="The share of clean frames that may be suspicious; 1 by default."
        ),
    ] = None,
    alarms_per_hour: Annotated[
        float | None, typer.Option(metavar="N", help="A budget of false alarms in time.")
    ] = None,
    recipe: opt.Recipe = None,
    checks: opt.Checks = None,
    rule: opt.Rule = "3of3",
    probe: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="IMAGE",
            resolve_path=True,
            help="An image to store in the file, by which it recognises a python: or cmd: model. "
            "Needed only if the model finds nothing in the built-in drawings.",
        ),
    ] = None,
    reading: opt.Reading,
    monitoring: opt.Monitoring,
    workers: Workers = None,
    ray: Ray = None,
    json: Json = False,
) -> None:
    """Make a monitor from clean driving, to a budget of false alarms."""
    from askance import camera
    from askance.io.output import output_file

    frames = reading.open(*sources)
    from askance.camera.monitor.monitor import OUTPUT_KIND

    with output_file(out, OUTPUT_KIND, [*frames.paths, *(probe or ())]) as partial, quiet_stdout():
        monitor = camera.calibrate(
            frames,
            model.load(),
            false_alarms=false_alarms,
            alarms_per_hour=alarms_per_hour,
            recipe=recipe,
            checks=checks or (),
            rule=rule,
            probes=probe,
            will_save=True,
            workers=workers,
            ray=ray,
            progress=True,
            **monitoring.arguments,
        )
        partial.write_text(monitor.settings.to_text(), "utf-8")
    if json:
        print_json(monitor.settings.model_dump(mode="json", exclude={"probes"}))
    else:
        from askance.report.camera_words import calibration_sentences

        typer.echo("\n".join([*calibration_sentences(monitor.settings), f"Monitor: {out}"]))
    print_notes(monitor.settings.calibration.notes)
