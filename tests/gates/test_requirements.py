import pytest

from askance.errors import InputError
from askance.gates.requirements import Measurement, Requirement, Samples
from askance.gates.verdict import Reasons, judge

KEYS = ["recall", "asr", "asr_ci"]
MODELS = ["cmd:./run a/b", "pp", "pp + repair"]


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("Car/blind:-0.2 asr<=10", Requirement("blind:-0.2", "asr", False, 10, "Car")),
        (" clean  recall >= 40.5% ", Requirement("clean", "recall", True, 40.5)),
        ("python:a/b c.py:make asr<=.5", Requirement("python:a/b c.py:make", "asr", False, 0.5)),
        (
            "traffic cone/python:a/b.py:f asr>=-1",
            Requirement("python:a/b.py:f", "asr", True, -1, "traffic cone"),
        ),
        ("pp + repair/Car/clean asr<=1e-7", Requirement("clean", "asr", False, 1e-7, "Car", "pp + repair")),
        ("cmd:./run a/b/like:x/y asr<=5", Requirement("like:x/y", "asr", False, 5, None, "cmd:./run a/b")),
    ],
)
def test_parsing(text, parsed):
    assert Requirement.parse(text, KEYS, MODELS) == parsed == Requirement.parse(parsed.text, KEYS, MODELS)


@pytest.mark.parametrize(
    ("bound", "passes"), [("<=30", True), ("<=29", False), (">=10", True), (">=11", False)]
)
def test_all_of_an_interval_must_keep_the_bound(bound, passes):
    reasons = Requirement.parse(f"clean asr_ci{bound}", KEYS).check(
        [Measurement("Car", (10, 30), Samples(50, ""))]
    )
    assert (not reasons.failures) == passes


@pytest.mark.parametrize(
    "text",
    ["", "asr<=5", "clean asr<5", "clean asr<=nan", "clean ap>=5", "clean asr=5", "x/Car/clean asr<=5"],
)
def test_what_is_no_requirement_is_refused(text):
    with pytest.raises(InputError):
        Requirement.parse(text, KEYS)


@pytest.mark.parametrize(
    ("value", "samples", "failure"),
    [
        (50, 10, None),
        (49.99, 10, "recall 49.99 is under 50"),
        (0, 3, "recall 0.0 is under 50"),
        (100, 9, "too few objects"),
        (None, 10, "could not be measured"),
        (float("nan"), 10, "recall nan"),
    ],
)
def test_a_row_passes_only_if_enough_objects_keep_the_bound(value, samples, failure):
    failures, _ = Requirement.parse("clean recall>=50", KEYS).check(
        [Measurement("Car", value, Samples(samples, "objects"))]
    )
    assert [failure in text for text in failures] == ([True] if failure else [])


def test_a_gate_without_rows_does_not_pass():
    verdict = judge({"fine": Reasons, "empty": lambda: Requirement.parse("clean asr<=5", KEYS).check([])})
    assert verdict.passed is False
    assert [(gate.passed, bool(gate.error)) for gate in verdict.gates] == [(True, False), (False, True)]
    assert (judge({"fine": Reasons}).passed, judge({}).passed) == (True, None)
