import ast
import pickle
import shlex
import sys
import time
import venv
from pathlib import Path

import numpy as np
import psutil
import pytest

from askance import lidar
from askance.errors import InputError
from askance.models.command import TIMEOUT_VARIABLE, worker_source
from tests.support.toy_detector import write_toy_kitti

# Draws the usual car around each group of points with one intensity.
PLAIN_DETECTOR = """
import numpy as np

def detect(clouds):
    for cloud in clouds:
        marks = np.unique(cloud[cloud[:, 3] > 0, 3])
        centres = [cloud[cloud[:, 3] == mark, :3].mean(axis=0) for mark in marks]
        yield [[*centre, 4, 1.8, 1.5, 0] for centre in centres], [0.9] * len(centres), ["Car"] * len(centres)

detect.name, detect.classes, detect.batch_size = "plain", ["Car"], 2

def load():
    print("loading", end="")
    return detect
"""
CLOUD = np.array([[10, 0, 0, 0.5]], np.float32)


def loaded(command):
    return lidar.load_detector(f"cmd:{command}").detector


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Gives the command of a script that has the worker and the plain detector beside it."""
    monkeypatch.chdir(tmp_path)
    Path("askance_worker.py").write_text(worker_source())
    Path("plain_detector.py").write_text(PLAIN_DETECTOR)

    def script(text):
        imports = "import os, subprocess, sys, time\nfrom askance_worker import serve\n"
        imports += "from plain_detector import detect\n"
        Path("my script.py").write_text(imports + text)
        return shlex.join([sys.executable, "my script.py"])

    return script


def test_a_detector_in_another_environment_gives_the_same_audit(command, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (next(tmp_path.glob("env/lib/*/site-packages")) / package.name).symlink_to(package)
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", spread=0.05))
    there, here = (
        lidar.audit(dataset, model, ["blind:0.1", "model:0.2"])
        for model in (
            "cmd:env/bin/python askance_worker.py plain_detector:load",
            "python:plain_detector:load",
        )
    )
    assert there.rows == here.rows
    assert 0 < there.rows[1].recall < there.rows[0].recall
    for column in here.objects().column_names:
        np.testing.assert_array_equal(there.objects()[column], here.objects()[column])


def test_a_factory_named_by_its_file_runs_as_it_would_in_this_process(command):
    Path("models").mkdir()
    Path("models/net.py").write_text(
        "import torch\n"
        "def load():\n"
        "    dropout = torch.nn.Dropout(1)\n"
        "    scores = lambda: torch.tensor([float(not torch.is_grad_enabled())])\n"
        "    return lambda clouds: [([[9, 0, 0, 4, 2, 2, 0]], dropout(scores()), ['Car'])]\n"
    )
    detector = loaded(shlex.join([sys.executable, "askance_worker.py", "models/net.py:load"]))
    assert (detector.card.name, detector([CLOUD])[0].scores.tolist()) == ("models/net.py:load", [1])


def test_the_card_velocities_empty_clouds_and_chatter(command):
    detector = loaded(
        command(
            "def chatty(clouds):\n"
            "    print('x' * 200_000); os.write(1, b'native chatter'); assert sys.stdin.read() == ''\n"
            "    for c in clouds: yield dict(boxes=c[:, [0] * 9], scores=c[:, 4], labels=['é {'] * len(c))\n"
            "serve(chatty, fields=['x', 'y', 'z', 'intensity', 'time_lag'], intensity_max=255)"
        )
    )
    assert (detector.card.fields[4], detector.card.intensity_max, detector.card.fingerprint) == (
        "time_lag",
        255,
        None,
    )
    none, found = detector([np.empty((0, 5), np.float32), np.arange(1, 11, dtype=np.float32).reshape(5, 2).T])
    assert (len(none), found.scores.tolist(), found.labels.tolist()) == (0, [9, 10], ["é {"] * 2)
    assert found.velocities.tolist() == [[1, 1], [2, 2]]


def test_no_shell_runs_the_command(command):
    detector = loaded(command("serve(detect, name=' '.join(sys.argv[1:]))") + " ; touch made $HOME > out")
    assert detector.card.name == "; touch made $HOME > out"
    assert not Path("made").exists()
    for text, message in (("", "empty"), ("'open", "cannot be split"), ("A=1 python", "No shell")):
        with pytest.raises(InputError, match=message):
            loaded(text)


def test_each_copy_has_its_own_child_which_ends_with_it(command):
    detector = loaded(command("serve(lambda clouds: [([[1] * 7], [os.getpid()], ['Car'])])"))
    copy = pickle.loads(pickle.dumps(detector))
    first, second, again = (int(one([CLOUD])[0].scores[0]) for one in (detector, copy, detector))
    assert first == again != second
    detector.adapter.close()
    del copy
    assert not psutil.pid_exists(first)
    assert not psutil.pid_exists(second)


GREETING = """print('askance {"protocol": 1}', flush=True); sys.stdin.buffer.readline()\n"""


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("import absent_library", r"(?s)ended with status 1.*No module named 'absent_library'"),
        ("serve(lambda clouds: 1 / 0)", r"(?s)ended with status 1.*ZeroDivisionError"),
        ("serve(lambda clouds: print('bye') or os.kill(os.getpid(), 9))", r"(?s)by a signal.*bye"),
        ("serve(lambda clouds: [])", "0 answers for 1 clouds"),
        ("serve(lambda clouds: [([[0] * 7], [1], ['Car'])])", "positive sides"),
        ("serve(lambda clouds: [([[1] * 6], [1], ['Car'])])", "columns"),
        ("""print('askance {"protocol": 2}')""", "protocol 2"),
        (GREETING + "print('\\x1b[2Jnonsense')", r"(?s)garbled.*output:\n \[2Jnonsense"),
        (GREETING + "print('askance {oops')", "garbled"),
        (GREETING + """print('askance {"detections": [{"columns": 8, "labels": ["Car"]}]}')""", "status 0"),
    ],
)
def test_a_failure_shows_its_cause_and_the_last_output(command, script, message):
    with pytest.raises(InputError, match=message):
        loaded(command(script))([CLOUD])


def has_ended(process_id):
    try:
        return psutil.Process(process_id).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return True


def test_a_hang_is_ended_with_all_that_it_started(command, monkeypatch):
    """This child never reads, so even sending the cloud blocks."""
    helper = """helper = subprocess.Popen(['sleep', '60']); print('helper', helper.pid, file=sys.stderr)\n"""
    detector = loaded(command(helper + GREETING.partition(";")[0] + "\ntime.sleep(60)"))
    monkeypatch.setenv(TIMEOUT_VARIABLE, "0.3")
    with pytest.raises(InputError, match=rf"(?s)no answer in 0.3 s.*{TIMEOUT_VARIABLE}.*helper") as failure:
        detector([np.ones((500_000, 4), np.float32)])
    helper_id = int(str(failure.value).split()[-1])
    # A killed process lingers until it is next scheduled.
    for _ in range(1000):
        if has_ended(helper_id):
            break
        time.sleep(0.01)
    assert has_ended(helper_id)


def test_work_done_before_a_crash_is_kept(command, run_cli):
    model = "cmd:" + command(
        "def counted(clouds):\n"
        "    with open('asked', 'a') as log: log.write('.')\n"
        "    assert os.path.getsize('asked') != 5, 'out of memory'\n"
        "    return detect(clouds)\n"
        "serve(counted)"
    )
    arguments = ("lidar", "detect", write_toy_kitti(Path("kitti")), "--model", model, "--out", "found")
    crashed = run_cli(*arguments)
    assert (crashed.status, "out of memory" in crashed.err, Path("found").exists()) == (2, True, False)
    assert run_cli(*arguments, "--resume").status == 0
    assert Path("asked").stat().st_size == 6 + 1


def test_the_worker_is_python_3_7_and_needs_only_numpy(run_cli):
    tree = ast.parse(run_cli("lidar", "worker").out, feature_version=(3, 7))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == {"numpy"}
