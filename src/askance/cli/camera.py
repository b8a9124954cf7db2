"""`askance camera detect`, `attack` and `audit`."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, cast

import typer

from askance.cli import camera_calibrate, camera_watch, worker
from askance.cli import camera_options as opt
from askance.cli.config import command_line
from askance.cli.gates import Require, exit_by_verdict, print_results
from askance.cli.option_groups import grouped
from askance.cli.options import Json, OutFolder, Running
from askance.cli.printing import print_json, quiet_stdout, quietly
from askance.text import counted

_ATTACK_HELP = (
    "cw, pgd, patch, adaptive or hijack (pgd:8 sets the bound); noise or brightness (:halve or :least); "
    "or python:module:factory."
)

app = typer.Typer(no_args_is_help=True)
app.add_typer(camera_calibrate.app)
app.add_typer(camera_watch.app)
app.add_typer(worker.app)


@dataclass(frozen=True)
class Attacking(opt.Monitoring):
    goal: Annotated[
        str | None,
        typer.Option(
            "--goal",
            metavar="GOAL",
            help="hide:CLASS, change:CLASS:OTHER or phantom:CLASS. The built-in attacks default to hide:car.",
        ),
    ] = None
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most gradient steps for an image.")
    ] = None
    no_check: opt.NoCheck = False

    @property
    def arguments(self) -> dict[str, Any]:
        values = super().arguments
        values["check"] = not values.pop("no_check")
        return values


@app.command()
@grouped
def detect(source: opt.Source, model: opt.Model, reading: opt.Reading, json: opt.AlwaysJson = True) -> None:
    """Print the boxes in each frame, as one line of JSON a frame."""
    from askance import camera

    for frame, found in quietly(camera.detect(reading.open(source), model.load())):
        print_json(frame.to_json() | found.to_json(), one_line=True)


@app.command()
@grouped
def attack(
    source: opt.Source,
    *,
    attack: Annotated[str, typer.Option(metavar="KIND", help=_ATTACK_HELP)],
    out: OutFolder,
    model: opt.Model,
    recipe: opt.Recipe = None,
    reading: opt.Reading,
    labels: opt.Labels = None,
    attacking: Attacking,
    running: Running,
    json: Json = False,
) -> None:
    """Write attacked copies of the frames as PNG files, with a manifest."""
    from askance import camera
    from askance.report.camera_words import attack_sentence

    frames = reading.open(source, labels=labels or True)
    with quiet_stdout():
        manifest = camera.attack(
            frames, model.load(), attack, out=out, recipe=recipe, **attacking.arguments, **running.arguments
        )
    if json:
        print_json(manifest.model_dump(mode="json"))
    else:
        typer.echo(
            f"{attack_sentence(manifest.summary)}\nWrote {counted(len(manifest.frames), 'frame')} to {out}"
        )


@app.command()
@grouped
def audit(
    source: opt.Source,
    *,
    out: OutFolder,
    model: opt.Model,
    attack: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help=f"{_ATTACK_HELP} Repeatable; there is a default set."),
    ] = None,
    recipe: Annotated[
        list[str] | None,
        typer.Option(
            "--recipe",
            "--check",
            metavar="NAME",
            help=f"A monitor to score: {opt.RECIPE_HELP} Or any check, such as python:module:factory. "
            "Repeatable; there is a default set.",
        ),
    ] = None,
    false_alarms: Annotated[
        float, typer.Option(metavar="PERCENT", help="The budget, as a share of clean frames.")
    ] = 1.0,
    calibrate_on: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Clean data for the thresholds, in place of the audit's own."),
    ] = None,
    rule: opt.Rule = "3of3",
    require: Require = None,
    reading: opt.Reading,
    labels: opt.Labels = None,
    attacking: Attacking,
    running: Running,
    json: Json = False,
) -> None:
    """Attack a detector, measure how well each monitor notices, and write a report."""
    from askance import camera

    frames = reading.open(source, labels=labels or True)
    clean = None if calibrate_on is None else opt.Reading(topic=reading.topic).open(calibrate_on)
    detector = model.load()
    from askance.execution.options import RunArguments, run_context
    from askance.report.camera import audit_folder, summary, write_audit

    inputs = *frames.paths, *detector.files, *(clean.paths if clean else ())
    with (
        quiet_stdout(),
        run_context(cast(RunArguments, running.arguments)),
        audit_folder(out, inputs) as folder,
    ):
        result = camera.audit(
            frames,
            detector,
            attack,
            monitors=recipe,
            false_alarms=false_alarms,
            calibrate_on=clean,
            rule=rule,
            require=require or (),
            **attacking.arguments,
            **running.arguments,
        )
        # A live source cannot be repeated, and its address may hold a password.
        command = None if frames.live or (clean and clean.live) else command_line(running.context)
        provenance = result.results.provenance.model_copy(update={"command": command})
        result = replace(result, results=result.results.model_copy(update={"provenance": provenance}))
        write_audit(result, folder)
    print_results(result.results, summary(result.results), out, json)
    exit_by_verdict(result.results.verdict)
