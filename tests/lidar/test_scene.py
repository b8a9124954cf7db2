import numpy as np

from askance.geometry import box_corners
from tests.support.toy_detector import CAMERA


def test_a_box_touches_the_view_unless_all_its_corners_lie_beyond_one_plane():
    rng, planes = np.random.default_rng(0), CAMERA.view.planes
    boxes = rng.uniform([-10, -20, -5, 1, 1, 1, -7], [20, 20, 5, 9, 4, 3, 7], (2000, 7))
    expected = (box_corners(boxes) @ planes[:, :3].T + planes[:, 3] >= 0).any(axis=1).all(axis=1)
    assert 0.2 < expected.mean() < 0.8
    assert CAMERA.view.touches_boxes(boxes).tolist() == expected.tolist()
