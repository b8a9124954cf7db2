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

        [raw] = log.images(log.choose_topic(IMAGES, "front/raw"))
        assert raw.time_s == 1.25
        np.testing.assert_array_equal(raw.content, RGB)
        assert list(log.images("/front/compressed")) == [(2.5, b"a JPEG file")]
        for asked in (None, "/points"):
            with pytest.raises(InputError, match="--topic from /front/compressed, /front/raw"):
                log.choose_topic(IMAGES, asked)


def test_raw_encodings_become_rgb(tmp_path):
    colour = np.full((6, 8, 3), (200, 100, 30), np.uint8)
    stored = {
        "bgr8": colour[..., ::-1],
        "bgra8": colour[..., [2, 1, 0, 0]],
        "rgb16": (colour.astype(int) * 257).astype(">u2"),
        "yuv422": np.tile(np.array([[82, 121], [177, 121]], np.uint8), (6, 4, 1)),
        "yuv422_yuy2": np.tile(np.array([[121, 82], [121, 177]], np.uint8), (6, 4, 1)),
    }
    for pattern in ("rggb", "bggr", "gbrg", "grbg"):
        cell = colour[0, 0, ["rgb".index(letter) for letter in pattern]].reshape(2, 2)
        stored[f"bayer_{pattern}8"] = np.tile(cell, (3, 4))
    messages = [("/image", 1.0, image_message(pixels, encoding)) for encoding, pixels in stored.items()]
    messages.append(("/image", 2.0, image_message(np.zeros((2, 2), np.float32), "32FC1")))
    with RobotLog(write_log(tmp_path, "ros1", messages)) as log:
        images = log.images("/image")
        for encoding in stored:
            np.testing.assert_allclose(next(images).content.astype(int), colour, atol=2, err_msg=encoding)
        with pytest.raises(InputError, match="32FC1"):
            next(images)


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
