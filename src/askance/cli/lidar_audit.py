"""`askance lidar audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from askance.cli import lidar_options as opt
from askance.cli.attack_options import AttackOptions
from askance.cli.config import command_line
from askance.cli.gates import Require, exit_by_verdict, print_results
from askance.cli.option_groups import grouped
from askance.cli.options import Json, OutFolder, Running
from askance.cli.printing import quiet_stdout
from askance.errors import InputError

if TYPE_CHECKING:
    from askance.lidar import AuditResults

app = typer.Typer()


def print_audit(results: "AuditResults", out: Path, json: bool) -> None:
    from askance.report.summary_lidar import summary

    print_results(results, summary(results), out, json)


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
        typer.Option(
            metavar="A",
            help=f"{opt.ATTACK_HELP} Repeatable. Sets: sizes (default), weather, sensor, lasers, all.",
        ),
    ] = None,
    predictions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SET=PATH", help="In place of --model: predictions on 'clean' or an attacked folder."
        ),
    ] = None,
    name: Annotated[str, typer.Option(help="What to call the detector behind --predictions.")] = "detector",
    repair: opt.Repair = False,
    options: AttackOptions,
    fail_under: Annotated[
        list[str] | None,
        typer.Option(metavar="A=RECALL", help="Exit 1 if a recall is lower, as in blind:0.2=50."),
    ] = None,
    require: Require = None,
    baseline: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            resolve_path=True,
            help="Exit 1 if hazards, phantoms, headings, recall or AP are significantly worse than in this "
            "results.json.",
        ),
    ] = None,
    scans: opt.Scans,
    runtime: opt.Runtime,
    running: Running,
    no_check: Annotated[
        bool,
        typer.Option(
            "--no-check",
            help="Audit even labels that do not fit their scans, or a detector that finds nothing.",
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Find the changes under which detectors put the vehicle in danger; write a report and a verdict."""
    from askance import lidar
    from askance.execution.options import RunArguments, run_context
    from askance.lidar.auditing.gates import RecallFloor
    from askance.lidar.auditing.results import CLEAN
    from askance.lidar.detectors.loading import weight_files
    from askance.report.lidar import audit_folder, write_audit

    if not (model or predictions):
        raise InputError("name a detector with --model, or its prediction files with --predictions")
    if predictions and (model or attack or repair):
        raise InputError("--predictions goes without --model, --attack and --repair")
    gates = [*(RecallFloor.parse(text).text for text in fail_under or []), *(require or [])]
    settings: dict[str, Any] = options.arguments | {
        "require": gates,
        "baseline": baseline,
        "check": not no_check,
    }
    dataset = scans.open()
    sets = _prediction_sets(predictions or [])
    with quiet_stdout():
        detectors = [runtime.load(text) for text in model or []]
        inputs = [
            dataset.root,
            *filter(None, [baseline]),
            *sets.values(),
            *(folder for folder in sets if folder != CLEAN),
            *(f for d in detectors for f in weight_files(d)),
        ]
        # Started here, so that an interruption while the report is written also says how to resume.
        with run_context(cast(RunArguments, running.arguments)), audit_folder(out, inputs) as folder:
            if sets:
                # The attacked sets state these two.
                settings = {key: settings[key] for key in settings.keys() - {"protocol", "scaling"}}
                result = lidar.audit_predictions(dataset, sets, name=name, progress=True, **settings)
            else:
                settings |= running.arguments
                result = lidar.audit(dataset, detectors, attack or None, repair=repair, **settings)
            if result.results.provenance.command is None:
                # As when the model's module registers an attack: this very command still repeats the audit.
                result = result.with_command(command_line(running.context))
            write_audit(result, folder)
    print_audit(result.results, out, json)
    exit_by_verdict(result.results.verdict)
