import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity
from shapely.geometry import box as rectangle

from askance.errors import InputError
from askance.geometry import box_corners, iou_3d, iou_bev, nms_bev


def footprint(box, origin=(0, 0)):
    shape = affinity.rotate(
        rectangle(-box[3] / 2, -box[4] / 2, box[3] / 2, box[4] / 2), box[6], use_radians=True
    )
    return affinity.translate(shape, box[0] - origin[0], box[1] - origin[1])


def shapely_ious(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    shared = footprint(a, a[:2]).intersection(footprint(b, a[:2]), grid_size=1e-12).area
    height = max(min(a[2] + a[5] / 2, b[2] + b[5] / 2) - max(a[2] - a[5] / 2, b[2] - b[5] / 2), 0)
    flat = shared / (a[3] * a[4] + b[3] * b[4] - shared)
    return flat, shared * height / (a[3:6].prod() + b[3:6].prod() - shared * height)


def random_boxes(rng, count, spread=3):
    centres = rng.uniform(-spread, spread, (count, 3)) * [1, 1, 0.2]
    return np.column_stack([centres, rng.uniform(0.3, 6, (count, 3)), rng.uniform(-10, 10, count)])


def assert_as_shapely(a, b):
    assert (iou_bev([a], [b])[0, 0], iou_3d([a], [b])[0, 0]) == pytest.approx(shapely_ious(a, b), abs=1e-6)


def test_random_boxes_overlap_as_in_shapely():
    rng = np.random.default_rng(0)
    a, b = random_boxes(rng, 40), random_boxes(rng, 30)
    expected = np.array([[shapely_ious(one, other) for other in b] for one in a])
    assert (expected[..., 1] > 0).mean() > 0.3
    np.testing.assert_allclose(iou_bev(a, b), expected[..., 0], atol=1e-9)
    np.testing.assert_allclose(iou_3d(a, b), expected[..., 1], atol=1e-9)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        pytest.param([0, 0, 0, 2, 2, 1, 0], [2, 0, 0, 2, 2, 1, 0], id="shared edge"),
        pytest.param([0, 0, 0, 2, 2, 1, 0], [2, 2, 0, 2, 2, 1, 0], id="shared corner"),
        pytest.param([0, 0, 0, 4, 2, 1, 0], [1, 0, 0, 2, 2, 1, 0], id="inside on three edges"),
        pytest.param([0, 0, 0, 4, 2, 1, 0.3], [0, 0, 0, 4, 2, 1, 0.3 + np.pi], id="yaw off by pi"),
        pytest.param([0, 0, 0, 4, 2, 1, 0], [0, 0, 0, 2, 4, 1, np.pi / 2], id="sides swapped"),
        pytest.param([0, 0, 0, 2, 2, 1, 0], [0, 0, 0, 2**0.5, 2**0.5, 1, np.pi / 4], id="inscribed"),
        pytest.param(
            [1000, 1000, 0, 9, 0.01, 1, 1], [1000, 1000.001, 0, 9, 0.01, 1, 1.0001], id="thin and far"
        ),
        pytest.param([0, 0, 0, 4, 2, 1, 1], [0, 0, 0, 4, 2, 1, 1 + 1e-12], id="all but equal"),
        pytest.param([0, 0, 0, 4, 2, 1, 1], [0, 0, 1, 4, 2, 1, 1], id="stacked"),
    ],
)
def test_degenerate_pairs_overlap_as_in_shapely(a, b):
    assert_as_shapely(a, b)
    assert_as_shapely(b, a)


on_a_grid = st.tuples(
    *[st.integers(-2, 2)] * 3,
    *[st.integers(1, 4)] * 3,
    st.integers(-8, 8).map(lambda eighth: eighth * np.pi / 4),
)


@given(on_a_grid, on_a_grid)
def test_boxes_that_often_touch_overlap_as_in_shapely(a, b):
    assert_as_shapely(a, b)


def test_a_float32_box_is_its_own_perfect_match():
    boxes = np.vstack(
        [[-47.3, 18.1, 0, 6.4, 2.8, 1.5, 3.135], random_boxes(np.random.default_rng(1), 200, 1000)]
    )
    for iou in (iou_bev, iou_3d):
        np.testing.assert_allclose(iou(*[boxes.astype(np.float32)] * 2).diagonal(), 1, atol=1e-12)


def test_no_boxes_and_flat_boxes_overlap_nothing():
    box = [[0, 0, 0, 4, 2, 1, 0]]
    assert iou_3d([], box).shape == (0, 1)
    assert iou_3d(box, [[0, 0, 0, 0, 2, 1, 0], [0, 0, 0, 4, 2, 0, 0]]).tolist() == [[0, 0]]


def test_misshapen_boxes_are_refused():
    with pytest.raises(InputError, match=r"\(N, 7\)"):
        iou_3d(np.ones((2, 5)), np.ones((2, 7)))


def test_corners_run_from_the_front_left():
    corners = box_corners([[10, 0, 1, 4, 2, 2, np.pi / 2]])[0]
    np.testing.assert_allclose(corners[:4], [[9, 2, 0], [9, -2, 0], [11, -2, 0], [11, 2, 0]], atol=1e-12)
    assert (corners[4:, 2] == 2).all()


@pytest.mark.parametrize("threshold", [0.01, 0.3])
def test_suppression_is_greedy_by_score(threshold):
    rng = np.random.default_rng(2)
    boxes, scores = random_boxes(rng, 60, 10), rng.random(60)
    kept = []
    for index in np.argsort(-scores):
        if all(shapely_ious(boxes[index], boxes[other])[0] <= threshold for other in kept):
            kept.append(index)
    assert nms_bev(boxes, scores, threshold).tolist() == kept
    assert nms_bev(boxes, scores, threshold, most=3).tolist() == kept[:3]
