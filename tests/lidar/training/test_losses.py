import numpy as np
import pytest
import torch

from askance.geometry import iou_3d, iou_bev
from askance.lidar.networks import build_network
from askance.lidar.training.batches import Batch
from askance.lidar.training.losses.anchors import focal_loss, match_anchors
from askance.lidar.training.losses.compact import box_error
from askance.lidar.training.losses.parta2 import sample_proposals
from askance.lidar.training.samples import Sample
from tests.support.networks import small_settings


def upright(boxes):
    return np.column_stack([boxes[:, :6], np.round(boxes[:, 6] / (np.pi / 2)) * np.pi / 2])


@pytest.mark.parametrize("seed", range(3))
def test_anchors_match_as_by_comparing_every_pair(seed):
    rng, head = np.random.default_rng(seed), build_network(small_settings("pointpillars")).dense_head
    samples = []
    for count in (7, 0, 2):
        labels = rng.integers(3, size=count)
        sides = np.array([kind.sizes_m[0] for kind in head.settings.anchors])[labels]
        places = rng.uniform((1, -8, -1), (12, 8, 0), (count, 3))
        boxes = np.column_stack(
            [places, sides * rng.uniform(0.6, 1.4, (count, 1)), rng.uniform(-7, 7, count)]
        )
        samples.append(Sample(np.zeros((0, 4), "f4"), boxes.astype("f4"), labels))

    rows, positive, negative = (part.numpy() for part in match_anchors(head, Batch.of(samples)))

    anchors, classes = head.anchors.numpy(), head.anchor_classes.numpy()
    high, low = np.array([(0.6, 0.45), (0.5, 0.35), (0.5, 0.35)])[classes].T
    for frame, (_, boxes, labels, _) in enumerate(samples):
        ious = iou_bev(upright(boxes), upright(anchors)) * (labels[:, None] == classes)
        best = ious.max(axis=0, initial=0)
        wanted = (best >= high) | (ious >= ious.max(axis=1, keepdims=True) - 1e-6).any(axis=0)
        np.testing.assert_array_equal(positive[frame], wanted)
        np.testing.assert_array_equal(negative[frame], ~wanted & (best < low))
        np.testing.assert_allclose(ious[rows[frame, wanted], wanted], best[wanted], atol=1e-6)


def test_focal_loss_is_torchvisions():
    oracle = pytest.importorskip("torchvision.ops").sigmoid_focal_loss
    logits, wanted = torch.linspace(-20, 20, 82), torch.arange(82) % 2 == 0
    torch.testing.assert_close(focal_loss(logits, wanted), oracle(logits, wanted.float()))


@pytest.mark.parametrize(
    ("good", "hard", "easy", "expected"),
    [(100, 200, 200, (64, 51, 13)), (10, 5, 3, (10, 5, 113)), (3, 4, 0, (3, 125, 0)), (3, 0, 0, (128, 0, 0))],
)
def test_proposals_are_sampled_in_openpcdets_shares(good, hard, easy, expected):
    ious = np.repeat([0.8, 0.3, 0.0], (good, hard, easy))
    chosen = ious[sample_proposals(ious, np.random.default_rng(0).random(512), 128)]
    assert tuple((chosen == iou).sum() for iou in (0.8, 0.3, 0.0)) == expected


def test_box_error_tracks_exact_iou_and_ignores_half_turns():
    rng = np.random.default_rng(0)
    truths = rng.uniform((-30, -30, -2, 3, 1.4, 1.3, -3), (30, 30, 0, 5, 2, 2, 3), (200, 7))
    boxes = truths + rng.normal(0, (0.1, 0.1, 0.05, 0.2, 0.1, 0.1, 0.03), truths.shape)
    exact = np.diag(iou_3d(boxes, truths))
    boxes[::2, 6] += np.pi
    estimate = (-box_error(torch.tensor(boxes), torch.tensor(truths))).exp().numpy()
    assert np.abs(estimate - exact).mean() < 0.03
    assert np.corrcoef(estimate, exact)[0, 1] > 0.95
