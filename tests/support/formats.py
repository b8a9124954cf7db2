"""Small drives, and writers for them in every format. The writers share no code with the readers."""

import json
import pickle
import struct
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial.transform import Rotation

from tests.support.robot_logs import cloud_message, write_log
from tests.support.toy_detector import CAMERA, toy_frame


@dataclass
class Frame:
    #: (P, 4) float32, with intensity in 0..1.
    points: np.ndarray
    #: Cars, which keep their order through a drive.
    boxes: np.ndarray


def toy_drives(drives=2, frames=2, cars=3, seed=0):
    rng = np.random.default_rng(seed)
    return [[Frame(*toy_frame(rng, cars, 0.02)) for _ in range(frames)] for _ in range(drives)]


def _put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def _lines(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def rigid(roll_pitch_yaw, translation):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", roll_pitch_yaw).as_matrix(), translation
    return matrix


def moved(matrix, xyz):
    return xyz @ matrix[:3, :3].T + matrix[:3, 3]


def _kitti_rows(boxes):
    for x, y, z, length, width, height, yaw in boxes.tolist():
        bottom = moved(CAMERA.camera_from_lidar, np.array([x, y, z - height / 2])).tolist()
        yield ["Car", 0, 0, 0, 500, 100, 700, 250, height, width, length, *bottom, -yaw - np.pi / 2]


def write_kitti(root, drives):
    frames = [(drive, frame) for drive, run in enumerate(drives) for frame in run]
    for number, (_, frame) in enumerate(frames):
        _put(root / f"training/velodyne/{number:06d}.bin", frame.points.tobytes())
        _put(root / f"training/label_2/{number:06d}.txt", _lines(_kitti_rows(frame.boxes)))
        _put(root / f"training/calib/{number:06d}.txt", CAMERA.text())
    _put(root / "drives.txt", _lines((f"{number:06d}", drive) for number, (drive, _) in enumerate(frames)))
    return root


def write_kitti_tracking(root, drives):
    for drive, run in enumerate(drives):
        rows = []
        for number, frame in enumerate(run):
            _put(root / f"training/velodyne/{drive:04d}/{number:06d}.bin", frame.points.tobytes())
            rows.append(
                [number, -1, "DontCare", -1, -1, -10, 1, 1, 9, 9, -1000, -1000, -1000, -10, -1, -1, -1]
            )
            rows += [[number, track, *row] for track, row in enumerate(_kitti_rows(frame.boxes))]
        _put(root / f"training/label_02/{drive:04d}.txt", _lines(rows))
        calibration = CAMERA.text().replace("R0_rect:", "R_rect").replace("Tr_velo_to_cam:", "Tr_velo_cam")
        _put(root / f"training/calib/{drive:04d}.txt", calibration)
    return root


def write_kitti_raw(root, drives):
    """The vehicle heads north at 10 m/s, with its IMU 1 m behind the LiDAR."""

    def calibration(**matrices):
        return "calib_time: 09-Jan-2012 13:57:47\n" + _lines(
            (f"{k}:", *np.ravel(v)) for k, v in matrices.items()
        )

    day, mount = root / "2011_09_26", CAMERA.camera_from_lidar
    cameras = {"S_rect_02": CAMERA.image_size, "R_rect_00": np.eye(3), "P_rect_02": CAMERA.projection}
    _put(day / "calib_cam_to_cam.txt", calibration(**cameras))
    _put(day / "calib_velo_to_cam.txt", calibration(R=mount[:3, :3], T=mount[:3, 3]))
    _put(day / "calib_imu_to_velo.txt", calibration(R=np.eye(3), T=[-1, 0, 0]))
    for drive, run in enumerate(drives):
        folder, items = day / f"2011_09_26_drive_{drive:04d}_sync", []
        for number, frame in enumerate(run):
            _put(folder / f"velodyne_points/data/{number:010d}.bin", frame.points.tobytes())
            _put(folder / f"image_02/data/{number:010d}.png", b"picture")
            fix = [49 + np.degrees(number / 6_378_137), 8, 100, 0, 0, np.pi / 2, *[0] * 24]
            _put(folder / f"oxts/data/{number:010d}.txt", _lines([fix]))
            items += [
                f'<item track="{track}"><objectType>Car</objectType><h>{h}</h><w>{w}</w><l>{length}</l>'
                f"<first_frame>{number}</first_frame><poses><item><tx>{x}</tx><ty>{y}</ty>"
                f"<tz>{z - h / 2}</tz><rz>{yaw}</rz><occlusion>1</occlusion></item></poses></item>\n"
                for track, (x, y, z, length, w, h, yaw) in enumerate(frame.boxes.tolist())
            ]
        stamps = _lines([f"2011-09-26 13:00:00.{number}00000000"] for number in range(len(run)))
        for sensor in ("velodyne_points", "image_02"):
            _put(folder / sensor / "timestamps.txt", stamps)
        _put(folder / "tracklet_labels.xml", f"<archive><tracklets>{''.join(items)}</tracklets></archive>")
    return root


def point_records(points):
    """With a ring and a time stamp, which float32 cannot hold."""
    records = np.zeros(
        len(points),
        [*((name, "<f4") for name in ("x", "y", "z", "intensity")), ("ring", "<u2"), ("t", "<f8")],
    )
    for column, name in enumerate(records.dtype.names[:4]):
        records[name] = points[:, column]
    records["ring"], records["t"] = np.arange(len(points)) % 64, 1.7e9 + np.arange(len(points)) / 1024
    return records


def cloud_file(points, form):
    """The bytes of a .bin, or of a .pcd or .ply that is binary unless `form` ends in "ascii"."""
    records, kind = point_records(points), "ascii" if form.endswith("ascii") else None
    if form == "bin":
        return points.tobytes()
    if form.startswith("pcd"):
        header = (
            "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z intensity ring t\nSIZE 4 4 4 4 2 8\nTYPE F F F F U F\n"
            f"COUNT 1 1 1 1 1 1\nWIDTH {len(points)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\n"
            f"POINTS {len(points)}\nDATA {kind or 'binary'}\n"
        )
    else:
        types = ["float"] * 4 + ["ushort", "double"]
        properties = _lines(("property", *pair) for pair in zip(types, records.dtype.names, strict=True))
        header = f"ply\nformat {kind or 'binary_little_endian'} 1.0\n"
        header += f"element vertex {len(points)}\n{properties}end_header\n"
    return header.encode() + (_lines(records.tolist()).encode() if kind else records.tobytes())


def write_custom(root, drives, form="npy"):
    frames = {
        f"d{drive}-{number}": frame for drive, run in enumerate(drives) for number, frame in enumerate(run)
    }
    for name, frame in frames.items():
        _put(root / f"labels/{name}.txt", _lines([*box, "Car"] for box in frame.boxes.tolist()))
        _put(root / f"tracks/{name}.txt", _lines([track] for track in range(len(frame.boxes))))
        _put(root / f"points/{name}.{form[:3]}", b"" if form == "npy" else cloud_file(frame.points, form))
        if form == "npy":
            np.save(root / f"points/{name}.npy", frame.points)
    _put(root / "drives.txt", _lines((name, name[:2]) for name in frames))
    _put(root / "ImageSets/val.txt", _lines([name] for name in frames))
    return root


def write_robot_log(root, drives, kind):
    root.mkdir(exist_ok=True)
    clouds = (cloud_message(point_records(frame.points)) for run in drives for frame in run)
    return write_log(root, kind, [("/points", 1 + number // 2, cloud) for number, cloud in enumerate(clouds)])


def _pose_record(matrix):
    rotation = Rotation.from_matrix(matrix[:3, :3]).as_quat()[[3, 0, 1, 2]]
    return {"translation": matrix[:3, 3].tolist(), "rotation": rotation.tolist()}


def chained(records):
    for before, record, after in zip([None, *records], records, [*records[1:], None], strict=False):
        record.update(prev=before["token"] if before else "", next=after["token"] if after else "")
    return records


class NuScenesTables:
    """A release that is filled scene by scene."""

    MOUNT = rigid((0, 0, -np.pi / 2), (0.9, 0, 1.8))

    def __init__(self, root, version="v1.0-mini"):
        self.root, self.version = root, version
        mount = {"camera_intrinsic": [], **_pose_record(self.MOUNT)}
        self.tables = {
            "category": [{"token": "car", "name": "vehicle.car"}],
            "attribute": [{"token": "parked", "name": "vehicle.parked"}],
            "visibility": [],
            "sensor": [{"token": "top", "channel": "LIDAR_TOP", "modality": "lidar"}],
            "calibrated_sensor": [{"token": "mount", "sensor_token": "top", **mount}],
            "log": [{"token": "log", "logfile": "log", "location": "boston-seaport"}],
            "map": [{"token": "map", "filename": "maps/map.png", "log_tokens": ["log"]}],
            **{
                name: []
                for name in ("scene", "sample", "sample_data", "ego_pose", "sample_annotation", "instance")
            },
        }
        _put(root / "maps/map.png", b"")

    def add_scene(self, name, scans):
        """`scans` are (seconds, world_from_lidar, points, and boxes or None for a sweep)."""
        samples, data, tracks = [], [], {}
        for number, (seconds, pose, points, boxes) in enumerate(scans):
            token, time = f"{name}-scan{number}", 1_533_000_000_000_000 + round(seconds * 1e6)
            sample, file = (
                f"{name}-sample{len(samples)}",
                f"{'sweeps' if boxes is None else 'samples'}/LIDAR_TOP/{token}.pcd.bin",
            )
            _put(
                self.root / file,
                np.column_stack([points, np.arange(len(points)) % 32]).astype("<f4").tobytes(),
            )
            self.tables["ego_pose"].append(
                {"token": token, "timestamp": time, **_pose_record(pose @ np.linalg.inv(self.MOUNT))}
            )
            data.append(
                {
                    "token": token,
                    "sample_token": sample,
                    "ego_pose_token": token,
                    "calibrated_sensor_token": "mount",
                }
                | {
                    "timestamp": time,
                    "fileformat": "pcd",
                    "is_key_frame": boxes is not None,
                    "filename": file,
                }
                | {"height": 0, "width": 0}
            )
            if boxes is not None:
                samples.append({"token": sample, "timestamp": time, "scene_token": name})
                for track, box in enumerate(boxes):
                    annotation = self._annotation(sample, f"{name}-car{track}", pose, box)
                    tracks.setdefault(annotation["instance_token"], []).append(annotation)
                    self.tables["sample_annotation"].append(annotation)
        for token, track in tracks.items():
            ends = {"first_annotation_token": track[0]["token"], "last_annotation_token": track[-1]["token"]}
            self.tables["instance"].append(
                {"token": token, "category_token": "car", "nbr_annotations": len(chained(track))} | ends
            )
        self.tables["sample"] += chained(samples)
        self.tables["sample_data"] += chained(data)
        ends = {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
        self.tables["scene"].append(
            {"token": name, "log_token": "log", "name": name, "description": "", "nbr_samples": len(samples)}
            | ends
        )

    @staticmethod
    def _annotation(sample, instance, pose, box):
        return {
            "token": f"{sample}-{instance}",
            "sample_token": sample,
            "instance_token": instance,
            "visibility_token": "",
            "attribute_tokens": ["parked"],
            "size": [box[4], box[3], box[5]],
            **_pose_record(pose @ rigid((0, 0, box[6]), box[:3])),
            "num_lidar_pts": 64,
            "num_radar_pts": 0,
        }

    def save(self):
        for name, records in self.tables.items():
            _put(self.root / self.version / f"{name}.json", json.dumps(records, indent=0))
        return self.root


def write_nuscenes(root, drives):
    tables = NuScenesTables(root)
    for name, run in zip(("scene-0103", "scene-0916"), drives, strict=False):
        scans = [
            (
                number / 2,
                rigid((0, 0, 2 + number / 9), (600 + number, 1600, 1.8)),
                frame.points * [1, 1, 1, 255],
                frame.boxes,
            )
            for number, frame in enumerate(run)
        ]
        tables.add_scene(name, scans)
    # Each cloud is a single sweep, as in the other formats.
    for record in tables.tables["sample_data"]:
        record["prev"] = ""
    tables.save()
    return root


def waymo_points(points):
    return np.column_stack([points, points[:, 3] / 2, -np.ones(len(points))]).astype(np.float32)


def write_waymo_processed(root, drives):
    names = [f"segment-{drive}_000_with_camera_labels" for drive in range(len(drives))]
    for drive, (name, run) in enumerate(zip(names, drives, strict=True)):
        folder, infos = root / "waymo_processed_data_v0_5_0" / name, []
        folder.mkdir(parents=True)
        for number, frame in enumerate(run):
            np.save(folder / f"{number:04d}.npy", waymo_points(frame.points))
            count = len(frame.boxes)
            annos = {
                "name": np.array(["Vehicle"] * count),
                "difficulty": np.zeros(count, int),
                "dimensions": frame.boxes[:, 3:6],
                "location": frame.boxes[:, :3],
                "heading_angles": frame.boxes[:, 6],
                "obj_ids": np.array([f"{drive}-{track}" for track in range(count)]),
                "num_points_in_gt": np.full(count, 64),
                "gt_boxes_lidar": np.column_stack([frame.boxes, np.full((count, 2), 0.5)]),
            }
            infos.append(
                {
                    "point_cloud": {"num_features": 5, "lidar_sequence": name, "sample_idx": number},
                    "frame_id": f"{name}_{number:03d}",
                    "metadata": {"context_name": f"{drive}_000", "timestamp_micros": 1000 + number},
                    "pose": np.eye(4, dtype=np.float32),
                    "annos": annos,
                    "num_points_of_each_lidar": [len(frame.points) - 10, 10, 0, 0, 0],
                }
            )
        _put(folder / f"{name}.pkl", pickle.dumps(infos))
    _put(root / "ImageSets/val.txt", _lines([f"{name}.tfrecord"] for name in names))
    return root


def _fixed(values, kind):
    return pa.array(values, pa.list_(kind, len(values[0])))


def write_waymo_segment(folder, name, lasers, frames, row_group_size=3):
    """`lasers` map numbers to (extrinsic, inclinations or None, span). A frame is (pose, boxes, pixel poses,
    {laser: [return 1, return 2]})."""

    def save(component, prefix, keys, columns):
        table = {"key.segment_context_name": [name] * len(next(iter(keys.values())))}
        table |= {f"key.{key}": values for key, values in keys.items()}
        (folder / component).mkdir(parents=True, exist_ok=True)
        table |= {f"[{prefix}Component].{key}": values for key, values in columns.items()}
        pq.write_table(pa.table(table), folder / component / f"{name}.parquet", row_group_size=row_group_size)

    def images(number, arrays):
        return {
            f"range_image_return{number}.values": pa.array(
                [array.ravel() for array in arrays], pa.list_(pa.float32())
            ),
            f"range_image_return{number}.shape": _fixed([array.shape for array in arrays], pa.int32()),
        }

    times = [1000 + number for number in range(len(frames))]
    poses, boxes, pixel_poses, returns = zip(*frames, strict=True)
    mounts, beams, spans = zip(*lasers.values(), strict=True)
    save(
        "vehicle_pose",
        "VehiclePose",
        {"frame_timestamp_micros": times},
        {"world_from_vehicle.transform": _fixed([pose.ravel() for pose in poses], pa.float64())},
    )
    calibration = {"extrinsic.transform": _fixed([mount.ravel() for mount in mounts], pa.float64())}
    calibration |= {
        "beam_inclination.min": [span[0] for span in spans],
        "beam_inclination.max": [span[1] for span in spans],
    }
    calibration["beam_inclination.values"] = pa.array(beams, pa.list_(pa.float64()))
    save("lidar_calibration", "LiDARCalibration", {"laser_name": pa.array(lasers, pa.int8())}, calibration)
    save(
        "lidar_pose",
        "LiDARPose",
        {"frame_timestamp_micros": times, "laser_name": [1] * len(times)},
        images(1, pixel_poses),
    )
    keys = {
        "frame_timestamp_micros": np.repeat(times, len(lasers)),
        "laser_name": pa.array([*lasers] * len(times), pa.int8()),
    }
    first, second = zip(*(frame[laser] for frame in returns for laser in lasers), strict=True)
    save("lidar", "LiDAR", keys, images(1, first) | images(2, second))

    rows, tracks = (
        np.concatenate(boxes),
        [f"{name}-{track}" for frame in boxes for track in range(len(frame))],
    )
    names = [*(f"box.{part}.{axis}" for part in ("center", "size") for axis in "xyz"), "box.heading"]
    columns = dict(zip(names, rows.T, strict=True))
    columns |= {"type": np.ones(len(rows), np.int8), "num_lidar_points_in_box": np.full(len(rows), 64)}
    columns |= {
        f"{part}.{axis}": np.full(len(rows), 0.5) for part in ("speed", "acceleration") for axis in "xyz"
    }
    columns |= {
        f"difficulty_level.{task}": pa.nulls(len(rows), pa.int8()) for task in ("detection", "tracking")
    }
    save(
        "lidar_box",
        "LiDARBox",
        {"frame_timestamp_micros": np.repeat(times, list(map(len, boxes))), "laser_object_id": tracks},
        columns,
    )


def write_waymo_parquet(root, drives):
    """Any cloud as a range image of one level beam at 1 m: each pixel's pose carries its point into place."""
    for drive, run in enumerate(drives):
        frames = []
        for frame in run:
            azimuths = np.linspace(np.pi, -np.pi, 2 * len(frame.points) + 1)[1::2]
            shifts = frame.points[:, :3] - np.column_stack([np.cos(azimuths), np.sin(azimuths), 0 * azimuths])
            image = np.column_stack([np.ones(len(shifts)), waymo_points(frame.points)[:, 3:]])[None]
            frames.append(
                (np.eye(4), frame.boxes, np.hstack([0 * shifts, shifts])[None], {1: [image, 0 * image]})
            )
        write_waymo_segment(root / "validation", f"{drive}_000", {1: (np.eye(4), [0.0], (0.0, 0.0))}, frames)
    return root


def message(*fields):
    """A protocol buffer of (number, value) pairs."""

    def varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    encodings = {
        int: lambda value: (0, varint(value)),
        float: lambda value: (1, struct.pack("<d", value)),
        bytes: lambda value: (2, varint(len(value)) + value),
        np.float32: lambda value: (5, value.tobytes()),
    }
    parts = ((number, *encodings[type(value)](value)) for number, value in fields)
    return b"".join(varint(number << 3 | kind) + content for number, kind, content in parts)


def _with(writer, variant):
    return lambda root, drives: writer(root, drives, variant)


LABELLED_WRITERS = {
    "kitti": write_kitti,
    "kitti-tracking": write_kitti_tracking,
    "kitti-raw": write_kitti_raw,
    "nuscenes": write_nuscenes,
    "waymo-processed": write_waymo_processed,
    "waymo-parquet": write_waymo_parquet,
    **{form: _with(write_custom, form) for form in ("npy", "bin", "pcd", "pcd-ascii", "ply", "ply-ascii")},
}
WRITERS = LABELLED_WRITERS | {kind: _with(write_robot_log, kind) for kind in ("ros1", "sqlite3", "mcap")}
