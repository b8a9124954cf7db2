import copy

import numpy as np
import pytest
import torch

from askance.errors import InputError
from askance.lidar.detectors.network import NetworkDetector, load_network_detector
from askance.lidar.networks import build_network, save_network
from askance.lidar.networks.network import Clouds
from askance.lidar.networks.settings import Suppression
from askance.models.devices import Runtime
from tests.support.networks import (
    OPENPCDET_ARCHITECTURES,
    assert_same_boxes,
    clustered_cloud,
    rows_of,
    small_network,
)

CPU = Runtime.resolve("cpu")
EMPTY = np.empty((0, 4), np.float32)


@pytest.fixture(params=OPENPCDET_ARCHITECTURES)
def network(request):
    return small_network(request.param)


def detector_of(network, runtime=CPU):
    return NetworkDetector(network, "small", runtime)


@pytest.mark.parametrize("architecture", ["pointpillars", "second"])
@pytest.mark.parametrize("clusters", [0, 2, 60])
def test_skipping_empty_space_changes_no_anchor_not_even_at_the_borders(architecture, clusters):
    plain = small_network(architecture)
    frozen, clouds = copy.deepcopy(plain), Clouds.of([clustered_cloud(1, clusters, 30)])
    frozen.freeze(CPU)
    every_anchor = Suppression(min_score=0, most_before=20_000)
    with torch.no_grad():
        found, expected = (side.best_boxes(side.encode(clouds), every_anchor) for side in (frozen, plain))
    assert found.scores.shape == (1, len(plain.dense_head.anchors))
    # Anchors that tie come in any order, but no two have the same box.
    rows, expected_rows = (
        torch.cat([side.boxes[0], side.scores[0, :, None]], 1) for side in (found, expected)
    )
    gaps = torch.cdist(rows, expected_rows, compute_mode="donot_use_mm_for_euclid_dist").min(dim=0)
    assert gaps.values.max() < 2e-3
    assert torch.equal(found.labels[0, gaps.indices], expected.labels[0])


def test_the_frozen_detector_equals_the_plain_layers(network, device):
    clouds = [clustered_cloud(seed, 400, 10) for seed in (0, 1)]
    answers = detector_of(network, Runtime.resolve(device.type))([clouds[0], EMPTY, clouds[1]])
    assert len(answers.pop(1)) == 0
    plain = network.detect(Clouds.of(clouds))
    for found, boxes, scores, labels, valid in zip(answers, *plain, plain.valid, strict=True):
        expected = torch.cat([boxes, scores[:, None]], dim=1)[valid].numpy()
        assert_same_boxes(
            rows_of(found), found.labels, expected, np.array(network.settings.classes)[labels[valid]]
        )


def test_a_frames_answer_depends_on_neither_its_batch_nor_invalid_points(network):
    detector, cloud = detector_of(network), clustered_cloud(0)
    invalid = np.array([[np.nan, 0, 0, 0], [5, 0, 0, np.nan], [np.inf, 0, 0, 0]])
    [alone], batch = detector([cloud]), detector([clustered_cloud(1), cloud, np.vstack([invalid, cloud])])
    assert len(alone)
    for found in batch[1:]:
        np.testing.assert_array_equal(rows_of(found), rows_of(alone))


def test_batches_without_a_point_or_a_box_are_answered(network, device):
    network.settings = network.settings.changed(suppression=Suppression(min_score=1))
    detector = detector_of(network, Runtime.resolve(device.type))
    assert detector([]) == []
    assert [len(detector([cloud])[0]) for cloud in (EMPTY, clustered_cloud(0) + 1000)] == [0, 0]


def test_a_network_in_training_mode_is_left_as_it_was(network):
    before = copy.deepcopy(network.train().state_dict())
    detector_of(network)([clustered_cloud(0)])
    assert network.training
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


def test_bfloat16_stays_close(network, device):
    cloud, runtimes = (
        clustered_cloud(0),
        (Runtime(device, dtype) for dtype in (torch.float32, torch.bfloat16)),
    )
    [exact], [reduced] = (detector_of(network, runtime)([cloud]) for runtime in runtimes)
    assert 0 < abs(reduced.scores[0] - exact.scores[0]) < 0.05


def test_a_batch_that_does_not_fit_in_memory_is_halved(monkeypatch):
    detector, clouds = (
        detector_of(small_network("pointpillars")),
        [clustered_cloud(seed) for seed in range(3)],
    )
    expected, detect = detector(clouds), detector._network.detect

    def one_at_most(batch):
        if len(batch) > 1:
            raise torch.OutOfMemoryError
        return detect(batch)

    monkeypatch.setattr(detector._network, "detect", one_at_most)
    detector._batch_size = 16
    assert [found.scores.tolist() for found in detector(clouds)] == [
        found.scores.tolist() for found in expected
    ]


@pytest.mark.parametrize("cloud", [np.zeros((9, 5)), np.zeros(4)])
def test_misshapen_clouds_are_refused(cloud):
    with pytest.raises(InputError, match="x, y, z, intensity"):
        detector_of(small_network("pointpillars"))([cloud])


def test_intensities_in_another_range_are_refused():
    with pytest.raises(InputError, match=r"trained on intensities in 0\.\.1"):
        detector_of(small_network("pointpillars"))([clustered_cloud(0) * np.float32([1, 1, 1, 255])])


def test_the_card_changes_with_weights_settings_and_precision(tmp_path):
    network = small_network("pointpillars")
    save_network(network, tmp_path / "mine.pth")
    card = load_network_detector(tmp_path / "mine.pth", device="cpu").card
    assert (card.name, card.crops_to_view, card.intensity_max, card.runtime) == (
        "mine",
        True,
        1,
        "cpu, float32",
    )
    strict = copy.deepcopy(network)
    strict.settings = network.settings.changed(suppression=Suppression(min_score=0.5))
    others = detector_of(small_network("pointpillars", 1)), detector_of(strict)
    detectors = *others, detector_of(network), detector_of(network, Runtime(CPU.device, torch.bfloat16))
    assert len({detector.card.fingerprint for detector in detectors}) == 4
    assert detector_of(network).card.fingerprint == detectors[2].card.fingerprint


def test_a_network_with_the_users_own_layers_has_no_fingerprint():
    class Doubled(torch.nn.ReLU):
        def forward(self, features):
            return 2 * super().forward(features)

    network = small_network("pointpillars")
    network.backbone_2d.blocks[0][3] = Doubled()
    assert detector_of(network).card.fingerprint is None


def test_the_fingerprint_is_of_the_tensors_in_hand_not_of_their_file():
    cards = [NetworkDetector(small_network("second", seed), "", CPU, "same hash").card for seed in (0, 1)]
    assert cards[0].fingerprint != cards[1].fingerprint


def test_tanh_fields_equal_squashing_the_cloud(network):
    squashing = build_network(network.settings.changed(tanh_fields=("intensity",)))
    squashing.load_state_dict(network.state_dict())
    cloud = clustered_cloud(0) * np.float32([1, 1, 1, 5])
    squashed = np.column_stack([cloud[:, :3], np.tanh(cloud[:, 3])])
    [found], [expected] = detector_of(squashing)([cloud]), detector_of(network)([squashed])
    np.testing.assert_allclose(found.scores[:3], expected.scores[:3], atol=1e-5)
