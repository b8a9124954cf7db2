"""What training relies on: raw outputs, gradients, box coding, and the pillar and proposal pooling."""

import math

import numpy as np
import pytest
import torch

from askance.lidar.networks import build_network
from askance.lidar.networks.heads.anchors import AnchorOutputs, direction_bins, encode_boxes
from askance.lidar.networks.network import Clouds
from askance.lidar.networks.parta2.roi_pooling import pool_cells
from askance.lidar.networks.suppression import ScoredBoxes
from askance.models.devices import true_float32
from tests.support.networks import OPENPCDET_ARCHITECTURES, clustered_cloud, small_network, small_settings

CLOUDS = Clouds.of([clustered_cloud(0, 60, 30), np.empty((0, 4)), clustered_cloud(1)])


def gradients(architecture, device):
    network = small_network(architecture).to(device).train()
    for layer in network.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.eval()
    with true_float32():
        if architecture == "parta2":
            boxes = torch.tensor([[x, 0, -1, 4, 18, 3, 0.1] for x in (2, 6, 10)], device=device).expand(
                3, -1, -1
            )
            own = ScoredBoxes(boxes, boxes[..., 3] / 8, boxes[..., 1].long())
            found = network(CLOUDS.to(device), lambda proposals: own)
            assert found.proposals is own
            outputs = [*found.anchors, *found[3:5], *found[6:]]
        else:
            outputs = network(CLOUDS.to(device))
        sum(output.sin().mean() for output in outputs).backward()
    return {name: weight.grad.cpu() for name, weight in network.named_parameters()}


@pytest.mark.parametrize("architecture", OPENPCDET_ARCHITECTURES)
def test_every_weight_gets_a_gradient(architecture):
    assert [name for name, value in gradients(architecture, "cpu").items() if not value.norm() > 0] == []


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", OPENPCDET_ARCHITECTURES)
def test_the_gpus_gradients_are_the_cpus(architecture):
    found, expected = gradients(architecture, "cuda"), gradients(architecture, "cpu")
    for name, value in expected.items():
        assert (found[name] - value).norm() < 0.02 * value.norm() + 1e-6, name


@pytest.mark.parametrize("training", [True, False])
def test_pillars_equal_a_pointnet_over_padded_slots(training):
    network = small_network("pointpillars").train(training)
    voxels, size = network.voxelize(CLOUDS), torch.tensor(network.settings.voxels.size_m)
    xyz, counts = voxels.points[..., :3], voxels.counts[:, None, None]
    assert counts.unique().tolist() == [1, 2, 3, 4]
    centres = (voxels.coords[:, None, [3, 2, 1]] + 0.5) * size + torch.tensor(network.settings.bounds_m[:3])
    rows = torch.cat([voxels.points, xyz - xyz.sum(1, keepdim=True) / counts, xyz - centres], dim=2)
    rows = rows * (torch.arange(4)[:, None] < counts)
    for layer in network.vfe.pfn_layers:
        rows = layer.norm(layer.linear(rows).transpose(1, 2)).transpose(1, 2).relu()
        expected = rows.amax(dim=1)
        rows = torch.cat([rows, expected[:, None].expand_as(rows)], dim=2)
    torch.testing.assert_close(network.vfe(voxels), expected, atol=1e-4, rtol=0)


def test_coded_boxes_and_directions_decode_to_themselves():
    head, random = small_network("second").dense_head, np.random.default_rng(0)
    boxes = torch.tensor(
        random.uniform((0, -9, -2, 1, 1, 1, -7), (12, 9, 0, 5, 2, 2, 7), (1, 200, 7))
    ).float()
    columns = torch.arange(200)[None] * 7
    codes = encode_boxes(boxes, head.anchors[columns])
    # The regression knows the yaw only up to a half turn.
    codes[..., 6] += math.pi * torch.tensor(random.integers(-1, 2, 200))
    bins = torch.eye(2)[direction_bins(boxes[..., 6], head.settings.direction_offset)]
    decoded = head.decoded(AnchorOutputs(torch.zeros(1, 200, 3), codes, bins), columns).boxes
    torch.testing.assert_close(decoded[..., :6], boxes[..., :6], atol=1e-5, rtol=0)
    assert ((decoded[..., 6] - boxes[..., 6]) / 2).sin().abs().max() < 1e-5


@pytest.mark.parametrize(("centred", "ends"), [(False, [0, -9.6, 12.8, 9.6]), (True, [0.4, -9.2, 12.4, 9.2])])
def test_anchors_span_the_range_or_sit_in_their_cells(centred, ends):
    settings = small_settings("second")
    settings = settings.changed(anchors=[kind.changed(centred=centred) for kind in settings.anchors])
    head = build_network(settings).dense_head
    assert head.anchors[[0, -1], :2].flatten().tolist() == pytest.approx(ends, abs=1e-5)
    assert head.anchor_classes[:7].tolist() == [0, 0, 1, 1, 2, 2, 0]


def test_proposal_pooling_equals_a_loop_and_keeps_the_first_arrivals(device):
    torch.manual_seed(0)
    points, frames, arrivals = torch.rand(400, 3) * 4, torch.arange(400) // 200, torch.randperm(400)
    boxes = torch.cat([torch.rand(2, 3, 6) * 2 + 1, torch.randn(2, 3, 1)], dim=2)
    scores, features, cells = torch.tensor([[1, 1, -1.0], [1, 1, 1]]), torch.randn(400, 2), {}
    for row in arrivals.argsort().tolist():
        for column in (scores[frames[row]] > 0).nonzero()[:, 0].tolist():
            box = boxes[frames[row], column].numpy()
            x, y, z = points[row].numpy() - box[:3]
            along = complex(x, y) * np.exp(-1j * box[6])
            cell = np.floor((np.array([along.real, along.imag, z]) / box[3:6] + 0.5) * 2)
            if set(cell) <= {0, 1}:
                cells.setdefault((int(frames[row]) * 3 + column, *cell), []).append(row)
    assert max(map(len, cells.values())) > 3
    proposals = ScoredBoxes(boxes.to(device), scores.to(device), scores.long().to(device))
    pooling = pool_cells(points.to(device), frames.to(device), arrivals.to(device), proposals, 2, 3)
    assert pooling.sites.coords.tolist() == list(map(list, sorted(cells)))
    for how, reduce in (("mean", torch.mean), ("max", torch.amax)):
        expected = torch.stack([reduce(features[cells[cell][:3]], dim=0) for cell in sorted(cells)])
        torch.testing.assert_close(pooling.reduced(features.to(device), how).cpu(), expected)
