from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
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
