from types import SimpleNamespace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.scene import XYZI
from tests.support.toy_detector import CAMERA


def scene_of(points, **facts):
    return lidar.Scene("7", np.array(points, np.float32), lidar.Objects.empty(), **facts)


def test_a_detector_gets_the_fields_it_names():
    scene = scene_of([[1, 2, 3, 9, 4]], fields=("x", "y", "z", "ring", "intensity"))
    card = lidar.DetectorCard("d", fields=("x", "y", "z", "intensity", "time_lag"))
    assert cloud_for(scene, card).tolist() == [[1, 2, 3, 4, 0]]
    with pytest.raises(InputError, match=r"elongation; frame 7 has x, y, z, ring"):
        cloud_for(scene, lidar.DetectorCard("d", fields=("x", "elongation")))


def test_only_a_detector_trained_on_the_view_gets_a_cropped_scan():
    scene = scene_of([[20, 0, 0, 0], [-20, 0, 0, 0], [5, 20, 0, 0]], view=CAMERA.view)
    assert [
        len(cloud_for(scene, lidar.DetectorCard("d", crops_to_view=crops))) for crops in (True, False)
    ] == [1, 3]


def test_a_stated_intensity_range_is_converted():
    scene = scene_of([[0, 0, 0, 51]], intensity_max=255)
    assert cloud_for(scene, lidar.DetectorCard("d", intensity_max=1))[0, 3] == pytest.approx(0.2)
    assert scene.points[0, 3] == cloud_for(scene, lidar.DetectorCard("d"))[0, 3] == 51


@pytest.mark.parametrize("stated", [None, 1])
def test_an_unexpected_intensity_range_names_the_option(stated):
    with pytest.raises(InputError, match="--intensity-max 255"):
        cloud_for(scene_of([[0, 0, 0, 200]], intensity_max=stated), lidar.DetectorCard("d", intensity_max=1))


def test_full_scans_give_the_boxes_of_their_cropped_twins(real_data):
    found = lidar.detect(
        lidar.open_dataset(real_data / "kitti-360deg"), real_data / "openpcdet/pointpillar.pth"
    )
    for frame_id, ours in found.items():
        expected = np.loadtxt(
            real_data / f"openpcdet/expected/pointpillar/{frame_id}.txt", usecols=range(7), ndmin=2
        )
        np.testing.assert_allclose(ours.boxes, expected, atol=1e-3)


@pytest.mark.parametrize(("stated", "fed"), [(255, 0.8), (None, 204)])
def test_a_network_that_takes_tanh_gets_a_stated_range_converted_and_any_other_as_it_is(stated, fed):
    from askance.lidar.detectors.network import input_card

    settings = SimpleNamespace(
        classes=("Car",), fields=XYZI, tanh_fields=("intensity",), intensity_max=None, crops_to_view=False
    )
    cloud = cloud_for(scene_of([[0, 0, 0, 204]], intensity_max=stated), input_card(settings, "d"))
    assert cloud[0, 3] == pytest.approx(fed)
