import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from askance.geometry import iou_3d
from askance.metrics.waymo import ClassComparison, Labels, Predictions, difficulty_levels


def plain_area(points):
    """Interpolated precision, with extra points so that no step of recall is over 0.05."""
    best = {0.0: 1.0}
    for recall, precision in points:
        best[recall] = max(best.get(recall, 0), precision)
    curve = []
    for recall in sorted(best, reverse=True):
        while curve and curve[-1][0] - recall > 0.05 + 1e-6:
            curve.append((curve[-1][0] - 0.05, curve[-1][1]))
        so_far = curve[-1][1] if curve else 0
        curve.append((recall, max(so_far, best[recall]) if recall else so_far))
    return 100 * np.trapezoid(*np.array(curve)[::-1, ::-1].T)


def plain_figures(labels, found, frames):
    """The benchmark as it is defined: every frame is matched again at every cutoff."""
    counts = np.zeros((101, 5))
    for frame in frames:
        truth, easy = labels.boxes[labels.frames == frame], labels.easy[labels.frames == frame]
        for step in range(101):
            boxes = found.boxes[
                (found.frames == frame) & (found.scores.astype("f4") >= np.float32(step * 0.01))
            ]
            ious = iou_3d(truth, boxes)
            pairs = [
                pair
                for pair in zip(*linear_sum_assignment(ious * (ious >= 0.5), maximize=True), strict=True)
                if ious[pair] >= 0.5
            ]
            heading = sum(1 - np.arccos(np.cos(truth[i, 6] - boxes[j, 6])) / np.pi for i, j in pairs)
            missed = ~np.isin(np.arange(len(truth)), [i for i, _ in pairs])
            counts[step] += len(pairs), heading, len(boxes), (missed & easy).sum(), missed.sum()
    true, heading, predicted, *misses = counts.T
    return [
        [
            plain_area(
                zip(true / np.maximum(true + missed, 1), credit / np.maximum(predicted, 1), strict=True)
            )
            for credit in (true, heading)
        ]
        for missed in misses
    ]


@pytest.mark.parametrize("seed", range(4))
def test_crowds_score_as_when_matched_again_at_every_cutoff(seed):
    rng = np.random.default_rng(seed)

    def crowd(count):
        boxes = rng.normal(
            [0, 0, 0, 1, 1, 1.8, 0], [0.2 + seed / 3, 0.15, 0.05, 0.05, 0.05, 0.05, 0.2], (count, 7)
        )
        boxes[:, 6] += np.pi * rng.integers(-2, 3, count)
        return np.sort(rng.integers(3, size=count)), boxes

    labels, found = Labels(*crowd(18), rng.random(18) < 0.6), Predictions(*crowd(45), rng.random(45).round(2))
    comparison = ClassComparison("Pedestrian", labels, found, 3)
    assert comparison.figures().min() > 1
    np.testing.assert_allclose(comparison.figures(), plain_figures(labels, found, range(3)), atol=1e-6)
    [replicate] = comparison.replicated(np.arange(3), np.array([[2, 0, 1]], np.uint8))
    np.testing.assert_allclose(replicate, plain_figures(labels, found, [0, 0, 2]), atol=1e-6)


def test_a_case_worked_by_hand():
    """Of two easy cars and a hard one, one easy car is found exactly, facing a quarter turn wrong."""
    boxes = np.array([[x, 0, 0, 2, 2, 2, 0] for x in (0, 10, 20)], float)
    labels = Labels(np.zeros(3, int), boxes, np.array([True, True, False]))
    found = Predictions(np.zeros(1, int), boxes[:1] + np.eye(7)[6] * np.pi / 2, np.array([0.9]))
    np.testing.assert_allclose(
        ClassComparison("Vehicle", labels, found, 1).figures(), [[50, 25], [100 / 3, 50 / 3]]
    )


def test_levels_come_from_the_points_unless_stated():
    assert difficulty_levels(np.array([0, 0, 2, 1, 1]), np.array([5, 6, 90, 2, 0])).tolist() == [
        2,
        1,
        2,
        1,
        0,
    ]
