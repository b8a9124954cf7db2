"""Exit statuses and messages when a command is stopped, or meets an odd place."""

import os
import resource
import signal
import subprocess
import sys

import pytest

from askance.errors import InputError
from tests.support.formats import WRITERS, toy_drives

MODEL = ("--model", "python:tests.support.toy_detector:rigid")
SWALLOWING = """
import ctypes, signal, time

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def in_finaliser():
    return lambda clouds: (bool(Finalised()), time.sleep(600))

def in_callback():
    callback = ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))
    return lambda clouds: (callback(), time.sleep(600))

def as_another_error():
    def detect(clouds):
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            raise RuntimeError("no compiled object yet") from None
    return detect
"""


@pytest.fixture
def data(tmp_path):
    return WRITERS["npy"](tmp_path / "data", toy_drives(1, 2))


def askance(*arguments, **options):
    command = [sys.executable, "-B", "-m", "askance", *map(str, arguments)]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=120, **options)


@pytest.mark.parametrize("factory", ["in_finaliser", "in_callback", "as_another_error"])
def test_a_signal_stops_the_run_even_where_python_discards_exceptions(factory, data, tmp_path):
    (tmp_path / "swallowing.py").write_text(SWALLOWING)
    run = askance(
        *("lidar", "detect", data, "--model", f"python:swallowing:{factory}", "--out", "out"),
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (run.returncode, "Traceback" in run.stderr, "Error" in run.stderr) == (130, False, False)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "swallowing.py"]


def test_a_closed_standard_output_is_not_a_failed_gate(data):
    reader, writer = os.pipe()
    os.close(reader)
    run = askance("lidar", "sizes", data, stdout=writer)
    os.close(writer)
    assert (run.returncode, "Error" in run.stderr) == (141, False)
    assert askance("lidar", "sizes", data, preexec_fn=lambda: os.close(1)).returncode == 0


@pytest.mark.parametrize(
    ("error", "status"),
    [(KeyboardInterrupt, 130), (InputError, 2), (OSError, 2), (KeyError, 3), (EOFError, 3)],
)
def test_notes_on_an_exception_are_printed_once(error, status, data, run_cli, monkeypatch):
    def fail(*_, **__):
        (raised := error("stopped")).add_note("To go on, pass \x1b--resume")
        raise raised

    monkeypatch.setattr("askance.lidar.datasets.opening.formats", fail)
    run = run_cli("lidar", "sizes", data)
    assert (run.status, run.err.count("To go on, pass \\x1b--resume")) == (status, 1)


def test_a_scan_whose_name_is_not_utf8_is_named(data, tmp_path, run_cli):
    (data / "points/d0-0.npy").rename(tmp_path / os.fsdecode(b"caf\xe9.npy"))
    run = run_cli("lidar", "audit", tmp_path, *MODEL, "--out", tmp_path / "out")
    assert (run.status, "'caf\\udce9'" in run.err, "not UTF-8" in run.err) == (2, True, True)


def test_a_root_whose_name_is_not_utf8_is_refused_before_the_work(data, tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(data.rename(tmp_path / os.fsdecode(b"caf\xe9")))
    monkeypatch.setattr("askance.lidar.datasets.opening.formats", lambda: pytest.fail("the work began"))
    run = run_cli("lidar", "attack", ".", "--attack", "blind:0.2", "--out", tmp_path / "out")
    assert (run.status, "'caf\\udce9'" in run.err, "not UTF-8" in run.err) == (2, True, True)


def test_an_output_whose_name_is_not_utf8_is_refused_before_the_work(data, tmp_path, run_cli):
    run = run_cli("lidar", "audit", data, *MODEL, "--out", tmp_path / os.fsdecode(b"caf\xe9"))
    assert (run.status, "in the command line is not UTF-8" in run.err) == (2, True)


@pytest.mark.parametrize("out", ["loop", "loop/below"])
def test_an_output_that_is_a_loop_of_links_is_named(out, data, tmp_path, run_cli):
    (tmp_path / "loop").symlink_to("loop")
    run = run_cli("lidar", "detect", data, *MODEL, "--out", tmp_path / out)
    assert (run.status, f"symbolic links: '{tmp_path / out}'" in run.err) == (2, True)


@pytest.mark.parametrize("name", ["kitti", "nuscenes", "waymo-processed", "pcd"])
def test_a_full_disk_names_the_output(name, tmp_path, run_cli):
    root = WRITERS[name](tmp_path / "data", toy_drives(1, 1))
    command = ("lidar", "attack", root, "--attack", "blind:0.2", "--out")
    assert run_cli(*command, tmp_path / "compiles").status == 0
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
    try:
        run = run_cli(*command, tmp_path / "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (run.status, f"File too large: '{tmp_path / 'out'}'" in run.err) == (2, True)
