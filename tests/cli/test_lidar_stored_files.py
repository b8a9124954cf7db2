"""Results and manifests that earlier releases stored, as a baseline and beside prediction files."""

import json
from pathlib import Path

import pytest

from askance import lidar
from tests.support.toy_detector import rigid, write_toy_kitti

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.mark.parametrize(("model", "status"), [("perfect", 0), ("rigid", 1)])
def test_version_1_results_serve_as_a_baseline(run_cli, tmp_path, model, status):
    data = write_toy_kitti(tmp_path / "kitti", frames=8, drives=8)
    options = ["--baseline", SAMPLES / "lidar-baseline-v1.json", "--out", tmp_path / "out"]
    run = run_cli("lidar", "audit", data, "--model", f"python:tests.support.toy_detector:{model}", *options)
    assert (run.status, "blind:0.2: recall fell from 100.0 to 0.0" in run.err) == (status, bool(status))


def test_version_1_results_without_labels_lose_their_clean_recall(tmp_path):
    text = (SAMPLES / "lidar-baseline-v1.json").read_text()
    (tmp_path / "results.json").write_text(text.replace('"reference":"labels"', '"reference":"detections"'))
    results = lidar.AuditResults.load(tmp_path)
    assert ([row.recall for row in results.rows], results.verdict.passed) == ([None, 100], None)


@pytest.mark.parametrize(("sample", "cars", "sigma"), [("attacked-v1", 1, 0.2), ("attacked-v2", 3, None)])
def test_a_stored_manifest_scores_prediction_files(run_cli, tmp_path, sample, cars, sigma):
    data = write_toy_kitti(tmp_path / "kitti", frames=2, cars=cars)
    for out in ("found", "again"):
        lidar.detect(lidar.open_dataset(data), rigid(), tmp_path / out)
    # The clean boxes miss the labels as the manifest has scaled or moved them.
    sets = [f"--predictions=clean={tmp_path}/found", f"--predictions={SAMPLES / sample}={tmp_path}/again"]
    clean, attacked = json.loads(
        run_cli("lidar", "audit", data, *sets, "--out", tmp_path / "out", "--json").out
    )["rows"]
    assert (clean["recall"], attacked["recall"], attacked["mis_sized"], attacked["sigma"]) == (
        100,
        0,
        100,
        sigma,
    )
    assert lidar.Manifest.load(SAMPLES / sample).seed == 0


def test_version_2_results_open_whole():
    path = SAMPLES / "lidar-audit-v2.json"
    assert lidar.AuditResults.load(path).model_dump(mode="json") == json.loads(path.read_text())
