"""`askance lidar audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askance.cli import lidar_options as opt
from askance.cli.groups import grouped
from askance.cli.options import Json, OutFolder, Running, listed
from askance.cli.printing import print_json, print_notes, print_table, quiet_stdout
from askance.errors import InputError
from askance.text import printable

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
    typer.echo(printable("\n".join(["", *sentences(results), "", f"Report: {out / 'report.html'}"])))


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
@grouped
def audit(
    *,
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
    rules: opt.Rules,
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
    scans: opt.Scans,
    runtime: opt.Runtime,
    running: Running,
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

    if not (model or predictions):
        raise InputError("name a detector with --model, or its prediction files with --predictions")
    if predictions and (model or attack or repair):
        raise InputError("--predictions goes without --model, --attack and --repair")
    dataset = scans.open()
    gates, sets = Gates.parse(fail_under or [], baseline, dataset), _prediction_sets(predictions or [])
    with quiet_stdout():
        detectors = [runtime.load(text) for text in model or []]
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
                    classes=listed(rules.classes),
                    min_score=rules.min_score,
                    seed=rules.seed,
                    progress=True,
                )
            else:
                attacks = gates.attacks_to_run(attack, rules.protocol, rules.scaling, rules.min_score)
                settings = rules.arguments | running.arguments
                result = lidar.audit(
                    dataset, detectors, attacks, repair=repair, check=not no_check, **settings
                )
            write_audit(result, folder)
    if json:
        print_json(result.results.model_dump(mode="json"))
    else:
        print_audit(result.results, out)
    print_notes(result.results.notes)
    if failures := gates.failures(result, listed(rules.classes)):
        typer.echo("\n".join(f"Gate failed: {printable(failure)}" for failure in failures), err=True)
        raise typer.Exit(GATE_FAILED)
    for demand in gates.demands:
        typer.echo(f"Gate passed: {printable(demand)}", err=True)
