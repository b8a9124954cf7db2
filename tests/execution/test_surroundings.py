"""Detectors that fetch their state only when called. Each answers with that state as its score."""

import socketserver
import sys
import threading
from pathlib import Path

import pytest

from askance import lidar
from tests.support.toy_detector import write_toy_kitti

DETECTOR = """
import ctypes.util, functools, importlib.util, os, socket, subprocess
from pathlib import Path

def unguessable(name):
    return "".join(reversed(name))

def built_once(name):
    if not os.path.exists(name):
        Path(name).write_text("0.25")
    return Path(name).read_text()

def after_an_import(value):
    importlib.invalidate_caches()
    ctypes.util.find_library("m")
    importlib.util.find_spec("an_optional_library")
    return value

@functools.cache
def kept():
    return Path(unguessable("erocs")).read_text()

def ask(port):
    with socket.create_connection(("127.0.0.1", int(port))) as service:
        return service.recv(100)

def detect(clouds):
    with open("calls.txt", "a") as log:
        log.write("." * len(clouds))
    return [([[20, 0, -1, 4, 2, 1.5, 0]], [float({expression})], ["Car"]) for _ in clouds]

def make():
    with open("loads.txt", "a") as log:
        log.write(".")
    if os.path.exists(unguessable("putes")):
        os.kept_by_a_library = Path(unguessable("putes")).read_text()
    return detect
"""
FROM_FILES = {
    "a named text file": ('Path("score.txt").read_text()', "score.txt"),
    "a built path": ('Path(unguessable("erocs")).read_text()', "score"),
    "a path read once": ("kept()", "score"),
    "a file that may be absent": ('Path("new").read_text() if os.path.exists("new") else 0.25', "new"),
    "a file that it builds on first use": ('built_once("new")', "new"),
    "a file that set up a library": ("os.kept_by_a_library", "setup"),
    "a file read after an import": ('after_an_import(Path("score").read_text())', "score"),
}


@pytest.fixture
def dataset(tmp_path):
    return lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", frames=3))


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads the detector as a new process would."""
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    monkeypatch.syspath_prepend(tmp_path / "home")
    monkeypatch.setattr("os.kept_by_a_library", None, raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def afresh(expression):
        sys.modules.pop("late", None)
        Path("late.py").write_text(DETECTOR.replace("{expression}", expression))
        return lidar.load_detector("python:late:make")

    yield afresh
    sys.modules.pop("late")


def scores_and_calls(dataset, detector, **options):
    log = Path("calls.txt")
    before = log.stat().st_size if log.exists() else 0
    found = lidar.detect(dataset, detector, **options)
    return {float(part.scores[0]) for part in found.values()}, log.stat().st_size - before


@pytest.mark.parametrize("kind", FROM_FILES)
def test_answers_are_reused_until_a_file_behind_them_changes(dataset, load, kind):
    expression, name = FROM_FILES[kind]
    if name != "new":
        Path(name).write_text("0.25")
    assert scores_and_calls(dataset, load(expression)) == ({0.25}, 3)
    Path("an output").mkdir()
    assert scores_and_calls(dataset, load(expression)) == ({0.25}, 0)
    Path(name).write_text("0.5")
    assert scores_and_calls(dataset, load(expression)) == ({0.5}, 3)
    assert scores_and_calls(dataset, load(expression)) == ({0.5}, 0)


def test_a_file_read_in_one_run_is_behind_the_answers_of_the_next(dataset, load):
    Path("score").write_text("0.25")
    detector = load("kept()")
    lidar.detect(dataset, detector)
    other = lidar.open_dataset(write_toy_kitti(dataset.root.with_name("other"), frames=3, seed=1))
    lidar.detect(other, detector)
    Path("score").write_text("0.5")
    assert scores_and_calls(other, load("kept()")) == ({0.5}, 3)


def test_what_workers_read_counts(dataset, load):
    Path("score").write_text("0.25")
    lidar.detect(dataset, load("kept()"), workers=2)
    assert scores_and_calls(dataset, load("kept()")) == ({0.25}, 0)
    Path("score").write_text("0.5")
    assert scores_and_calls(dataset, load("kept()")) == ({0.5}, 3)


@pytest.fixture
def service_port():
    class Score(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"0.25")

    with socketserver.TCPServer(("127.0.0.1", 0), Score) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.mark.parametrize("expression", ["ask({port})", 'subprocess.check_output(["echo", "0.25"])'])
def test_answers_from_a_service_or_a_program_are_reused_only_on_request(
    dataset, load, service_port, expression
):
    expression = expression.format(port=service_port)
    assert scores_and_calls(dataset, load(expression)) == ({0.25}, 3)
    assert scores_and_calls(dataset, load(expression)) == ({0.25}, 3)
    assert scores_and_calls(dataset, load(expression), resume=True) == ({0.25}, 0)
    lidar.detect(lidar.open_dataset(dataset.root, limit=1), load(expression))
    assert scores_and_calls(dataset, load(expression), resume=True) == ({0.25}, 2)
