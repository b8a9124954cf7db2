"""A robot log's TF tree, its stamps, and box files as its labels."""

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from askance import lidar
from askance.errors import InputError
from tests.support.formats import moved, point_records, rigid, toy_drives
from tests.support.robot_logs import cloud_message, write_log
from tests.support.toy_detector import ToyDetector

TF, START_S = "tf2_msgs/msg/TFMessage", 1_700_000_000
BASE_FROM_KIT = rigid((0, 0, 0.3), (1, 0, 1.5))
KIT_FROM_SENSOR, KIT_FROM_FRONT = rigid((0.02, 0.05, 2), (0, 0.2, 0.4)), rigid((0, 0, -0.3), (2, 0, 0))
[FRAMES] = toy_drives(1, 3)
POINTS = FRAMES[0].points[:, :3]


def log_with_tf(folder, ros1=False, fixed_topic="/tf_static"):
    """odom -> base_link, which moves; base_link -> kit -> sensor, and kit -> front."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    if ros1:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))

    def make(name, *values, **named):
        return store.types[name.replace("/", "/msg/")](*values, **named)

    def header(frame):
        return make("std_msgs/Header", *[0][:ros1], make("builtin_interfaces/Time", 5, 0), frame)

    def link(parent, child, matrix):
        turn = make("geometry_msgs/Quaternion", *Rotation.from_matrix(matrix[:3, :3]).as_quat())
        transform = make("geometry_msgs/Transform", make("geometry_msgs/Vector3", *matrix[:3, 3]), turn)
        return store.types[TF]([make("geometry_msgs/TransformStamped", header(parent), child, transform)])

    _, cloud = cloud_message(point_records(FRAMES[0].points))
    cloud["fields"] = [make("sensor_msgs/PointField", *field) for field in cloud["fields"]]
    messages = [
        ("/points", make("sensor_msgs/PointCloud2", header("/sensor"), **cloud)),
        (fixed_topic, link("/base_link", "kit", BASE_FROM_KIT)),
        *[(fixed_topic, link("kit", "sensor", KIT_FROM_SENSOR))] * 2,
        (fixed_topic, link("kit", "front", KIT_FROM_FRONT)),
        *(("/tf", link("odom", "base_link", rigid((0, 0, 0), (x, 0, 0)))) for x in (0, 1)),
    ]
    path = folder / ("drive.bag" if ros1 else "drive")
    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=9) as writer:
        kinds = {topic: message.__msgtype__ for topic, message in messages}
        connections = {topic: writer.add_connection(topic, kinds[topic], typestore=store) for topic in kinds}
        for time_ns, (topic, message) in enumerate(messages, 1):
            serialize = store.serialize_ros1 if ros1 else store.serialize_cdr
            writer.write(connections[topic], time_ns, serialize(message, kinds[topic]))
    return path


@pytest.mark.parametrize(("ros1", "topic"), [(False, "/tf_static"), (True, "/tf")])
def test_clouds_are_moved_along_the_tree_and_then_by_the_transform(ros1, topic, tmp_path):
    log, lowered = log_with_tf(tmp_path, ros1, topic), rigid((0, 0, 0), (0, 0, -1.7))
    for frame, transform, expected in (
        ("sensor", None, np.eye(4)),
        ("/front", None, np.linalg.inv(KIT_FROM_FRONT) @ KIT_FROM_SENSOR),
        ("base_link", "0,0,-1.7,0,0,0", lowered @ BASE_FROM_KIT @ KIT_FROM_SENSOR),
    ):
        scene = lidar.open_dataset(log, tf_frame=frame, transform=transform).scene("000000")
        np.testing.assert_allclose(scene.points[:, :3], moved(expected, POINTS), atol=1e-5)
        np.testing.assert_allclose(scene.origin, expected[:3, 3], atol=1e-8)
        assert scene.time_s == 5


def test_frames_that_move_or_are_unknown_are_refused(tmp_path):
    log = log_with_tf(tmp_path)
    with pytest.raises(InputError, match="from base_link to odom changes during the log"):
        lidar.open_dataset(log, tf_frame="odom")
    with pytest.raises(InputError, match="its frames are base_link, front, kit, odom, sensor"):
        lidar.open_dataset(log, tf_frame="velodyne")


def labelled_log(folder, names):
    clouds = (cloud_message(point_records(frame.points)) for frame in FRAMES)
    (folder / "boxes").mkdir()
    for name, frame in zip(names, FRAMES, strict=False):
        if name is not None:
            lines = (f"{' '.join(map(str, box))} auto\n" for box in frame.boxes.tolist())
            (folder / f"boxes/{name}.txt").write_text("".join(lines))
    log = write_log(folder, "mcap", [("/points", START_S + n / 4, cloud) for n, cloud in enumerate(clouds)])
    return lidar.open_dataset(log, labels=folder / "boxes", class_map="auto=Car")


@pytest.mark.parametrize("names", [("000000", None, "2"), (f"{START_S}.000", None, f"{START_S}500000000")])
def test_box_files_label_some_of_a_logs_clouds(names, tmp_path):
    dataset = labelled_log(tmp_path, names)
    assert dataset.frame_ids == ("000000", "000002")
    assert dataset.notes[0].startswith("1 of 3 clouds have no file")
    np.testing.assert_array_equal(dataset.scene("000002").objects.boxes, FRAMES[2].boxes)
    rows = lidar.audit(dataset, ToyDetector(), ["blind:0.3"]).rows
    assert [(row.objects, row.recall) for row in rows] == [(6, 100), (6, 0)]


def test_labels_in_a_bags_folder_are_used(tmp_path):
    bag = labelled_log(tmp_path, ("0", "1", "2")).root.parent
    (tmp_path / "boxes").rename(bag / "labels")
    np.testing.assert_array_equal(lidar.open_dataset(bag).objects("000001").boxes, FRAMES[1].boxes)


@pytest.mark.parametrize("names", [("1", "2", "3"), ("0", "00"), ("scan_0",)])
def test_box_files_that_match_no_cloud_are_refused(names, tmp_path):
    with pytest.raises(InputError, match="from 0 to 2, or by the stamp"):
        labelled_log(tmp_path, names)
