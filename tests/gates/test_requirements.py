import pytest

from askance.errors import InputError
from askance.gates.requirements import Measurement, Requirement
from askance.gates.verdict import judge

KEYS = ["recall", "asr"]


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
    ],
)
def test_parsing(text, parsed):
    assert Requirement.parse(text, KEYS) == parsed


@pytest.mark.parametrize(
    "text", ["", "asr<=5", "clean asr<5", "clean asr<=nan", "clean ap>=5", "clean asr=5"]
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
    failures = Requirement.parse("clean recall>=50", KEYS).failures(
        [Measurement("Car", value, samples, "objects")]
    )
    assert [failure in text for text in failures] == ([True] if failure else [])


def test_a_gate_without_rows_does_not_pass():
    verdict = judge({"fine": list, "empty": lambda: Requirement.parse("clean asr<=5", KEYS).failures([])})
    assert verdict.passed is False
    assert [(gate.passed, bool(gate.error)) for gate in verdict.gates] == [(True, False), (False, True)]
    assert (judge({"fine": list}).passed, judge({}).passed) == (True, None)
