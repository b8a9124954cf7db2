"""`askance camera detect`, `attack` and `audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askance.cli import camera_monitor
from askance.cli import camera_options as opt
from askance.cli.options import (
    Device,
    Json,
    Limit,
    NoCache,
    OutFolder,
    Precision,
    Protocol,
    Ray,
    Resume,
    Seed,
    Workers,
    listed,
)
from askance.cli.printing import print_json, print_notes, print_table, quiet_stdout

if TYPE_CHECKING:
    from askance.camera import AuditResults

app = typer.Typer(no_args_is_help=True)
app.add_typer(camera_monitor.app)


@app.command()
def detect(
    source: opt.Source,
    model: opt.Model = opt.DEFAULT_MODEL,
    size: opt.Size = None,
    min_score: opt.MinScore = 0.5,
    split: opt.Split = None,
    topic: opt.Topic = None,
    limit: Limit = None,
    device: Device = None,
    precision: Precision = "float32",
    json: Json = True,
) -> None:
    """Print the boxes in each frame, as one line of JSON a frame."""
    from askance import camera

    frames = camera.open_source(source, split=split, topic=topic, labels=False)
    with quiet_stdout():
        detector = camera.load_detector(
            model, size=size, min_score=min_score, device=device, precision=precision
        )
    for frame, found in camera_monitor.quietly(camera.detect(frames, detector, limit=limit)):
        print_json(frame.to_json() | found.to_json(), one_line=True)


@app.command()
def attack(
    source: opt.Source,
    attack: Annotated[str, typer.Option(metavar="KIND", help=opt.ATTACK_HELP)],
    out: OutFolder,
    model: opt.Model = opt.DEFAULT_MODEL,
    goal: opt.Goal = "hide:car",
    steps: opt.Steps = None,
    protocol: Protocol = "default",
    recipe: opt.Recipe = None,
    classes: opt.Classes = None,
    size: opt.Size = None,
    min_score: opt.MinScore = 0.5,
    split: opt.Split = None,
    topic: opt.Topic = None,
    labels: opt.Labels = None,
    seed: Seed = 0,
    limit: Limit = None,
    device: Device = None,
    precision: Precision = "float32",
    workers: Workers = None,
    ray: Ray = None,
    no_cache: NoCache = False,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Write attacked copies of the frames as PNG files, with a manifest."""
    from askance import camera

    frames = camera.open_source(source, split=split, topic=topic, labels=labels or True)
    with quiet_stdout():
        detector = camera.load_detector(
            model, size=size, min_score=min_score, device=device, precision=precision
        )
        manifest = camera.attack(
            frames,
            detector,
            attack,
            out=out,
            goal=goal,
            steps=steps,
            protocol=protocol,
            recipe=recipe,
            classes=listed(classes),
            seed=seed,
            limit=limit,
            cache=not no_cache,
            resume=resume,
            workers=workers,
            ray=ray,
            progress=True,
        )
    if json:
        print_json(manifest.model_dump(mode="json"))
    else:
        from askance.report.camera_words import attack_sentence

        typer.echo(f"{attack_sentence(manifest.summary)}\nWrote {len(manifest.frames):,} frames to {out}")


def _print_audit(results: "AuditResults", out: Path) -> None:
    from askance.report.camera_words import sentences
    from askance.report.page import number

    print_table(
        [
            "Attack",
            "Monitor",
            "Successes",
            "Accuracy",
            "95% interval",
            "Best threshold",
            "AUC",
            "Caught",
            "False",
        ],
        (
            [
                row.attack,
                row.monitor,
                f"{row.positives:,}",
                number(row.accuracy),
                "{:.1f} to {:.1f}".format(*row.accuracy_ci) if row.accuracy_ci else number(None),
                *map(number, (row.best_threshold_accuracy, row.auc, row.tpr, row.fpr)),
            ]
            for row in results.rows
        ),
        text_columns=2,
    )
    typer.echo("\n".join(["", *sentences(results), "", f"Report: {out / 'report.html'}"]))


@app.command()
def audit(
    source: opt.Source,
    out: OutFolder,
    model: opt.Model = opt.DEFAULT_MODEL,
    attack: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help=f"{opt.ATTACK_HELP} Repeatable; there is a default set."),
    ] = None,
    recipe: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help=f"A monitor to score: {opt.RECIPE_HELP} Repeatable; there is a default set."
        ),
    ] = None,
    goal: opt.Goal = "hide:car",
    steps: opt.Steps = None,
    protocol: Protocol = "default",
    false_alarms: Annotated[
        float, typer.Option(metavar="PERCENT", help="The budget, as a share of clean frames.")
    ] = 1.0,
    calibrate_on: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Clean data for the thresholds, in place of the audit's own."),
    ] = None,
    rule: opt.Rule = "3of3",
    classes: opt.Classes = None,
    size: opt.Size = None,
    min_score: opt.MinScore = 0.5,
    split: opt.Split = None,
    topic: opt.Topic = None,
    labels: opt.Labels = None,
    fps: opt.Fps = None,
    seed: Seed = 0,
    limit: Limit = None,
    device: Device = None,
    precision: Precision = "float32",
    workers: Workers = None,
    ray: Ray = None,
    no_cache: NoCache = False,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Attack a detector, measure how well each monitor notices, and write a report."""
    from askance import camera
    from askance.report.camera import audit_folder, write_audit

    frames = camera.open_source(source, split=split, topic=topic, labels=labels or True, fps=fps)
    clean = None if calibrate_on is None else camera.open_source(calibrate_on, topic=topic, labels=False)
    with quiet_stdout():
        detector = camera.load_detector(
            model, size=size, min_score=min_score, device=device, precision=precision
        )
        with audit_folder(out, [*frames.paths, *detector.files, *(clean.paths if clean else ())]) as folder:
            result = camera.audit(
                frames,
                detector,
                attack,
                monitors=recipe,
                goal=goal,
                steps=steps,
                protocol=protocol,
                false_alarms=false_alarms,
                calibrate_on=clean,
                rule=rule,
                classes=listed(classes),
                seed=seed,
                limit=limit,
                cache=not no_cache,
                resume=resume,
                workers=workers,
                ray=ray,
                progress=True,
            )
            write_audit(result, folder)
    if json:
        print_json(result.results.model_dump(mode="json"))
    else:
        _print_audit(result.results, out)
    print_notes(result.results.notes)
