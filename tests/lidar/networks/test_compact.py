from importlib.resources import files

import numpy as np
import pytest
import torch

from askance import lidar
from askance.errors import InputError
from askance.lidar.detectors.network import NetworkDetector
from askance.lidar.networks import build_network, save_network, stock_settings
from askance.lidar.networks.compact import refiner
from askance.lidar.networks.compact.proposer import Maps
from askance.models.devices import Runtime
from tests.support.training import trainable_settings


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = build_network(trainable_settings("compact")).eval()
    torch.nn.init.normal_(network.refiner.outputs.weight, std=0.5)
    return network


def scattered(seed, count=3000):
    rng = np.random.default_rng(seed)
    points = torch.tensor(rng.uniform((6, -7, -2, 0), (20, 7, 1, 1), (1, count, 4)), dtype=torch.float32)
    boxes = rng.uniform((8, -5, -1, 1, 0.5, 1, -4), (18, 5, 0, 5, 2, 2, 4), (1, 9, 7))
    return points, torch.tensor(boxes, dtype=torch.float32)


def test_the_stock_weights_are_under_2_mb_in_float32(tmp_path):
    save_network(build_network(stock_settings("compact")), tmp_path / "compact.safetensors")
    assert (tmp_path / "compact.safetensors").stat().st_size < 2_000_000


def test_boxes_survive_their_coding(network):
    _, boxes = scattered(0)
    cells = torch.arange(9)[None]
    decoded = network.proposer.boxes_at(Maps(None, network.proposer.encode(boxes, cells)), cells)
    torch.testing.assert_close(decoded[..., :6], boxes[..., :6])
    assert (decoded[..., 6] - boxes[..., 6]).sin().abs().max() < 1e-5


@pytest.mark.parametrize("pairs_at_once", [1 << 25, 6000])
def test_each_box_gets_the_points_of_its_ellipsoid(pairs_at_once, monkeypatch):
    monkeypatch.setattr(refiner, "_PAIRS_AT_ONCE", pairs_at_once)
    points, boxes = scattered(1)
    around, totals = refiner.points_around(points, boxes, torch.ones(1, 9, 1), 512)
    for box, found, total in zip(boxes[0].numpy(), around[0].numpy(), totals[0], strict=True):
        offsets = points[0, :, :3].numpy() - box[:3]
        level = (offsets[:, 0] + 1j * offsets[:, 1]) * np.exp(-1j * box[6])
        local = np.column_stack([level.real, level.imag, offsets[:, 2]]) / (box[3:6] / 2 + (0.6, 0.6, 0.8))
        inside = points[0].numpy()[np.linalg.norm(local, axis=1) < 1]
        assert total == len(inside)
        np.testing.assert_array_equal(np.unique(found, axis=0), np.unique(inside, axis=0))


def test_a_mirrored_scene_is_refined_to_mirrored_boxes(network):
    (points, boxes), labels = scattered(2), torch.zeros(1, 9, dtype=torch.long)
    mirror = torch.tensor([1, -1, 1, 1, 1, 1, -1])
    refined = network.refiner(points, boxes, labels).boxes
    assert (refined[..., :2] - boxes[..., :2]).abs().mean() > 0.01
    torch.testing.assert_close(
        network.refiner(points * mirror[:4], boxes * mirror, labels).boxes, refined * mirror
    )


def test_empty_and_invalid_points_change_nothing(network):
    torch.nn.init.constant_(network.proposer.head.bias[:1], 2)
    detector, cloud = NetworkDetector(network, "compact", Runtime.resolve("cpu")), scattered(3)[0][0].numpy()
    junk = np.float32([[np.nan, 0, 0, 0], [np.inf, 1, 1, 0], [1e30, 0, 0, 0], [10, 0, -1, np.nan]])
    clean, dirty, empty = detector([cloud, np.concatenate([junk, cloud]), cloud[:0]])
    assert len(clean) > 0
    np.testing.assert_allclose(dirty.boxes, clean.boxes, atol=1e-5)
    assert len(empty) == 0


def test_a_huge_map_is_refused():
    with pytest.raises(InputError, match="past the limit"):
        stock_settings("compact").changed(cell_m=0.01)


def test_of_the_shipped_detectors_only_the_hardened_one_finds_small_cars():
    paths = {
        name: files("askance.lidar.networks") / f"weights/{name}.safetensors"
        for name in ("plain", "hardened")
    }
    assert all(path.stat().st_size < 2_000_000 for path in paths.values())
    audit = lidar.audit(lidar.SimulatedDataset(6, seed=3), paths, ["blind:-0.4"], classes=["Car"])
    recall = {(row.model, row.attack): row.recall for row in audit.rows}
    assert min(recall["plain", "clean"], recall["hardened", "clean"]) > 75
    assert recall["plain", "blind:-0.4"] < 20 < 60 < recall["hardened", "blind:-0.4"]
