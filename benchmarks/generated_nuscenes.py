"""nuScenes tables of any size, with trainval's proportions, and predictions for their val scenes."""

import json
import math
from contextlib import ExitStack

import numpy as np

from askance.lidar.datasets.nuscenes.releases import VAL_SCENES

VERSION, TRAINVAL_SCENES = "v1.0-trainval", 850
SAMPLES, OBJECTS, PREDICTIONS = 40, 36, 200
# Each sensor's records for one sample: 77 in all, as in trainval.
SENSORS = {
    "LIDAR_TOP": 10,
    **{f"CAM_{number}": 6 for number in range(6)},
    **{f"RADAR_{number}": 6 + (number == 0) for number in range(5)},
}
CATEGORIES = {
    "vehicle.car": "car",
    "human.pedestrian.adult": "pedestrian",
    "movable_object.barrier": "barrier",
    "movable_object.trafficcone": "traffic_cone",
    "vehicle.truck": "truck",
    "vehicle.trailer": "trailer",
    "vehicle.bus.rigid": "bus",
    "vehicle.construction": "construction_vehicle",
    "vehicle.motorcycle": "motorcycle",
    "vehicle.bicycle": "bicycle",
}
SHARES = np.array([43, 19, 13, 8, 8, 2, 2, 2, 2, 1]) / 100
STREAMED = ("scene", "sample", "sample_data", "ego_pose", "sample_annotation", "instance")


def token(*numbers):
    return "".join(f"{number:08x}" for number in numbers).rjust(32, "f")


def links(numbers, count):
    *stem, index = numbers
    before, after = (token(*stem, other) if 0 <= other < count else "" for other in (index - 1, index + 1))
    return {"token": token(*numbers), "prev": before, "next": after}


def turn(yaw):
    return [math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2)]


def sensor_records(scene, start_us):
    data, poses = [], []
    for sensor, (channel, rate) in enumerate(SENSORS.items()):
        for index in range(SAMPLES * rate):
            time, own = start_us + index * 500_000 // rate, links((scene, sensor, index), SAMPLES * rate)
            file = f"sweeps/{channel}/n008-2018-08-01-15-16-36-0400__{channel}__{time}.pcd.bin"
            data.append(
                own
                | {
                    "sample_token": token(scene, index // rate),
                    "ego_pose_token": own["token"],
                    "timestamp": time,
                }
                | {"calibrated_sensor_token": token(scene, sensor), "fileformat": "pcd", "filename": file}
                | {"is_key_frame": index % rate == 0, "height": 0, "width": 0}
            )
            rotation = [-0.968669701688471, -0.004043399262151301, -0.007666594265959211, 0.24820129589817977]
            position = [600.1202137947669 + index / rate, 1647.490776275174, 0.0]
            poses.append(
                {"token": own["token"], "timestamp": time, "rotation": rotation, "translation": position}
            )
    return data, poses


def scene_tables(scene, name, rng):
    """One scene's records, and each of its samples' predictions."""
    start_us = 1_533_000_000_000_000 + scene * 60_000_000
    kinds, yaws = rng.choice(10, OBJECTS, p=SHARES), rng.uniform(-3, 3, OBJECTS)
    starts, speeds = (
        rng.uniform([580, 1610, 0], [660, 1690, 1], (OBJECTS, 3)),
        rng.normal(0, 0.2, (OBJECTS, 3)),
    )
    ends = {"first_sample_token": token(scene, 0), "last_sample_token": token(scene, SAMPLES - 1)}
    tables = {
        "scene": [{"token": token(scene), "log_token": "log", "name": name, "description": ""} | ends],
        "sample": [
            links((scene, index), SAMPLES)
            | {"timestamp": start_us + index * 500_000, "scene_token": token(scene)}
            for index in range(SAMPLES)
        ],
        "instance": [
            {"token": token(scene, track), "category_token": token(kind)} for track, kind in enumerate(kinds)
        ],
        "sample_annotation": [
            links((scene, track, index), SAMPLES)
            | {
                "sample_token": token(scene, index),
                "instance_token": token(scene, track),
                "visibility_token": "4",
            }
            | {
                "attribute_tokens": [token(0)],
                "translation": (starts[track] + index * speeds[track]).round(3).tolist(),
            }
            | {
                "size": [1.921, 4.602, 1.733],
                "rotation": turn(yaws[track]),
                "num_lidar_pts": index,
                "num_radar_pts": 0,
            }
            for track in range(OBJECTS)
            for index in range(SAMPLES)
        ],
    }
    tables["sample_data"], tables["ego_pose"] = sensor_records(scene, start_us)
    results, names = {}, list(CATEGORIES.values())
    for index in range(SAMPLES if name in VAL_SCENES else 0):
        tracks, scores = rng.integers(OBJECTS, size=PREDICTIONS), rng.random(PREDICTIONS) ** 3
        centres = (starts + index * speeds)[tracks] + rng.normal(size=(PREDICTIONS, 3)) * (
            0.2 + 9 * (1 - scores[:, None]) ** 4
        )
        results[token(scene, index)] = [
            {
                "sample_token": token(scene, index),
                "translation": centre,
                "size": size,
                "rotation": turn(yaws[track] + score),
            }
            | {"velocity": centre[2:] * 2, "detection_name": names[kinds[track]], "detection_score": score}
            | {"attribute_name": "vehicle.parked"}
            for track, centre, size, score in zip(
                tracks,
                centres.tolist(),
                rng.uniform(1, 5, centres.shape).tolist(),
                scores.tolist(),
                strict=True,
            )
        ]
    return tables, results


def write_release(root, scene_count):
    val = sorted(VAL_SCENES)[: round(scene_count * len(VAL_SCENES) / TRAINVAL_SCENES)]
    names = val + [f"scene-{2000 + number}" for number in range(scene_count - len(val))]
    (folder := root / VERSION).mkdir(parents=True)
    (root / "map.png").touch()
    mount = {"translation": [0.9, 0, 1.8], "rotation": turn(-1.57), "camera_intrinsic": []}
    for name, records in {
        "category": [{"token": token(number), "name": name} for number, name in enumerate(CATEGORIES)],
        "attribute": [{"token": token(0), "name": "vehicle.parked"}],
        "sensor": [
            {"token": token(number), "channel": name, "modality": ""} for number, name in enumerate(SENSORS)
        ],
        "calibrated_sensor": [
            {"token": token(scene, sensor), "sensor_token": token(sensor)} | mount
            for scene in range(scene_count)
            for sensor in range(len(SENSORS))
        ],
        "visibility": [],
        "log": [{"token": "log"}],
        "map": [{"token": "map", "filename": "map.png", "log_tokens": ["log"]}],
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(records))
    rng, results = np.random.default_rng(0), {}
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.json").open("w")) for name in STREAMED}
        for scene, name in enumerate(names):
            tables, predicted = scene_tables(scene, name, rng)
            results |= predicted
            for table, records in tables.items():
                text = json.dumps(records, separators=(",\n", ": "))[1:-1]
                files[table].write(("," if scene else "[") + text + ("]" if scene == scene_count - 1 else ""))
    (root / "predictions.json").write_text(json.dumps({"meta": {}, "results": results}))
