import numpy as np
import pytest

from askance import lidar
from askance.geometry import iou_3d
from tests.support.toy_detector import USUAL_SIZE, ToyDetector, toy_frame


class Wary:
    """Always draws the usual size, and is the less sure the more the object differs from it."""

    def __init__(self):
        self.clouds = 0

    def __call__(self, clouds):
        self.clouds += len(clouds)
        return [self.detect(cloud) for cloud in clouds]

    def detect(self, cloud):
        found, true = ToyDetector(0).detect(cloud), ToyDetector(1).detect(cloud)
        mismatch = np.log(true.boxes[:, 3:6] / USUAL_SIZE).mean(axis=1)
        return found.boxes, 0.2 + 0.7 * np.exp(-((mismatch / 0.2) ** 2)), found.labels


def scene_at(scale, seed=0):
    points, boxes = toy_frame(np.random.default_rng(seed))
    return lidar.scale_scene(
        lidar.Scene("0", points, lidar.Objects.checked(boxes, ["Car"] * 3)), scale, "paper"
    )


@pytest.mark.parametrize("scale", [0.8, 1, 1.2])
def test_boxes_come_out_at_the_objects_size_in_five_queries(scale):
    scene, detector = scene_at(scale), Wary()
    [found] = lidar.RepairedDetector(detector)([scene.points])
    assert (iou_3d(scene.objects.boxes, found.boxes).diagonal() > 0.8).all()
    assert detector.clouds == 5


def test_frames_of_a_batch_are_repaired_apart_and_empty_ones_cost_one_query():
    clouds, detector = (
        [scene_at(0.8).points, np.empty((0, 4), np.float32), scene_at(1.2, seed=1).points],
        Wary(),
    )
    together = lidar.RepairedDetector(detector)(clouds)
    assert detector.clouds == 11
    for cloud, found in zip(clouds, together, strict=True):
        assert np.array_equal(found.boxes, lidar.RepairedDetector(Wary())([cloud])[0].boxes)


def test_a_real_detector_regains_small_cars(real_data):
    dataset, weights = lidar.open_dataset(real_data / "kitti-360deg"), real_data / "openpcdet/pointpillar.pth"
    scene = lidar.attack_scene(dataset, "000008", "blind:-0.2", classes=["Car"])
    cloud, detector = scene.points[scene.view.holds_points(scene.points)], lidar.load_detector(weights)
    before, after = (
        (iou_3d(scene.objects.boxes, some([cloud])[0].boxes).max(axis=1) >= 0.7).sum()
        for some in (detector, lidar.RepairedDetector(detector))
    )
    assert after >= before + 3
