import functools
import sys

import pytest

from askance.io.specs import call_factory
from askance.runs.user_code import user_code_fingerprint

FILES = {
    "mine.py": """
import os
from pathlib import Path
import numpy as np
import torch
import my_helper

THRESHOLD = float(os.environ["MY_THRESHOLD"])

class Detector:
    def __init__(self):
        self.weights = np.array(Path("weights.txt").read_text().split(), float)
        self.layer = torch.nn.Linear(1, 1, bias=False)
        self.layer.weight.data[:] = float(Path("layer.txt").read_text())

    def __call__(self, clouds):
        import my_late_helper
        from my_package.heads import SIZE
        open(os.environ["MY_WEIGHTS"]), open("runs/best/model.pth.tar"), os.listdir("models/mine")
        late = Path("settings.json").read_text(), os.environ["MY_MODE"], my_late_helper.GAIN
        return my_helper.shift(self.weights) > THRESHOLD, late
""",
    "my_helper.py": "def shift(values):\n    return values + 1\n",
    "my_late_helper.py": "GAIN = 1\n",
    "weights.txt": "1 2 3",
    "my_package/heads.py": "SIZE = 1\n",
    "named_by_variable.h5": "1",
    "runs/best/model.pth.tar": "1",
    "models/mine/weights.bin": "1",
    "layer.txt": "1",
    "settings.json": "1",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ("MY_THRESHOLD", "MY_MODE"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("MY_WEIGHTS", "named_by_variable.h5")
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def fingerprint_afresh():
        found = user_code_fingerprint(call_factory("mine:Detector"))
        del sys.modules["mine"], sys.modules["my_helper"]
        return found

    return fingerprint_afresh


def test_an_unchanged_detector_keeps_its_fingerprint(load, tmp_path):
    first = load()
    (tmp_path / "results.json").write_text("{}")
    assert load() == first is not None


@pytest.mark.parametrize("name", FILES)
def test_any_file_that_it_depends_on_changes_it(load, tmp_path, name):
    first = load()
    (tmp_path / name).write_text(FILES[name].replace("1", "2").replace("2, 2", "1, 1") + "\n")
    assert load() not in (first, None)


@pytest.mark.parametrize("name", ["MY_THRESHOLD", "MY_MODE"])
def test_an_environment_variable_that_it_reads_changes_it(load, monkeypatch, name):
    first = load()
    monkeypatch.setenv(name, "2")
    assert load() not in (first, None)


def test_closures_are_told_apart():
    def detector(gain):
        return lambda clouds: gain * clouds

    assert (
        user_code_fingerprint(detector(1))
        == user_code_fingerprint(detector(1))
        != user_code_fingerprint(detector(2))
    )


def test_a_wrappers_own_state_counts():
    class Filtered:
        def __init__(self, least):
            functools.update_wrapper(self, sorted)
            self.least = least

    assert user_code_fingerprint(Filtered(0.5)) != user_code_fingerprint(Filtered(0.9))


def test_hidden_state_has_no_fingerprint():
    stream = (number for number in range(3))
    assert user_code_fingerprint(lambda clouds: next(stream)) is None
