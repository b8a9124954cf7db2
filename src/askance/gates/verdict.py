"""Whether an audit passed its gates."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from askance.errors import InputError

#: The fewest objects or frames that a gate can judge. With fewer, each moves a rate by over 10 points.
MIN_SAMPLES = 10
#: In tracked data, the fewest tracks that those objects must be on. One car in many frames shows little.
MIN_TRACKS = 5


class Reasons(NamedTuple):
    """What a gate found. It passes if there are no `failures`."""

    failures: Sequence[str] = ()
    notes: Sequence[str] = ()


class GateResult(BaseModel, frozen=True):
    #: What the gate demands, in words.
    gate: str
    passed: bool
    #: One sentence for each row that falls short.
    failures: list[str] = []
    #: Why the gate does not apply to this audit, such as a class that the data lacks. It has then not passed.
    error: str | None = None
    #: What the result rests on: the figure nearest to the bound, or what was and was not compared.
    notes: list[str] = []

    @property
    def status(self) -> str:
        return "Passed" if self.passed else "Not judged" if self.error else "Failed"

    @property
    def reasons(self) -> list[str]:
        """Why it did not pass."""
        return [self.error] if self.error else self.failures


class AuditVerdict(BaseModel, frozen=True):
    #: None if there were no gates.
    passed: bool | None = None
    gates: list[GateResult] = []

    @property
    def headline(self) -> str:
        if self.passed is None:
            return "No verdict, since no gates were set"
        return "Passed its gates" if self.passed else "Did not pass its gates"


def judge(gates: Mapping[str, Callable[[], Reasons]]) -> AuditVerdict:
    """Run each gate, given as its demand and a function that checks it.

    A gate's `InputError` is recorded and not raised, so that the finished audit can still be saved.
    """
    results = []
    for demand, check in gates.items():
        try:
            failures, notes = map(list, check())
        except InputError as error:
            results.append(GateResult(gate=demand, passed=False, error=str(error)))
        else:
            results.append(GateResult(gate=demand, passed=not failures, failures=failures, notes=notes))
    return AuditVerdict(passed=all(result.passed for result in results) if results else None, gates=results)
