"""The one-pass curves against KITTI's procedure done the slow way, on crowded frames with tied scores."""

from dataclasses import fields, replace

import numpy as np
import pytest

from askance.geometry import iou_3d
from askance.metrics.kitti import Comparison, KittiBoxes

FRAMES = 12


def crowd(rng, count, names):
    frames = np.sort(rng.integers(FRAMES, size=count))
    boxes = np.tile([0.0, 0, 0, 4, 2, 1.5, 0], (count, 1))
    boxes[:, 0] = rng.integers(3, size=count) * 10 + rng.normal(0, 0.4, count)
    image_boxes = np.column_stack([np.zeros((count, 2)), np.full(count, 50), rng.uniform(15, 90, count)])
    alpha, truncation, occlusion = (
        rng.normal(0, 1, count),
        rng.uniform(0, 0.35, count),
        rng.integers(3, size=count),
    )
    scores = rng.integers(20, size=count) / 10
    return KittiBoxes(
        frames, rng.choice(names, count), boxes, image_boxes, alpha, truncation, occlusion, scores
    )


def rows(table, chosen):
    return KittiBoxes(*(getattr(table, field.name)[chosen] for field in fields(table)))


def match_frame(labels, found, threshold):
    """Scores of true positives, and the count of false ones. With no threshold, labels take the top score."""
    small = found.image_boxes[:, 3] < 25
    free = [j for j in range(len(small)) if small[j] or found.names[j] == "Car"]
    free = [j for j in free if threshold is None or found.scores[j] >= threshold]
    ious, true = iou_3d(labels.boxes, found.boxes), []
    for i in np.flatnonzero(labels.names != "Cyclist"):
        if near := [j for j in free if ious[i, j] > 0.7]:
            merit = found.scores if threshold is None else np.where(small, 0, ious[i])
            free.remove(best := max(near, key=merit.__getitem__))
            if counted(labels)[i] and not small[best]:
                true.append(found.scores[best])
    return true, sum(not small[j] for j in free)


def counted(labels):
    visible = (labels.image_boxes[:, 3] > 25) & (labels.occlusion <= 1) & (labels.truncation <= 0.3)
    return visible & (labels.names == "Car")


def slow_ap(labels, found, frames):
    pairs = [(rows(labels, labels.frames == frame), rows(found, found.frames == frame)) for frame in frames]
    total = sum(counted(own).sum() for own, _ in pairs)
    scores = sorted((score for pair in pairs for score in match_frame(*pair, None)[0]), reverse=True)
    precisions, recall = [], 0
    for rank, score in enumerate(scores, 1):
        if rank == len(scores) or (rank + 1) / total - recall >= recall - rank / total:
            outcomes = [match_frame(*pair, score) for pair in pairs]
            true, false = sum(len(hits) for hits, _ in outcomes), sum(count for _, count in outcomes)
            precisions.append(true / (true + false))
            recall += 1 / 40
    best = [max(precisions[step:], default=0) for step in range(41)]
    return 100 * np.mean(best[::4]), 100 * np.mean(best[1:])


@pytest.mark.parametrize("seed", range(3))
def test_curves_and_their_replicates_equal_the_slow_procedure(seed):
    rng = np.random.default_rng(seed)
    labels, found = (
        crowd(rng, 140, ["Car"] * 6 + ["Van", "Cyclist"]),
        crowd(rng, 160, ["Car"] * 6 + ["Cyclist"]),
    )
    curve = Comparison(labels, found, FRAMES).curve("Car", "moderate", "3d", 0.7)
    assert curve.figures().r40 > 10
    assert curve.figures()[:2] == pytest.approx(slow_ap(labels, found, range(FRAMES)))

    drawn = rng.integers(FRAMES, size=FRAMES)
    draws = np.bincount(drawn, minlength=FRAMES)[None].astype(np.uint8)
    assert curve.replicated(np.arange(FRAMES), draws)[0, :2] == pytest.approx(slow_ap(labels, found, drawn))


def test_all_point_ap_of_each_replicate_is_the_area_under_its_envelope():
    rng = np.random.default_rng(3)
    labels, found = crowd(rng, 80, ["Car"] * 6 + ["Van"]), crowd(rng, 120, ["Car"])
    draws = rng.integers(3, size=(5, FRAMES)).astype(np.uint8)
    replicated = (
        Comparison(labels, found, FRAMES)
        .curve("Car", "moderate", "3d", 0.7)
        .replicated(np.arange(FRAMES), draws)
    )
    frames = [
        (rows(labels, labels.frames == frame), rows(found, found.frames == frame)) for frame in range(FRAMES)
    ]
    outcomes = [[match_frame(*frame, score) for frame in frames] for score in np.unique(found.scores)[::-1]]
    counts = np.array([[(len(hits), false) for hits, false in row] for row in outcomes])
    for weights, figures in zip(draws, replicated, strict=True):
        (true, false), total = (
            (counts * weights[:, None]).sum(axis=1).T,
            weights[labels.frames] @ counted(labels).astype(int),
        )
        envelope = np.maximum.accumulate((true / np.maximum(true + false, 1))[::-1])[::-1]
        assert figures[4:] == pytest.approx(
            [100 * envelope @ np.diff(true, prepend=0) / total, 100 * true[-1] / total]
        )


def test_only_the_order_of_scores_matters():
    rng = np.random.default_rng(5)
    labels, found = crowd(rng, 100, ["Car"]), crowd(rng, 100, ["Car"])
    plain, logits = (
        Comparison(labels, some, FRAMES).curve("Car", "hard", "bev", 0.7).figures()
        for some in (found, replace(found, scores=found.scores * 9 - 11))
    )
    assert plain == logits
