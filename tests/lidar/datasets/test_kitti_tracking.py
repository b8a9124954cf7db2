import shutil
from pathlib import Path

import numpy as np
import pytest

from askance import lidar
from askance.geometry import points_in_boxes
from tests.support.formats import toy_drives, write_kitti_tracking


def test_real_points_lie_in_their_boxes(real_data):
    dataset = lidar.open_dataset(real_data / "kitti-tracking")
    assert dataset.frame_ids == ("0001_000000", "0001_000001")
    for scene in map(dataset.scene, dataset.frame_ids):
        near = scene.objects.boxes[:4]
        inside = points_in_boxes(scene.points, near).sum(axis=1)
        # A car is a shell: a box a little off its place would leave much of it in this margin.
        around = points_in_boxes(scene.points, near + np.array([0, 0, 0.15, 0.6, 0.6, 0.3, 0])).sum(axis=1)
        assert inside.min() > 50
        assert inside.sum() > 0.8 * around.sum()
        assert scene.objects.track_ids.tolist() == [f"0001/{track}" for track in range(7)]


def test_a_written_sequence_keeps_what_was_annotated(real_data, tmp_path):
    lidar.attack(lidar.open_dataset(real_data / "kitti-tracking"), "blind:0.2", tmp_path)
    source, written = (
        [line.split() for line in (root / "training/label_02/0001.txt").read_text().splitlines()]
        for root in (real_data / "kitti-tracking", tmp_path)
    )
    assert {row[0] for row in written} == {"0", "1"}
    for before, after in zip(source, written, strict=False):
        assert after[:5] == before[:5]
        scale = 1.2 if before[2] == "Car" else 1
        np.testing.assert_allclose(
            np.array(after[10:], float), np.array(before[10:], float) * ([scale] * 3 + [1] * 4), atol=1e-5
        )


def test_a_pedestrian_found_where_a_person_sits_is_not_false(tmp_path):
    root = write_kitti_tracking(tmp_path / "data", toy_drives(1, 2))
    path = root / "training/label_02/0000.txt"
    (tmp_path / "0000.txt").write_text(path.read_text().replace("Car ", "Pedestrian "))
    path.write_text(path.read_text().replace("Car ", "Person ", 2).replace("Car ", "Pedestrian "))
    figures = lidar.evaluate(lidar.open_dataset(root), tmp_path).figures
    assert figures["objects"]["Pedestrian"]["hard"] == 4
    assert figures["ap"]["Pedestrian"]["3d"]["all_point"]["hard"] == 100


def test_without_scans_predictions_in_a_frame_without_labels_are_false(tmp_path):
    root = write_kitti_tracking(tmp_path / "data", toy_drives(1, 3))
    shutil.rmtree(root / "training/velodyne")
    path = Path(shutil.copy(root / "training/label_02/0000.txt", tmp_path))
    lines = (line for line in path.read_text().splitlines(keepends=True) if not line.startswith("1 "))
    (root / "training/label_02/0000.txt").write_text("".join(lines))
    figures = lidar.evaluate(lidar.open_dataset(root), tmp_path).figures
    assert figures["ap"]["Car"]["3d"]["all_point"]["hard"] == pytest.approx(200 / 3)


def test_the_training_folder_keeps_its_roots_split(tmp_path):
    root = write_kitti_tracking(tmp_path, toy_drives(2, 1))
    (root / "ImageSets").mkdir()
    (root / "ImageSets/val.txt").write_text("1")
    assert lidar.open_dataset(root / "training").frame_ids == ("0001_000000",)


def test_labels_as_tracking_results_score_100(real_data):
    dataset = lidar.open_dataset(real_data / "kitti-tracking", labels_only=True)
    assert len(dataset) == 447
    evaluation = dataset.evaluate_files(real_data / "kitti-tracking/training/label_02")
    assert evaluation.headlines["Car"] == pytest.approx(100)
