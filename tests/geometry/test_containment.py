import numpy as np
import pytest
from scipy.spatial import Delaunay

from askance.errors import InputError
from askance.geometry import box_corners, box_owners, points_in_boxes


@pytest.mark.parametrize(("count", "spread"), [(1, 3), (30, 10), (200, 40)])
def test_points_are_in_the_boxes_whose_hulls_hold_them(count, spread):
    rng = np.random.default_rng(count)
    flat = np.array([spread, spread, 1])
    boxes = np.column_stack(
        [rng.uniform(-flat, flat, (count, 3)), rng.uniform(1, 6, (count, 3)), rng.normal(0, 3, count)]
    )
    points = rng.uniform(-1.5 * flat, 1.5 * flat, (4000, 3)).astype(np.float32)
    expected = np.array([Delaunay(corners).find_simplex(points) >= 0 for corners in box_corners(boxes)])
    assert expected.any()
    assert (points_in_boxes(points, boxes) == expected).all()


def test_the_surface_is_inside_and_nan_is_not():
    points = [[2, 1, 0.5], [2.001, 0, 0], [np.nan, 0, 0], [0, 0, np.nan], [np.inf, -np.inf, 0]]
    assert points_in_boxes(points, [[0, 0, 0, 4, 2, 1, 0]]).tolist() == [[True, False, False, False, False]]


def test_a_shared_point_belongs_to_the_box_it_lies_deepest_in():
    boxes = [[0, 0, 0, 4, 2, 2, 0], [3, 0, 0, 4, 2, 2, 0]]
    assert box_owners([[1.2, 0, 0], [1.8, 0, 0], [-1, 0, 0], [9, 0, 0]], boxes).tolist() == [0, 1, 0, -1]


def test_nothing_in_nothing():
    assert points_in_boxes(np.empty((0, 4)), [[0, 0, 0, 1, 1, 1, 0]]).shape == (1, 0)
    assert box_owners([[0, 0, 0]], []).tolist() == [-1]


def test_boxes_that_are_not_finite_are_refused():
    with pytest.raises(InputError, match="finite"):
        points_in_boxes([[0, 0, 0]], [[np.nan, 0, 0, 1, 1, 1, 0]])
