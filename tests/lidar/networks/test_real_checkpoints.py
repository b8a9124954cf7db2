"""OpenPCDet's checkpoints against the boxes that OpenPCDet itself gave.

ASKANCE_TEST_ALL_FRAMES=1 runs all 54 frames on the CPU too.
"""

import os

import numpy as np
import pytest

from askance.errors import InputError
from askance.geometry import iou_3d
from askance.lidar import load_detector, open_dataset
from askance.lidar.networks import load_network, stock_settings
from askance.lidar.networks.checkpoints.openpcdet_config import read_openpcdet_config
from tests.support.networks import assert_same_boxes, rows_of

MODELS = {
    "pointpillar": "pointpillar.pth",
    "second": "second.pth",
    "second_scar": "second_scar.pth",
    "parta2": "parta2.pth@PartA2_pool6.yaml",
}


@pytest.fixture(scope="module")
def scenes(real_data):
    dataset = open_dataset(real_data / "kitti")
    return [dataset.scene(frame_id) for frame_id in dataset.frame_ids]


def assert_as_expected(real_data, name, scenes, answers):
    for scene, found in zip(scenes, answers, strict=True):
        expected = np.loadtxt(real_data / f"openpcdet/expected/{name}/{scene.frame_id}.txt", str, ndmin=2)
        assert_same_boxes(
            rows_of(found), found.labels, np.delete(expected, 7, 1).astype(float), expected[:, 7]
        )


@pytest.mark.parametrize("name", MODELS)
def test_the_cpu_gives_openpcdets_boxes_on_one_thread_and_two(real_data, scenes, name, threads):
    everything = os.environ.get("ASKANCE_TEST_ALL_FRAMES")
    chosen = scenes if everything else scenes[list(MODELS).index(name) :: 7]
    detector = load_detector(real_data / "openpcdet" / MODELS[name], "cpu")
    for count in (1, 2):
        threads(count)
        frames = chosen if everything else chosen[count - 1 :: 2]
        assert_as_expected(real_data, name, frames, detector([scene.points for scene in frames]))


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_the_gpu_gives_openpcdets_boxes(real_data, scenes, name):
    detector = load_detector(real_data / "openpcdet" / MODELS[name], "cuda")
    assert_as_expected(real_data, name, scenes, detector([scene.points for scene in scenes]))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["pointpillar", "second", "parta2"])
def test_float16_keeps_car_recall_within_a_point(real_data, scenes, name):
    recalls = []
    for precision in ("float32", "float16"):
        detector = load_detector(real_data / "openpcdet" / MODELS[name], "cuda", precision)
        overlaps = [
            iou_3d(scene.objects.boxes[scene.objects.labels == "Car"], found.boxes).max(axis=1)
            for scene, found in zip(scenes, detector([scene.points for scene in scenes]), strict=True)
        ]
        recalls.append(100 * np.mean(np.concatenate(overlaps) >= 0.7))
    assert recalls[0] > 55
    assert recalls[1] == pytest.approx(recalls[0], abs=1)


@pytest.mark.parametrize(
    ("architecture", "file"), [("pointpillars", "pointpillar"), ("second", "second"), ("parta2", "PartA2")]
)
def test_the_stock_settings_are_those_of_openpcdets_files(real_data, architecture, file):
    settings = read_openpcdet_config(real_data / f"openpcdet/cfgs/kitti_models/{file}.yaml")
    assert settings == stock_settings(architecture)


def test_a_model_that_is_not_stock_asks_for_its_configuration(real_data):
    with pytest.raises(InputError, match=r"WEIGHTS@CONFIG: roi_head.shared_fc_layer.0.weight has shape"):
        load_network(real_data / "openpcdet/parta2.pth")
