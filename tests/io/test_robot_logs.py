import numpy as np
import pytest

from askance.errors import InputError
from askance.io.robot_logs import CLOUDS, IMAGES, RobotLog, is_robot_log
from tests.support.robot_logs import KINDS, cloud_message, compressed_message, image_message, write_log

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def ouster_records(order="<"):
    layout = {
        "names": ["x", "y", "z", "intensity", "t", "ring"],
        "formats": [order + kind for kind in ("f4", "f4", "f4", "f4", "u4", "u2")],
        "offsets": [0, 4, 8, 16, 20, 26],
        "itemsize": 48,
    }
    records = np.zeros(12, np.dtype(layout))
    for number, name in enumerate(records.dtype.names):
        records[name] = np.arange(12) + 100 * number
    return records


@pytest.mark.parametrize("kind", KINDS)
def test_clouds_and_images_come_back_by_topic(tmp_path, kind):
    path = write_log(
        tmp_path,
        kind,
        [
            ("/points", 1.0, cloud_message(ouster_records(), height=3, padding=7)),
            ("/front/raw", 1.25, image_message(RGB, padding=3)),
            ("/points", 2.0, cloud_message(ouster_records(">"))),
            ("/front/compressed", 2.5, compressed_message(b"a JPEG file")),
            ("/points", 3.0, cloud_message(ouster_records()[:0])),
        ],
    )
    assert is_robot_log(path)
    with RobotLog(path) as log:
        topic = log.choose_topic(CLOUDS)
        assert [cloud.tolist() for cloud in log.clouds(topic)] == [ouster_records().tolist()] * 2 + [[]]
        times = list(log.times_ns(topic))
        assert len(times) == log.count(topic) == 3
        assert [len(cloud) for cloud in log.clouds(topic, times[1])] == [12, 0]

        assert log.choose_topic(IMAGES, "front/raw") == "/front/raw"
        for asked in (None, "/points"):
            with pytest.raises(InputError, match="--topic from /front/compressed, /front/raw"):
                log.choose_topic(IMAGES, asked)


def test_a_cloud_that_claims_more_than_it_holds_is_refused(tmp_path):
    name, values = cloud_message(ouster_records())
    path = write_log(tmp_path, "ros1", [("/points", 1.0, (name, values | {"width": 13}))])
    with RobotLog(path) as log, pytest.raises(InputError, match=r"drive\.bag"):
        next(log.clouds("/points"))


@pytest.mark.parametrize("kind", ["ros1", "mcap"])
def test_a_truncated_log_names_its_file(tmp_path, kind):
    path = write_log(tmp_path, kind, [("/points", 1.0, cloud_message(ouster_records()))])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=path.name):
        RobotLog(path)
