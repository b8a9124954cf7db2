"""Whether an audit passed its gates."""

from collections.abc import Callable, Mapping

from pydantic import BaseModel

from askance.errors import InputError

#: The fewest objects or frames that a gate can judge. With fewer, each moves a rate by over 10 points.
MIN_SAMPLES = 10


class GateResult(BaseModel, frozen=True):
    #: What the gate demands, in words.
    gate: str
    passed: bool
    #: One sentence for each row that falls short.
    failures: list[str] = []
    #: Why the gate does not apply to this audit, such as a class that the data lacks. It has then not passed.
    error: str | None = None


class AuditVerdict(BaseModel, frozen=True):
    #: None if there were no gates.
    passed: bool | None = None
    gates: list[GateResult] = []


def judge(gates: Mapping[str, Callable[[], list[str]]]) -> AuditVerdict:
    """Run each gate, given as its demand and a function that lists its failures.

    A gate's `InputError` is recorded and not raised, so that the finished audit can still be saved.
    """
    results = []
    for demand, list_failures in gates.items():
        try:
            failures = list_failures()
        except InputError as error:
            results.append(GateResult(gate=demand, passed=False, error=str(error)))
        else:
            results.append(GateResult(gate=demand, passed=not failures, failures=failures))
    return AuditVerdict(passed=all(result.passed for result in results) if results else None, gates=results)
