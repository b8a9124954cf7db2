import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.detectors.loading import as_detector
from askance.lidar.scene import XYZI
from tests.support.formats import NuScenesTables, toy_drives, write_waymo_processed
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
    from askance.lidar.networks.settings import NetworkSettings

    settings = NetworkSettings(
        architecture="any", classes=("Car",), bounds_m=(0, 0, 0, 1, 1, 1), tanh_fields=("intensity",)
    )
    cloud = cloud_for(scene_of([[0, 0, 0, 204]], intensity_max=stated), input_card(settings, "d"))
    assert cloud[0, 3] == pytest.approx(fed)


def test_no_label_zones_are_kept_from_a_detector_that_never_saw_them():
    scene = scene_of([[1, 0, 0, 0, -1], [2, 0, 0, 0, 1]], fields=(*XYZI, "no_label_zone"))
    for drops, kept in ((True, [1]), (False, [1, 2])):
        assert cloud_for(scene, lidar.DetectorCard("d", drops_no_label_zones=drops))[:, 0].tolist() == kept


def stating(**attributes):
    """A detector that finds nothing, and notes how many sweeps each cloud holds."""

    def detect(clouds):
        detect.seen += [len(np.unique(cloud[:, 4])) for cloud in clouds]
        return [([], [], [])] * len(clouds)

    vars(detect).update(attributes, name="mine", fields=(*XYZI, "time_lag"), seen=[])
    return detect


def test_a_detector_gets_the_sweeps_that_it_states(tmp_path):
    [[frame]], tables = toy_drives(1, 1), NuScenesTables(root := tmp_path)
    scans = [(age / 20, np.eye(4), frame.points, frame.boxes if age == 12 else None) for age in range(13)]
    tables.add_scene("scene-0103", scans)
    tables.save()
    for stated, asked, given in ((11, None, 11), (11, 11, 11), (1, None, 1), (None, None, 10), (None, 3, 3)):
        lidar.detect(lidar.open_dataset(root, sweeps=asked), detector := stating(sweeps=stated))
        assert detector.seen == [given]
    with pytest.raises(InputError, match="--sweeps is 10, but mine takes 11"):
        lidar.detect(lidar.open_dataset(root, sweeps=10), stating(sweeps=11))
    with pytest.raises(InputError, match="different numbers of sweeps"):
        lidar.audit(lidar.open_dataset(root), {"a": stating(sweeps=10), "b": stating(sweeps=11)})


def test_a_multi_frame_detector_is_refused_on_single_scans(tmp_path):
    dataset = lidar.open_dataset(write_waymo_processed(tmp_path, toy_drives(1, 1)))
    with pytest.raises(InputError, match="mine was trained on 4 scans joined into one cloud"):
        lidar.detect(dataset, stating(sweeps=4))
    assert len(lidar.detect(dataset, stating(sweeps=1))) == 1


def test_a_stated_range_reaches_the_card_unless_it_is_upside_down():
    assert as_detector(stating(bounds_m=np.array([0, -4, -3, 7, 4, 1]))).card.bounds_m == (0, -4, -3, 7, 4, 1)
    with pytest.raises(InputError, match=r"bounds_m.*each lower bound below"):
        as_detector(stating(bounds_m=[0, 70, -40, 40, -3, 1]))
