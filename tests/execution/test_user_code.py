import functools
import logging
import re
import sys
import threading

import numba
import pytest

from askance.execution.loading import load_user_model
from askance.execution.user_code import inspect_user_code
from askance.models.specs import call_factory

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
        late = os.environ["MY_MODE"], os.environ[f"TUNING_{len(clouds)}"], my_late_helper.GAIN
        return my_helper.shift(self.weights) > THRESHOLD, late
""",
    "my_helper.py": "def shift(values):\n    return values + 1\n",
    "my_late_helper.py": "GAIN = 1\n",
    "weights.txt": "1 2 3",
    "my_package/heads.py": "SIZE = 1\n",
    "layer.txt": "1",
}
VARIABLES = ["MY_THRESHOLD", "MY_MODE", "TUNING_1"]


def fingerprint_of(detector):
    return inspect_user_code(detector).fingerprint


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in VARIABLES:
        monkeypatch.setenv(name, "1")
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def fingerprint_afresh():
        found = fingerprint_of(call_factory("mine:Detector")[0])
        del sys.modules["mine"], sys.modules["my_helper"]
        return found

    return fingerprint_afresh


def test_an_unchanged_detector_keeps_its_fingerprint(load, tmp_path, monkeypatch):
    first = load()
    (tmp_path / "results.json").write_text("{}")
    monkeypatch.setenv("CI_JOB", "7")
    assert load() == first


@pytest.mark.parametrize("name", FILES)
def test_its_code_and_what_it_loaded_change_it(load, tmp_path, name):
    first = load()
    (tmp_path / name).write_text(FILES[name].replace("1", "2").replace("2, 2", "1, 1") + "\n")
    assert load() != first


@pytest.mark.parametrize("name", VARIABLES)
def test_an_environment_variable_that_it_reads_changes_it(load, monkeypatch, name):
    first = load()
    monkeypatch.setenv(name, "2")
    assert load() != first


def test_a_detector_installed_again_under_the_same_version_changes_it(tmp_path, monkeypatch):
    monkeypatch.setattr("askance.execution.user_code.library_folders", lambda: (str(tmp_path),))
    record = tmp_path / "mine-1.0.dist-info/RECORD"
    record.parent.mkdir()
    record.write_text("mine.py,sha256=aaaa,10")
    first = fingerprint_of(sorted)
    record.write_text("mine.py,sha256=bbbb,100")
    assert fingerprint_of(sorted) != first


def test_closures_are_told_apart():
    def detector(gain):
        return lambda clouds: gain * clouds

    assert fingerprint_of(detector(1)) == fingerprint_of(detector(1)) != fingerprint_of(detector(2))


def test_a_wrappers_own_state_counts():
    class Filtered:
        def __init__(self, least):
            functools.update_wrapper(self, sorted)
            self.least = least

    assert fingerprint_of(Filtered(0.5)) != fingerprint_of(Filtered(0.9))


@pytest.mark.parametrize("memoised", [functools.cache, functools.lru_cache(1)])
def test_what_a_memoised_loader_holds_counts(memoised):
    def loaded_with(gain):
        source = [gain]
        load = memoised(lambda: source.pop())
        load()
        return lambda clouds: load() * clouds

    assert fingerprint_of(loaded_with(1)) == fingerprint_of(loaded_with(1)) != fingerprint_of(loaded_with(2))


@pytest.mark.parametrize(
    ("expression", "name"),
    [
        ('"runs/best/model.pth.tar"', "runs/best/model.pth.tar"),
        ('os.environ["MY_WEIGHTS"]', "named_by_variable.h5"),
        ('f"models/{clouds}"', "models/large"),
        ('Path("models") / "mine" / clouds', "models/mine/large"),
        ('f"{clouds}.safetensors"', "large.safetensors"),
    ],
)
def test_files_that_a_native_library_may_open_count_as_read(tmp_path, monkeypatch, expression, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_WEIGHTS", "named_by_variable.h5")
    for path in (tmp_path / name, tmp_path / "unrelated.json"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    detector = eval(f"lambda clouds: native_open({expression})", {"__name__": "mine"})
    assert list(inspect_user_code(detector).surroundings.read) == [str(tmp_path / name)]


def test_a_file_that_the_factory_hands_to_a_native_library_counts_as_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("net.engine", "demo.bin"):
        (tmp_path / name).touch()
    (tmp_path / "binding.py").write_text(
        "def make():\n    len(b'net.engine')\n    return sorted\n"
        "if __name__ == '__main__':\n    len('demo.bin')\n"
    )
    code = inspect_user_code(*load_user_model("binding.py:make"))
    del sys.modules["binding"]
    assert list(code.surroundings.read) == [str(tmp_path / "net.engine")]


def test_locks_and_logs_do_not_hide_a_detector(tmp_path):
    def detector(pattern, gain):
        logger = logging.Logger("mine")
        logger.addHandler(logging.StreamHandler(log))
        held = threading.Lock(), logger, log, re.compile(pattern), numba.njit(lambda x: gain * x)
        return fingerprint_of(held)

    with (tmp_path / "calls").open("a") as log:
        assert detector("car", 1) == detector("car", 1) not in (detector("van", 1), detector("car", 2))


def test_hidden_state_has_no_fingerprint():
    stream = (number for number in range(3))
    assert inspect_user_code(lambda clouds: next(stream)) is None
