"""The gate option that both audits share, and the exit status that a verdict gives."""

from typing import TYPE_CHECKING, Annotated

import typer

from askance.errors import InputError
from askance.text import printable

if TYPE_CHECKING:
    from askance.gates.verdict import AuditVerdict

GATE_FAILED = 1

Require = Annotated[
    list[str] | None,
    typer.Option(
        metavar="'ATTACK KEY<=N'", help="Exit 1 unless this figure of a row is at most N; or >=. Repeatable."
    ),
]


def exit_by_verdict(verdict: "AuditVerdict") -> None:
    """Print each gate's result on standard error. Returns only if no gate failed."""
    for result in verdict.gates:
        lines = [f"Gate passed: {result.gate}"] if result.passed else []
        for line in lines or [f"Gate failed: {failure}" for failure in result.failures]:
            typer.echo(printable(line), err=True)
    if errors := [result.error for result in verdict.gates if result.error]:
        raise InputError("; ".join(errors))
    if verdict.passed is False:
        raise typer.Exit(GATE_FAILED)
