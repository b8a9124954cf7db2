import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support import camera as toy
from tests.support.toy_detector import write_toy_kitti

ROOT = Path(__file__).parents[2]
LIDAR = "--model python:tests.support.toy_detector:rigid"
CAMERA = f"--model {toy.MODEL}"
WATCH = f"../stills {CAMERA} --monitor ../m.json --seed 0"
# Each ends in the option that makes an earlier, different output in the same place.
COMMANDS = {
    "lidar detect": f"../kitti {LIDAR} --out home/out --earlier --limit 1",
    "lidar attack": f"../kitti {LIDAR} --attack model:0.2 --out home/out --earlier --attack blind:0.1",
    "lidar audit": f"../kitti {LIDAR} --attack blind:0.2 --out home/out --earlier --limit 1",
    "lidar harden": "../kitti --split all --copies 2 --limit 1 --out home/out --earlier --sigma 0.2",
    "lidar simulate": "--frames 1 --out home/out --earlier --seed 1",
    "camera attack": f"../stills {CAMERA} --attack noise --limit 2 --out home/out --earlier --seed 1",
    "camera audit": f"../stills {CAMERA} --attack noise --limit 6 --out home/out --earlier --seed 1",
    "camera calibrate": f"../stills {CAMERA} --fps 0 --false-alarms 5 --out home/m.json --earlier --limit 22",
    "camera watch": f"{WATCH} --limit 3 --video home/v.mp4 --earlier --limit 2",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    from askance import camera

    folder = tmp_path_factory.mktemp("inputs")
    write_toy_kitti(folder / "kitti", frames=2, spread=0.05)
    toy.write_images(folder / "stills", [toy.scene(seed) for seed in range(24)])
    camera.calibrate(camera.open_source(folder / "stills", fps=0), toy.MODEL, false_alarms=5).save(
        folder / "m.json"
    )
    return folder


@pytest.fixture(autouse=True)
def importable_toys(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_rerun_after_a_kill_or_a_full_disk_gives_the_unbroken_result(inputs, name):
    folder = inputs / name.replace(" ", "-")
    folder.mkdir()
    script = [sys.executable, "-m", "tests.support.interruptions", *f"{name} {COMMANDS[name]}".split()]
    run = subprocess.run(script, cwd=folder, capture_output=True, text=True, env=os.environ | {"TMPDIR": "."})
    assert run.returncode == 0, run.stderr


SLOW = """
import pathlib, time

def make():
    return lambda clouds: (pathlib.Path("called").touch(), time.sleep(600))
"""


@pytest.mark.parametrize(("stop", "workers"), [(signal.SIGKILL, 2), (signal.SIGTERM, 1)])
def test_a_stopped_command_leaves_no_worker_and_a_cancelled_one_no_file(inputs, tmp_path, stop, workers):
    (tmp_path / "slow.py").write_text(SLOW)
    (tmp_path / "temporary").mkdir()
    arguments = (
        f"lidar audit {inputs}/kitti --model python:slow:make --no-check --workers {workers} --out out"
    )
    run = subprocess.Popen(
        [sys.executable, "-B", "-m", "askance", *arguments.split()],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
        stderr=subprocess.PIPE,
    )
    while not (tmp_path / "called").exists():
        assert run.poll() is None
        time.sleep(0.05)
    children = psutil.Process(run.pid).children()
    run.send_signal(stop)
    try:
        # The pipe closes only when every worker has ended.
        run.communicate(timeout=60)
    except subprocess.TimeoutExpired:
        for child in children:
            child.kill()
        raise
    if stop == signal.SIGTERM:
        assert (run.returncode, {path.name for path in tmp_path.rglob("*")}) == (
            130,
            {"slow.py", "temporary", "called"},
        )
    else:
        assert len(children) >= workers
