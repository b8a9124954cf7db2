"""Small networks and clouds for tests."""

import numpy as np
import torch

from askance.lidar.networks import build_network, stock_settings
from askance.lidar.networks.settings import BevStage

OPENPCDET_ARCHITECTURES = ("pointpillars", "second", "parta2")


def small_settings(architecture):
    """A range of 12.8 × 19.2 m, and widths that are no multiple of the vector width."""
    stock = stock_settings(architecture)
    pillars = architecture == "pointpillars"
    changes = {
        "bounds_m": (0, -9.6, -3, 12.8, 9.6, 1),
        "voxels": stock.voxels.changed(size_m=(0.32, 0.32, 4) if pillars else (0.1, 0.1, 0.1), max_points=4),
        "stages": (
            BevStage(layers=2, stride=1 + pillars, width=16, up_stride=1, up_width=12),
            BevStage(layers=1, stride=2, width=24, up_stride=2, up_width=16),
        ),
        **({"pillar_widths": (12, 10)} if pillars else {"sparse_widths": (4, 6, 8, 8, 8)}),
    }
    if architecture == "parta2":
        changes["refinement"] = stock.refinement.changed(
            pool_size=3,
            branch_widths=(6, 4),
            shared_widths=(16, 8),
            confidence_widths=(8,),
            box_widths=(8,),
            proposals=stock.refinement.proposals.changed(most_before=64, most_after=12),
            training_proposals=stock.refinement.proposals.changed(most_before=64, most_after=16),
        )
    return stock.changed(**changes)


def clustered_cloud(seed, clusters=4, points=150):
    """Blobs in and around the range of `small_settings`, with much empty space between them."""
    random = np.random.default_rng(seed)
    centres = random.uniform((0, -9.6, -2, 0), (12.8, 9.6, 0, 1), (clusters, 1, 4))
    cloud = centres + random.normal(0, (0.4, 0.3, 0.2, 0.1), (clusters, points, 4))
    return random.permutation(cloud.reshape(-1, 4)).astype(np.float32)


def small_network(architecture, seed=0):
    """Untrained, but with lively weights and batch norms, so that every layer bears on the boxes."""
    torch.manual_seed(seed)
    network = build_network(small_settings(architecture)).eval()
    with torch.no_grad():
        for name, value in network.state_dict().items():
            if name.endswith(("running_mean", "bias")):
                value.normal_(0, 0.2)
            elif value.ndim == 1 and value.is_floating_point():
                value.uniform_(0.6, 1.4)
            elif value.ndim > 1 and "vfe" not in name:
                value *= 2.2
    return network


def rows_of(found):
    """Boxes with their scores."""
    return np.column_stack([found.boxes, found.scores])


def assert_same_boxes(rows, labels, expected_rows, expected_labels, tolerance=1e-3, min_score=0.1):
    """Each side's boxes are on the other, but for those whose scores are at the threshold."""
    gaps = np.abs(rows[:, None] - expected_rows).max(axis=2)
    gaps[labels[:, None] != expected_labels] = np.inf
    for side, nearest in ((rows, gaps.min(axis=1)), (expected_rows, gaps.min(axis=0))):
        assert nearest[side[:, 7] > min_score + tolerance].max() < tolerance
