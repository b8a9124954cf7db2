import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from askance.errors import InputError
from askance.io.robot_logs import CLOUDS, IMAGES, RobotLog, is_robot_log
from tests.support.robot_logs import (
    KINDS,
    cloud_message,
    compressed_message,
    image_message,
    serialised,
    write_log,
    write_mcap,
)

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
        times = [time_ns for time_ns, _ in log.messages(topic)]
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


def split_bag(folder, kind, starts_s, compression=None):
    """A folder with a file for each start, of two clouds each, and no metadata."""
    (folder / "bag").mkdir()
    for number, start_s in enumerate(starts_s):
        (part := folder / str(number)).mkdir()
        clouds = [("/points", start_s + n, cloud_message(ouster_records())) for n in range(2)]
        write_log(part, kind, clouds, compression)
        [file] = part.rglob("drive.*")
        file.rename(folder / "bag" / file.name.replace("drive", f"drive#1_{number + 9}"))
    return folder / "bag"


def seconds(path):
    assert is_robot_log(path)
    with RobotLog(path) as log:
        return [message.header.stamp.sec for _, message in log.messages(log.choose_topic(CLOUDS))]


@pytest.mark.parametrize(
    ("kind", "compression"), [*((kind, None) for kind in KINDS), ("sqlite3", "MESSAGE"), ("mcap", "FILE")]
)
def test_a_split_bag_is_read_in_time_order_without_its_metadata(tmp_path, kind, compression):
    bag = split_bag(tmp_path, kind, [3, 1, 5], compression)
    assert seconds(bag) == [1, 2, 3, 4, 5, 6]
    for torn in ("", "rosbag2_bagfile_information: {version: 5, rel"):
        (bag / "metadata.yaml").write_text(torn)
        assert seconds(bag) == [1, 2, 3, 4, 5, 6]


def test_copies_missing_parts_and_other_data_are_not_taken_for_a_bag(tmp_path):
    bag = split_bag(tmp_path, "mcap", [1, 1])
    with pytest.raises(InputError, match="cover the same time"):
        seconds(bag)
    (bag / "000000.bin").touch()
    assert not is_robot_log(bag)
    (bag / "metadata.yaml").write_text("rosbag2_bagfile_information: {relative_file_paths: [gone.mcap]}")
    with pytest.raises(InputError, match=r"gone\.mcap, which is missing"):
        seconds(bag)


def test_a_killed_recorders_journal_is_read_and_foreign_topics_are_passed_over(tmp_path):
    [file] = split_bag(tmp_path, "sqlite3", [1]).iterdir()
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("UPDATE message_definitions SET encoding = 'unknown'")
        database.execute("INSERT INTO topics VALUES (9, '/plan', 'apollo.Plan', 'protobuf', '{', '')")
        cloud = serialised(cloud_message(ouster_records()), 3 * 10**9, ros1=False)
        database.executemany("INSERT INTO messages VALUES (NULL, ?, 3e9, ?)", [(1, cloud), (9, b"?")])
        left = shutil.copytree(file.parent, tmp_path / "killed")
    assert seconds(left) == [1, 2, 3]


@pytest.mark.parametrize(
    ("profile", "encoding"), [("ros1", "ros1"), ("", "ros1"), ("", "cdr"), ("ros2", "cdr")]
)
def test_mcap_of_any_profile_gives_its_ros_topics(tmp_path, profile, encoding):
    kind = "sensor_msgs/PointCloud2" if encoding == "ros1" else CLOUDS[0]
    cloud = serialised(cloud_message(ouster_records()), 7 * 10**9, encoding == "ros1")
    channels = [
        ("/plan", "foxglove.RawImage", "protobuf", [(1, b"\xff")]),
        ("/as_json", CLOUDS[0], "json", [(2, b"{}")]),
        ("/points", kind, encoding, [(3, cloud)]),
    ]
    path = write_mcap(tmp_path / "drive.MCAP", profile, channels)
    assert seconds(path) == [7]
    with RobotLog(path) as log, pytest.raises(InputError, match=r"holds foxglove\.RawImage \(protobuf\)"):
        log.choose_topic(IMAGES)


@pytest.mark.parametrize("summary", [(), (3,), (4,), (3, 4)])
def test_an_mcap_summary_need_not_repeat_schemas_or_channels(tmp_path, summary):
    cloud = serialised(cloud_message(ouster_records()), 7 * 10**9, False)
    channels = [("/points", CLOUDS[0], "cdr", [(3, cloud)])]
    assert seconds(write_mcap(tmp_path / "drive.mcap", "ros2", channels, summary)) == [7]


def test_a_recording_that_was_killed_between_two_parts_opens(tmp_path):
    path = write_log(tmp_path, "ros1", [("/points", 7, cloud_message(ouster_records()))])
    (tmp_path / "drive_1.bag.active").touch()
    (tmp_path / "labels").mkdir()
    assert is_robot_log(path.parent)
    assert seconds(path.parent) == [7]
