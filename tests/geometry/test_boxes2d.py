import numpy as np
from pycocotools import mask

from askance.geometry import iou_2d, nms_2d


def test_overlaps_are_those_of_pycocotools():
    a, b = np.random.default_rng(0).uniform(1, 50, (2, 30, 4))
    a_corners, b_corners = (np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) for boxes in (a, b))
    np.testing.assert_allclose(iou_2d(a_corners, b_corners), mask.iou(a, b, [0] * 30), atol=1e-12)


def test_suppression_stays_within_a_class():
    boxes, scores = [[0, 0, 10, 10], [1, 0, 11, 10], [0, 1, 10, 11], [50, 50, 60, 60]], [0.5, 0.9, 0.7, 0.1]
    assert nms_2d(boxes, scores, 0.5).tolist() == [1, 3]
    assert nms_2d(boxes, scores, 0.5, ["car", "car", "bus", "car"]).tolist() == [1, 2, 3]
