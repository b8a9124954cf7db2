import os
import pickle
import pickletools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from askance import lidar
from askance.errors import InputError
from tests.support.formats import (
    message,
    moved,
    rigid,
    toy_drives,
    write_waymo_parquet,
    write_waymo_processed,
    write_waymo_segment,
)

TOP = (
    rigid((0.004, -0.01, 2.58), (1.43, 0, 2.184)),
    np.sort(np.random.default_rng(0).uniform(-0.31, 0.04, 16)),
    (-0.31, 0.04),
)
SIDE = (rigid((0.02, 0.01, -1.57), (3.2, -1, 0.98)), None, (-np.pi / 2, np.pi / 6))
WIDTH = 90


def scan(rng, laser, sensor_poses):
    """A range image of random returns, and its points in the world."""
    mount, beams, (low, high) = laser
    height = len(sensor_poses)
    inclinations = np.linspace(low, high, 2 * height + 1)[1::2] if beams is None else beams
    azimuths = (
        np.linspace(np.pi, -np.pi, 2 * WIDTH + 1)[1::2]
        - Rotation.from_matrix(mount[:3, :3]).as_euler("xyz")[2]
    )
    angles = np.stack(np.broadcast_arrays(azimuths, -inclinations[::-1, None]), axis=-1).reshape(-1, 2)
    ranges = np.where(rng.random(len(angles)) < 0.3, -1, rng.uniform(2, 75, len(angles)))
    rays = Rotation.from_euler("ZY", angles).apply([1, 0, 0]) * ranges[:, None]
    world = np.einsum(
        "nij,nj->ni", sensor_poses.reshape(-1, 4, 4), np.column_stack([rays, np.ones(len(rays))])
    )
    image = np.column_stack([ranges, rng.random((len(ranges), 2)), rng.choice([-1, 1], len(ranges))]).astype(
        np.float32
    )
    return image.reshape(height, WIDTH, 4), np.column_stack([world[:, :3], image[:, 1:]])[ranges > 0]


def simulated_frame(rng):
    """The vehicle is 2 km out, and moves 2 m and turns 3 degrees during the scan."""
    state = np.array([0.02, -0.03, rng.uniform(-3, 3), 1800, -900, 40])
    pixel_states = state + np.linspace(-0.5, 0.5, WIDTH)[:, None] * [0.01, 0.01, 0.05, 2, 0.5, 0.02]
    pose, during = rigid(state[:3], state[3:]), np.array([rigid(row[:3], row[3:]) for row in pixel_states])
    top = [scan(rng, TOP, np.tile(during @ TOP[0], (16, 1, 1, 1))) for _ in range(2)]
    side = [scan(rng, SIDE, np.tile(pose @ SIDE[0], (6, WIDTH, 1, 1))) for _ in range(2)]
    points = np.concatenate([world for _, world in (*top, *side)])
    points[:, :3] = moved(np.linalg.inv(pose), points[:, :3])
    images = {4: [image for image, _ in side], 1: [image for image, _ in top]}
    return (pose, np.array([[9, 2, 0, 14, 12, 8, 0.5]]), np.tile(pixel_states, (16, 1, 1)), images), points


def test_simulated_range_images_come_back_within_a_millimetre_in_any_order(tmp_path):
    rng = np.random.default_rng(1)
    frames, clouds = zip(*(simulated_frame(rng) for _ in range(4)), strict=True)
    write_waymo_segment(tmp_path / "training", "17_000", {4: SIDE, 1: TOP}, frames)
    dataset = lidar.open_dataset(tmp_path)
    for index in (2, 0, 1, 3, 3, 1):
        scene = dataset.scene(f"segment-17_000_with_camera_labels_{index:03d}")
        np.testing.assert_allclose(scene.points, clouds[index], rtol=0, atol=2e-4)
    np.testing.assert_allclose(scene.origin, [1.43, 0, 2.184])
    assert scene.drive_id == "17_000"


@pytest.mark.parametrize("writer", [write_waymo_parquet, write_waymo_processed])
def test_the_output_is_found_the_way_that_openpcdet_looks_for_it(tmp_path, writer):
    source = lidar.open_dataset(writer(tmp_path / "data", toy_drives(frames=3)), every=2)
    lidar.attack(source, "blind:0.2", out := tmp_path / "out")
    data, infos = out / "waymo_processed_data_v0_5_0", []
    for line in (out / "ImageSets/val.txt").read_text().split():
        sequence = line.removesuffix(".tfrecord")
        infos += pickle.loads(content := (data / sequence / f"{sequence}.pkl").read_bytes())
    assert [info["frame_id"] for info in infos] == list(source.frame_ids)
    assert len(pickle.loads((out / f"{data.name}_infos_val.pkl").read_bytes())) == 3
    for info in infos:
        cloud = info["point_cloud"]
        points = np.load(data / cloud["lidar_sequence"] / f"{cloud['sample_idx']:04d}.npy")
        assert points.shape == (sum(info["num_points_of_each_lidar"]), 6)
        annos, sizes = info["annos"], source.objects(info["frame_id"]).boxes[:, 3:6] * 1.2
        np.testing.assert_allclose(annos["dimensions"], sizes)
        parts = [annos["location"], sizes, annos["heading_angles"], np.full((3, 2), 0.5)]
        np.testing.assert_allclose(annos["gt_boxes_lidar"], np.column_stack(parts))
    named = {argument for code, argument, _ in pickletools.genops(content) if code.name == "GLOBAL"}
    assert named == {"numpy.core.multiarray _reconstruct", "numpy ndarray", "numpy dtype"}


def test_waymos_own_predictions_and_openpcdets_are_read(tmp_path):
    drives, objects, results = toy_drives(), [], []
    dataset = lidar.open_dataset(write_waymo_processed(tmp_path / "data", drives))
    for index, frame_id in enumerate(dataset.frame_ids):
        boxes = drives[index // 2][index % 2].boxes
        results.append(
            {
                "frame_id": frame_id,
                "boxes_lidar": boxes,
                "score": np.full(3, 0.5),
                "name": np.array(["Vehicle"] * 3),
            }
        )
        for x, y, z, length, width, height, yaw in boxes.tolist():
            label = message((1, message(*enumerate([x, y, z, width, length, height, yaw], 1))), (3, 1))
            key = (4, f"{index // 2}_000".encode()), (5, 1000 + index % 2)
            objects.append((1, message((1, label), (2, np.float32(0.5)), *key)))
    (tmp_path / "found.bin").write_bytes(message(*objects))
    (tmp_path / "result.pkl").write_bytes(pickle.dumps(results))
    for name in ("found.bin", "result.pkl"):
        figures = dataset.evaluate_files(tmp_path / name).figures
        assert figures["aph"]["Vehicle"] == pytest.approx({"L1": 100, "L2": 100})
        assert figures["ap"]["Cyclist"] == {"L1": None, "L2": None}
    (tmp_path / "found.bin").write_bytes(message(*objects)[:-3])
    with pytest.raises(InputError, match="truncated"):
        dataset.evaluate_files(tmp_path / "found.bin")


def test_scores_beyond_0_to_1_keep_their_order(tmp_path):
    dataset = lidar.open_dataset(write_waymo_processed(tmp_path, toy_drives(1, 1)))
    [frame_id] = dataset.frame_ids
    boxes = np.vstack([dataset.objects(frame_id).boxes, np.ones(7)])
    evaluation = dataset.evaluate({frame_id: lidar.Detections.checked(boxes, [9, 7, -2, -3], ["car"] * 4)})
    assert evaluation.headlines["Vehicle"] == pytest.approx(100)
    assert "rank" in evaluation.notes[0]


def test_partial_downloads(tmp_path):
    root = write_waymo_parquet(tmp_path / "v2", toy_drives())
    (root / "validation/lidar/1_000.parquet").unlink()
    assert (len(lidar.open_dataset(root)), len(lidar.open_dataset(root, labels_only=True))) == (2, 4)
    (root / "validation/lidar_pose/0_000.parquet").unlink()
    dataset = lidar.open_dataset(root / "validation")
    assert "1 of 2 segments" in dataset.notes[0]
    with pytest.raises(InputError, match="download the lidar_pose component"):
        dataset.scene(dataset.frame_ids[0])

    root = write_waymo_processed(tmp_path / "processed", toy_drives())
    (root / "ImageSets/val.txt").write_text(
        "segment-1_000.tfrecord\r\n../segment-0_000_with_camera_labels\r\n"
    )
    dataset = lidar.open_dataset(root)
    assert {dataset.drive_id(frame_id) for frame_id in dataset.frame_ids} == {"1_000"}
    assert "1 of the split's 2 sequences" in dataset.notes[0]


def test_infos_that_name_a_function_are_refused(tmp_path):
    root = write_waymo_processed(tmp_path, toy_drives(1, 1))
    next(root.glob("*/*/*.pkl")).write_bytes(pickle.dumps([len]))
    with pytest.raises(InputError, match=r"builtins\.len"):
        lidar.open_dataset(root)


def test_opening_does_not_list_the_object_database(tmp_path, monkeypatch):
    root, listed, scandir = write_waymo_processed(tmp_path, toy_drives()), [], os.scandir
    (root / "waymo_processed_data_v0_5_0_gt_database_train_sampled_1").mkdir()
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(str(folder)) or scandir(folder))
    assert len(lidar.open_dataset(root)) == 4
    assert listed
    assert not [folder for folder in listed if "gt_database" in folder]


@pytest.mark.parametrize("writer", [write_waymo_parquet, write_waymo_processed])
def test_scenes_carry_their_time(tmp_path, writer):
    dataset = lidar.open_dataset(writer(tmp_path, toy_drives(1, 2)))
    assert [dataset.scene(frame_id).time_s for frame_id in dataset.frame_ids] == [0.001, 0.001001]


def test_labels_that_the_benchmark_leaves_out_are_counted(tmp_path):
    root = write_waymo_processed(tmp_path, toy_drives(1, 1))
    [info] = pickle.loads((path := next(root.glob("*/*/*.pkl"))).read_bytes())
    info["annos"]["name"][0], info["annos"]["num_points_in_gt"][:2] = "unknown", 0
    path.write_bytes(pickle.dumps([info]))
    dataset = lidar.open_dataset(root)
    [note] = dataset.evaluate({dataset.frame_ids[0]: lidar.Detections.empty()}).notes
    assert note == "Of 3 labels, the benchmark leaves out 1 of other classes, and 1 that hold no point."
