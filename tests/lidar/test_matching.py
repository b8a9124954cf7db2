import tracemalloc

import numpy as np
import pytest

from askance import lidar
from askance.geometry import iou_3d, iou_bev
from askance.lidar.matching import COVERING_IOU, match
from askance.limits import MAX_BOXES_PER_FRAME


def random_boxes(rng, count, reach_m):
    centres = rng.uniform(-1, 1, (count, 3)) * [reach_m, reach_m, 1]
    return np.column_stack([centres, rng.uniform(0.5, 5, (count, 3)), rng.uniform(-4, 4, count)])


@pytest.mark.parametrize("seed", range(5))
def test_each_object_gets_the_best_of_all_boxes(seed):
    rng = np.random.default_rng(seed)
    objects = lidar.Objects(random_boxes(rng, 80, 12), rng.choice(["Car", "Cyclist"], 80))
    # Every box comes twice, and the first of equals must win.
    boxes = np.tile(random_boxes(rng, 90, 12), (2, 1))
    found = lidar.Detections(boxes, rng.uniform(0, 1, 180), rng.choice(["Car", "Cyclist", "Bus"], 180))
    eligible = (objects.labels[:, None] == found.labels) & (found.scores >= 0.2)
    covering = eligible & (iou_bev(objects.boxes, boxes) >= COVERING_IOU)
    ious = np.where(covering, iou_3d(objects.boxes, boxes), -1)
    matches = match(objects, found, 0.2)
    np.testing.assert_array_equal(matches.ious, ious.max(axis=1).clip(min=0))
    np.testing.assert_array_equal(
        matches.scores, np.where(covering.any(axis=1), found.scores[ious.argmax(axis=1)], np.nan)
    )


def test_the_most_boxes_of_a_frame_are_matched_and_repaired_in_little_memory():
    count = MAX_BOXES_PER_FRAME
    boxes, labels = random_boxes(np.random.default_rng(0), count, 2000), np.full(count, "Car")
    repaired = lidar.RepairedDetector(lambda clouds: [(boxes, np.ones(count), labels)])
    cloud = boxes[:, :4].astype(np.float32)
    tracemalloc.start()
    try:
        [found] = repaired([cloud])
        matches = match(lidar.Objects(found.boxes, labels), found)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert matches.found.all()
    assert peak < 200e6
