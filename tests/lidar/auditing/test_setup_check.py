import shutil
from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from tests.support.formats import toy_drives, write_custom
from tests.support.toy_detector import GROUND_Z, perfect


def answering(change):
    return lambda clouds: [change(found) for found in perfect()(clouds)]


def moving_boxes(change):
    return answering(lambda found: replace(found, boxes=change(found.boxes)))


def blind_unless(condition):
    return lambda clouds: [
        perfect().detect(cloud) if condition(cloud) else lidar.Detections.empty() for cloud in clouds
    ]


def by_the_bottom(boxes):
    return boxes - boxes[:, 5:6] * [0, 0, 0.5, 0, 0, 0, 0]


def width_first(boxes):
    return boxes[:, [0, 1, 2, 4, 3, 5, 6]]


MIX_UPS = {
    "box origin.*too low": moving_boxes(by_the_bottom),
    "swapped length and width": moving_boxes(width_first),
    "box origin.*; and swapped length and width": moving_boxes(
        lambda boxes: width_first(by_the_bottom(boxes))
    ),
    "axes.*y forward": blind_unless(lambda cloud: cloud[:, 1].min() > 0),
    "sensor height.*higher": blind_unless(lambda cloud: cloud[:, 2].min() > GROUND_Z + 1),
    "intensity range: it expects 0..255": blind_unless(lambda cloud: cloud[:, 3].max() > 1),
    "class names: it answers with 1, and the dataset has Car": answering(
        lambda found: replace(found, labels=[1, 1, 1])
    ),
    "scores": answering(lambda found: replace(found, scores=found.scores / 100)),
}


@pytest.mark.parametrize("cause", MIX_UPS)
def test_the_cause_is_named(dataset, cause):
    with pytest.raises(InputError, match=f"found 0 of 12 Car.*Likely cause: {cause}((?!; and).)*found 12"):
        lidar.audit(dataset, MIX_UPS[cause])


def test_a_fix_that_the_detector_refuses_is_not_the_cause(dataset):
    def fussy(clouds):
        if clouds[0][:, 3].max() > 1:
            raise InputError("intensities are too high")
        return moving_boxes(by_the_bottom)(clouds)

    with pytest.raises(InputError, match="Likely cause: box origin"):
        lidar.audit(dataset, fussy)


def test_no_cause_is_made_up(dataset):
    useless = moving_boxes(lambda boxes: boxes + np.array([5, 0, 0, 0, 0, 0, 0]))
    with pytest.raises(InputError, match="none of them is the cause"):
        lidar.audit(dataset, useless)
    assert lidar.audit(dataset, useless, [], check=False).rows[0].recall == 0


@pytest.mark.parametrize("labelled", [True, False])
def test_the_printed_options_mend_several_causes_at_once(tmp_path, labelled):
    def ahead_on_kittis_road(clouds):
        return blind_unless(lambda cloud: cloud[:, 0].min() > 0 and cloud[:, 2].max() < 0)(clouds)

    ahead_on_kittis_road.classes, ahead_on_kittis_road.intensity_max = ["Car"], 1
    drives = toy_drives()
    for frame in (frame for drive in drives for frame in drive):
        frame.points[:] = frame.points * [-1, -1, 1, 255] - [0, 0, GROUND_Z, 0]
        frame.points[frame.points[:, 3] > 0, 3] += 200
        frame.boxes[:, :3] = frame.boxes[:, :3] * [-1, -1, 1] - [0, 0, GROUND_Z]
    for path in write_custom(tmp_path, drives).glob("labels/*"):
        path.write_text(path.read_text().replace("Car", "PKW"))
    data = tmp_path if labelled else shutil.copytree(tmp_path / "points", tmp_path / "bare/clouds")

    # The printed transform takes the place of the one that was given.
    with pytest.raises(InputError, match=r"axes.*; and sensor height.*; and intensity range") as refusal:
        lidar.audit(lidar.open_dataset(data, transform="0,0,1,0,0,0"), ahead_on_kittis_road, [])
    words = str(refusal.value).splitlines()[-1].split()
    options = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    class_map = {"class_map": "PKW=Car"} if labelled else {}
    assert options == {"transform": "0,0,-1.68,0,0,180", "intensity_max": "255", **class_map}
    mended = lidar.open_dataset(data, **options | {"intensity_max": 255})
    assert lidar.audit(mended, ahead_on_kittis_road, ["blind:0"]).rows[-1].recall == 100


def test_a_kitti_model_is_not_audited_on_nuscenes_roadside(real_data):
    detector = lidar.load_detector(real_data / "openpcdet/pointpillar.pth")
    # Its LiDAR is tilted by about 2°. A yaw in radians is no reason to audit the roadside either.
    for transform in (None, "0,0,0,0,0,-1.57"):
        with pytest.raises(InputError, match=r"turned 90° to the right.*tilt: .* 2\.\d°"):
            lidar.audit(lidar.open_dataset(real_data / "nuscenes", transform=transform), detector, [])


def test_vans_are_not_taken_for_renamed_cars(tmp_path):
    def calls_everything_a_car(clouds):
        return perfect()(clouds)

    calls_everything_a_car.classes = ["Car", "Cyclist"]
    for path in write_custom(tmp_path, toy_drives()).glob("labels/*"):
        path.write_text(path.read_text().replace("Car", "Van", 2).replace("Car", "Cyclist"))
    [row] = lidar.audit(lidar.open_dataset(tmp_path), calls_everything_a_car, []).rows
    assert (row.class_name, row.recall) == ("Cyclist", 0)
