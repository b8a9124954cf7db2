import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from tests.support.toy_detector import perfect, rigid, write_toy_kitti

ATTACKS = ["blind:0.1", "blind:0.2"]


@pytest.fixture(scope="module")
def good(dataset):
    return lidar.audit(dataset, perfect(), ATTACKS, scaling="paper")


@pytest.fixture(scope="module")
def bad(dataset):
    return lidar.audit(dataset, rigid(), ATTACKS, scaling="paper")


@pytest.mark.parametrize(
    ("gate", "fails"), [("blind:+0.20=50", True), ("car/blind:0.1=100", False), ("clean=99", False)]
)
def test_a_floor_on_recall(bad, gate, fails):
    assert bool(lidar.RecallFloor.parse(gate).failures(bad.results)) == fails


@pytest.mark.parametrize("gate", ["blind:0.2", "blind:0.2=150", "=5", "Bus/blind:0.2=5", "blind:0.3=5"])
def test_a_floor_that_could_never_fail_is_refused(bad, gate):
    with pytest.raises(InputError):
        lidar.RecallFloor.parse(gate).failures(bad.results)


def test_only_a_drop_fails_the_baseline(good, bad):
    [failure] = lidar.regressions(bad, good)
    assert "blind:0.2: recall fell from 100.0 to 0.0" in failure
    assert lidar.regressions(good, bad) == lidar.regressions(good, good) == []


def test_a_loss_in_one_drive_is_not_significant(dataset, good):
    unlucky = dataset.scene("000000").points[0, 1]

    def loses_one_frame(clouds):
        return [
            lidar.Detections.empty() if np.isclose(c[0, 1], unlucky) else perfect().detect(c) for c in clouds
        ]

    audit = lidar.audit(dataset, loses_one_frame, ATTACKS, scaling="paper")
    assert audit.rows[0].recall == 87.5
    assert lidar.regressions(audit, good) == []


def test_a_collapse_is_significant_even_in_four_drives(tmp_path):
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", frames=8, drives=4))
    good, bad = (
        lidar.audit(dataset, detector, ATTACKS, scaling="paper") for detector in (perfect(), rigid())
    )
    assert len(lidar.regressions(bad, good)) == 1


def test_nothing_drops_out_of_the_comparison_unseen(tmp_path):
    root = write_toy_kitti(tmp_path / "kitti")
    label = root / "training/label_2/000000.txt"
    label.write_text(label.read_text().replace("Car", "Cyclist", 1))
    dataset, cars_only = lidar.open_dataset(root), perfect()
    cars_only.classes = ["Car"]
    baseline = lidar.audit(dataset, {"a": perfect(), "b": perfect()}, ATTACKS)
    narrower = lidar.audit(dataset, {"a": cars_only}, ATTACKS)
    assert lidar.regressions(narrower, baseline) == ["a is no longer scored on Cyclist, as the baseline was"]
    assert lidar.regressions(narrower, baseline, classes=["car"]) == []
    with pytest.raises(InputError, match="no model called c"):
        lidar.regressions(lidar.audit(dataset, {"a": perfect(), "c": rigid()}, ATTACKS), baseline)
    with pytest.raises(InputError, match="none of the baseline's attacks"):
        lidar.regressions(lidar.audit(dataset, {"a": perfect()}, ["blind:0.3"]), baseline)


def test_a_baseline_of_other_frames_or_settings_is_refused(dataset, good):
    with pytest.raises(InputError, match="other Car objects"):
        lidar.regressions(
            lidar.audit(lidar.open_dataset(dataset.root, limit=4), perfect(), ATTACKS, scaling="paper"), good
        )
    with pytest.raises(InputError, match="--scaling paper"):
        lidar.regressions(lidar.audit(dataset, perfect(), []), good)
