"""`askance lidar audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askance.cli import lidar_options as opt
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
from askance.errors import InputError

if TYPE_CHECKING:
    from askance.lidar import AuditResults

app = typer.Typer()

GATE_FAILED = 1


def print_audit(results: "AuditResults", out: Path) -> None:
    from askance.report.lidar_words import sentences
    from askance.report.page import number

    print_table(
        ["Model", "Class", "Attack", "Objects", "Recall", "95% interval", "ASR", "Mean |sigma|", "AP"],
        (
            [
                row.model,
                row.class_name,
                row.attack,
                f"{row.objects:,}",
                number(row.recall),
                "{:.1f} to {:.1f}".format(*row.recall_ci),
                number(row.asr),
                number(row.mean_abs_sigma, 3),
                number(row.ap),
            ]
            for row in results.rows
        ),
        text_columns=3,
    )
    typer.echo("\n".join(["", *sentences(results), "", f"Report: {out / 'report.html'}"]))


def _prediction_sets(pairs: list[str]) -> dict[str | Path, str | Path]:
    sets: dict[str | Path, str | Path] = {}
    for pair in pairs:
        folder, _, path = pair.partition("=")
        if not path or folder in sets:
            raise InputError(
                f"--predictions {pair}: write clean=PATH once, and ATTACKED_FOLDER=PATH once for each set"
            )
        sets[folder] = path
    return sets


@app.command()
def audit(
    data: opt.Data,
    out: OutFolder,
    model: Annotated[
        list[str] | None, typer.Option(metavar="M", help=f"{opt.MODEL_HELP} Repeat to compare.")
    ] = None,
    attack: Annotated[
        list[str] | None,
        typer.Option(metavar="A", help=f"{opt.ATTACK_HELP} Repeatable; there is a default set."),
    ] = None,
    predictions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SET=PATH", help="In place of --model: predictions on 'clean' or an attacked folder."
        ),
    ] = None,
    name: Annotated[str, typer.Option(help="What to call the detector behind --predictions.")] = "detector",
    repair: opt.Repair = False,
    classes: opt.Classes = None,
    protocol: Protocol = "default",
    scaling: opt.Scaling = None,
    min_score: opt.MinScore = 0.1,
    fail_under: Annotated[
        list[str] | None,
        typer.Option(metavar="A=RECALL", help="Exit 1 if a recall is lower, as in blind:0.2=50."),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", resolve_path=True, help="Exit 1 on a significant drop from this results.json."
        ),
    ] = None,
    seed: Seed = 0,
    split: opt.Split = None,
    limit: Limit = None,
    every: opt.Every = 1,
    topic: opt.Topic = None,
    sweeps: opt.Sweeps = None,
    intensity_max: opt.IntensityMax = None,
    device: Device = None,
    precision: Precision = "float32",
    workers: Workers = None,
    ray: Ray = None,
    no_cache: NoCache = False,
    resume: Resume = False,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Audit even a detector that finds nothing.")
    ] = False,
    json: Json = False,
) -> None:
    """Find the object sizes at which detectors fail, and write a report."""
    from askance import lidar
    from askance.lidar.auditing.gates import Gates
    from askance.lidar.detectors.loading import weight_files
    from askance.report.lidar import audit_folder, write_audit

    if bool(model) == bool(predictions) or (predictions and (attack or repair)):
        raise InputError("give either --model, or --predictions without --attack and --repair")
    dataset = lidar.open_dataset(
        data, split, limit=limit, every=every, topic=topic, sweeps=sweeps, intensity_max=intensity_max
    )
    gates, sets = Gates.parse(fail_under or [], baseline), _prediction_sets(predictions or [])
    with quiet_stdout():
        detectors = [lidar.load_detector(text, device, precision) for text in model or []]
        inputs = [
            dataset.root,
            *filter(None, [baseline]),
            *sets.values(),
            *(f for d in detectors for f in weight_files(d)),
        ]
        with audit_folder(out, inputs) as folder:
            if sets:
                result = lidar.audit_predictions(
                    dataset,
                    sets,
                    name=name,
                    classes=listed(classes),
                    min_score=min_score,
                    seed=seed,
                    progress=True,
                )
            else:
                result = lidar.audit(
                    dataset,
                    detectors,
                    gates.attacks_to_run(attack, protocol, scaling, min_score),
                    classes=listed(classes),
                    protocol=protocol,
                    scaling=scaling,
                    min_score=min_score,
                    repair=repair,
                    seed=seed,
                    check=not no_check,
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
        print_audit(result.results, out)
    print_notes(result.results.notes)
    if failures := gates.failures(result, listed(classes)):
        typer.echo("\n".join(f"Gate failed: {failure}" for failure in failures), err=True)
        raise typer.Exit(GATE_FAILED)
