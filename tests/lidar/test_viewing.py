import resource
import subprocess
import sys

import pytest
from rerun.chunk import RrdReader

from tests.support.formats import toy_drives, write_robot_log
from tests.support.toy_detector import write_toy_kitti

MODEL = "python:tests.support.toy_detector:rigid"


def test_a_saved_view_holds_both_scenes_with_labels_and_detections(run_cli, tmp_path):
    out = tmp_path / "scene.rrd"
    run = run_cli(
        "lidar", "view", write_toy_kitti(tmp_path / "kitti"), "--frame", 2, "--model", MODEL, "--out", out
    )
    before, after = (line.split() for line in run.out.splitlines()[1:3])
    assert (before[0], before[-3:], after[1], after[-3:]) == (
        "000002",
        list("330"),
        "blind:-0.2",
        list("333"),
    )
    entities = {str(chunk.entity_path) for chunk in RrdReader(out).stream()}
    assert {
        "/before/labels",
        "/before/detections",
        "/after/missed_labels",
        "/after/object_points",
    } <= entities
    assert "/after/labels" not in entities


def test_a_log_is_shown_as_it_is(run_cli, tmp_path):
    log = write_robot_log(tmp_path, toy_drives(1, 1), "mcap")
    run = run_cli("lidar", "view", log, "--model", MODEL, "--out", tmp_path / "scene.rrd")
    assert [line.split() for line in run.out.splitlines()[1:-1]] == [["000000", "367", "0", "3", "0"]]


@pytest.mark.parametrize(
    ("frame", "out", "message"), [("77", "a.rrd", "no frame '77'"), ("1", "a.png", ".rrd")]
)
def test_bad_choices(run_cli, tmp_path, frame, out, message):
    run = run_cli(
        "lidar", "view", write_toy_kitti(tmp_path / "kitti"), "--frame", frame, "--out", tmp_path / out
    )
    assert (run.status, message in run.err) == (2, True)


def test_a_full_disk_is_an_error_and_leaves_nothing(tmp_path):
    root = write_toy_kitti(tmp_path / "kitti")
    run = subprocess.run(
        [sys.executable, "-m", "askance", "lidar", "view", root, "--out", tmp_path / "scene.rrd"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
        capture_output=True,
        timeout=120,
    )
    assert (run.returncode, list(tmp_path.iterdir())) == (2, [root])
    assert b"File too large" in run.stderr
