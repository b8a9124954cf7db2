"""A head without anchors gets the fast CPU backbone, and its velocities reach the detections."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from askance.lidar.detectors.network import NetworkDetector
from askance.lidar.networks.bev_network import BevNetwork
from askance.lidar.networks.encoders.pillars import PillarEncoder
from askance.lidar.networks.encoders.sparse_3d import SparseEncoder
from askance.lidar.networks.heads import Head
from askance.lidar.networks.network import Clouds
from askance.lidar.networks.settings import PillarEncoderSettings, SparseEncoderSettings
from askance.lidar.networks.suppression import ScoredBoxes
from askance.models.devices import Runtime
from tests.support.networks import clustered_cloud, small_network

CPU = Runtime.resolve("cpu")
ENCODERS = {
    "pointpillars": (PillarEncoder, PillarEncoderSettings),
    "second": (SparseEncoder, SparseEncoderSettings),
}


class CentreHead(Head):
    """A score and a box with velocity at each cell, from 3×3 convolutions as in CenterPoint."""

    def __init__(self, in_width, settings):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(in_width, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 10, 3, padding=1)
        )

    def forward(self, features):
        return self.layers(features)

    def best_boxes(self, outputs, most):
        logits, cells = outputs[:, 0].flatten(1).topk(min(most, outputs[0, 0].numel()))
        boxes = outputs[:, 1:].flatten(2).transpose(1, 2).take_along_dim(cells[..., None], 1)
        boxes[..., :2] += torch.stack([cells % outputs.shape[3], cells // outputs.shape[3]], -1)
        boxes[..., 3:6] = boxes[..., 3:6].exp()
        return ScoredBoxes(boxes, logits.sigmoid(), torch.zeros_like(cells))


@pytest.fixture(params=ENCODERS)
def network(request):
    anchored, (encoder, kind) = small_network(request.param), ENCODERS[request.param]
    settings = kind(**{name: getattr(anchored.settings, name) for name in kind.model_fields})
    network = BevNetwork(settings, encoder, CentreHead).eval()
    network.load_state_dict(anchored.state_dict(), strict=False)
    return network


@pytest.mark.parametrize("clusters", [0, 2, 60])
@torch.no_grad()
def test_any_head_reads_the_map_of_plain_pytorch_without_running_its_backbone(network, clusters):
    frozen, clouds, seen = copy.deepcopy(network), Clouds.of([clustered_cloud(1, clusters, 30)]), []
    frozen.freeze(CPU)
    frozen.backbone_2d = None
    frozen.dense_head.register_forward_pre_hook(lambda _, given: seen.extend(given))
    frozen.candidates(clouds)
    expected = network.backbone_2d(network.encode(clouds).bird_view())
    torch.testing.assert_close(seen, [expected], atol=1e-3, rtol=1e-4)


def test_each_detection_keeps_the_velocity_of_its_own_box(network):
    cloud = clustered_cloud(0, 60, 30)
    [found] = NetworkDetector(network, "centres", CPU)([cloud])
    with torch.no_grad():
        candidates = network.candidates(Clouds.of([cloud])).boxes[0].numpy()
    assert 5 < len(found) < len(candidates)
    rows = np.abs(found.boxes[:, None] - candidates[:, :7]).max(axis=2).argmin(axis=1)
    np.testing.assert_allclose(np.hstack([found.boxes, found.velocities]), candidates[rows], atol=1e-3)
