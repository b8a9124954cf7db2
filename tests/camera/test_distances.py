import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from askance.camera import Detections, Frame, WapConstants, map_distance, wap
from askance.camera.distances import recovery, soft_distance
from askance.geometry.matching import best_pairs
from askance.metrics.average_precision import average_precision
from tests.support.camera import boxes

PLAIN = WapConstants(a=0.5, gamma=0.1, alpha=(1, 1, 1))
NOTHING = Detections.empty()
A, B = [0, 0, 10, 10], [20, 0, 40, 20]


def random_boxes(seed, count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 0.3, (count, 2))
    rows = np.hstack([corners, corners + rng.uniform(0.2, 0.4, (count, 2))])
    return boxes(rows, rng.uniform(0.1, 1, count), rng.choice(["car", "bus"], count))


def test_wap_of_a_shifted_box():
    # 40 of 200 pixels lie in one box only: F = 0.2 / 0.7. The scores differ by 0.3.
    distance = wap(boxes([A], [0.9]), boxes([[2, 0, 12, 10]], [0.6]), PLAIN)
    assert distance == pytest.approx((0.2 / 0.7 + 0.1 * 0.3) / 3)


def test_wap_of_a_missed_and_of_an_extra_box():
    both, one = boxes([A, B], [0.9, 0.7]), boxes([A], [0.9])
    term = 0.8 / 1.3 + 0.1 * 0.7
    assert wap(both, one, PLAIN) == wap(one, both, PLAIN) == pytest.approx(term / 3)
    weighted = WapConstants(0.5, 0.1, alpha=(1, 2, 5))
    assert wap(both, one, weighted) == pytest.approx(5 * term / 8)
    assert wap(one, both, weighted) == pytest.approx(2 * term / 8)


def test_wap_pairs_within_a_class_one_to_one_and_above_half():
    unpaired = 2 * (1 / 1.5 + 0.1) / 3
    assert wap(boxes([A]), boxes([A], labels="bus"), PLAIN) == pytest.approx(unpaired)
    assert wap(boxes([A]), boxes([[0, 0, 10, 5]]), PLAIN) == pytest.approx(unpaired)
    assert wap(boxes([A]), boxes([A, A]), PLAIN) == pytest.approx((0.5 / 1.0 + 0.1) / 3)


def test_wap_of_an_empty_side():
    assert wap(NOTHING, NOTHING) == 0
    assert wap(boxes([A], [0.8]), NOTHING, PLAIN) == pytest.approx((1 / 1.5 + 0.08) / 3)


def test_wap_in_3d():
    car, moved = boxes([[0, 0, 0, 4, 2, 1.5, 0]]), boxes([[1, 0, 0, 4, 2, 1.5, np.pi]])
    # 6 of 24 cubic metres lie in one box only.
    assert wap(car, moved, PLAIN) == pytest.approx(0.25 / 0.75 / 3)
    assert wap(car, NOTHING, PLAIN) == pytest.approx((1 / 1.5 + 0.1) / 3)


@settings(max_examples=40)
@given(st.integers(0, 2**30), st.integers(0, 12), st.integers(0, 12))
def test_distances_are_zero_on_equal_inputs_and_ignore_order(seed, count, other_count):
    first, second = random_boxes(seed, count), random_boxes(seed + 1, other_count)
    shuffled = [own[np.random.default_rng(seed).permutation(len(own))] for own in (first, second)]
    for distance in (wap, map_distance, soft_distance, lambda a, b: recovery(a, [b])):
        assert distance(first, shuffled[0]) == pytest.approx(0, abs=1e-9)
        assert distance(first, second) == pytest.approx(distance(*shuffled))
        assert distance(first, second) >= 0


@settings(max_examples=40)
@given(st.floats(1, 50), st.floats(1.01, 10))
def test_wap_is_less_for_a_lost_small_box_than_a_lost_large_one(side, ratio):
    both = boxes([[0, 0, side, side], [100, 0, 100 + side * ratio, side * ratio]])
    assert 0 < wap(both, both[1:]) < wap(both, both[:1])
    assert map_distance(both, both[1:]) == map_distance(both, both[:1]) == 0.5


def test_the_pairing_has_the_greatest_total_overlap():
    for seed in range(60):
        overlaps = np.random.default_rng(seed).uniform(0, 0.55 + seed / 130, (4, 5))
        allowed = overlaps * (overlaps > 0.5)
        best = max(allowed[range(4), columns].sum() for columns in itertools.permutations(range(5), 4))
        rows, columns = best_pairs(overlaps, 0.5)
        assert len(set(rows)) == len(set(columns)) == len(rows)
        assert overlaps[rows, columns].sum() == pytest.approx(best)


def test_map_by_hand():
    truth = boxes([A, B])
    # Ranked false, true, true: the envelope of precision is 2/3 throughout.
    assert map_distance(truth, boxes([[50, 50, 60, 60], A, B], [0.9, 0.8, 0.7])) == pytest.approx(1 / 3)
    assert map_distance(truth, boxes([A, B, A], labels=["car", "car", "bus"])) == 0.5
    assert (map_distance(NOTHING, truth), map_distance(truth, NOTHING), map_distance(NOTHING, NOTHING)) == (
        1,
        1,
        0,
    )


def test_average_precision_agrees_with_pycocotools():
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    from askance.camera.attacks.summary import Matches

    pairs = [(random_boxes(seed, 12), random_boxes(100 + seed, 10)) for seed in range(30)]
    matches = [Matches.of(found, Frame(0, None, labels=truth), "car") for found, truth in pairs]
    scores, hits = np.concatenate([m.scores for m in matches]), np.concatenate([m.hits for m in matches])

    def records(side):
        cars = [(image, pair[side].of_class("car")) for image, pair in enumerate(pairs)]
        rows = [
            (image, box, score)
            for image, own in cars
            for box, score in zip(own.boxes, own.scores, strict=True)
        ]
        return [
            {
                "id": n,
                "image_id": image,
                "category_id": 1,
                "bbox": [*box[:2], *(box[2:] - box[:2])],
                "score": score,
            }
            | {"area": 1, "iscrowd": 0}
            for n, (image, box, score) in enumerate(rows, 1)
        ]

    truth = COCO()
    truth.dataset = {
        "images": [{"id": n} for n in range(30)],
        "categories": [{"id": 1}],
        "annotations": records(1),
    }
    truth.createIndex()
    coco = COCOeval(truth, truth.loadRes(records(0)), "bbox")
    coco.params.iouThrs, coco.params.recThrs = np.array([0.5]), np.linspace(0, 1, 5001)
    coco.evaluate()
    coco.accumulate()
    ours = average_precision(scores, hits.astype(bool), sum(m.true_count for m in matches))
    assert ours == pytest.approx(coco.eval["precision"][0, :, 0, 0, -1].mean(), abs=1e-3)
    assert 0.1 < ours < 0.9


def test_the_soft_distance_is_the_unsupported_share_on_the_worse_side():
    assert soft_distance(boxes([A], [0.8]), boxes([A], [0.2])) == pytest.approx(0.75)
    assert soft_distance(boxes([A]), boxes([A, B])) == pytest.approx(20 / 30)


def test_recovery_by_hand_and_which_way_it_points():
    strong, fair, weak = boxes([A], [0.9]), boxes([A], [0.7]), boxes([[1, 0, 11, 10]], [0.2])
    assert recovery(weak, [strong, fair]) == pytest.approx(0.5 / (0.7 + 0.5))
    assert recovery(strong, [weak, fair]) == pytest.approx(0.25 * 0.2 / (0.9 + 0.5))
    assert recovery(fair, [strong, weak]) == recovery(NOTHING, [NOTHING, NOTHING]) == 0
    bus, both = boxes([B], labels="bus"), boxes([A, B], labels=["car", "bus"])
    assert recovery(bus, [both, both]) == pytest.approx((1 / 1.5 + 1 / 2.5) / 2)
