"""What both audits share: the gate option, what they print, and the exit status that a verdict gives."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askance.cli.printing import print_json, print_notes, print_table
from askance.errors import InputError
from askance.text import printable

if TYPE_CHECKING:
    from pydantic import BaseModel

    from askance.gates.verdict import AuditVerdict
    from askance.report.verdict_files import Summary

GATE_FAILED = 1

Require = Annotated[
    list[str] | None,
    typer.Option(
        metavar="'ATTACK KEY<=N'",
        help="Exit 1 unless this figure of a row is at most N; or >=. MODEL/ and CLASS/ before the attack "
        "narrow it. Repeatable.",
    ),
]


def print_results(results: "BaseModel", summary: "Summary", out: Path, json: bool) -> None:
    if json:
        print_json(results.model_dump(mode="json"))
    else:
        for table in summary.tables:
            typer.echo("" if table is summary.tables[0] else f"\n{table.title}\n", nl=False)
            print_table(table.header, table.rows, text_columns=table.text_columns)
        lines = summary.screen.lines() if summary.screen.findings else summary.screen.context
        typer.echo(printable("\n".join(["", *lines, "", f"Report: {out / 'report.html'}"])))
    print_notes(summary.notes)


def exit_by_verdict(verdict: "AuditVerdict") -> None:
    """Print each gate's result on standard error. Returns only if no gate failed."""
    for result in verdict.gates:
        lines = [f"Gate passed: {result.gate}"] if result.passed else []
        lines += [f"Gate failed: {failure}" for failure in result.failures]
        for line in (*lines, *(f"  {note}" for note in result.notes)):
            # A line break in a model's name must not begin a line that reads as another gate's.
            typer.echo(printable(" ".join(line.splitlines())), err=True)
    if errors := [result.error for result in verdict.gates if result.error]:
        raise InputError("; ".join(errors))
    if verdict.passed is False:
        raise typer.Exit(GATE_FAILED)
