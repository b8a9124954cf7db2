"""What every format must do alike."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.geometry import points_in_boxes
from askance.lidar.hardening import harden
from tests.support.formats import LABELLED_WRITERS, WRITERS, Frame, toy_drives
from tests.support.toy_detector import ToyDetector, car_points


@pytest.fixture(params=LABELLED_WRITERS)
def write(request, tmp_path):
    return lambda drives: lidar.open_dataset(LABELLED_WRITERS[request.param](tmp_path / "data", drives))


def assert_same_scene(read, expected):
    assert read.fields == expected.fields
    np.testing.assert_allclose(read.points, expected.points, atol=1e-5)
    np.testing.assert_allclose(read.objects.boxes, expected.objects.boxes, atol=1e-5)
    assert read.objects.labels.tolist() == expected.objects.labels.tolist()
    assert (read.drive_id is None, read.intensity_max) == (expected.drive_id is None, expected.intensity_max)


def one_training_step(dataset, out):
    pytest.importorskip("torch")
    from askance.lidar.networks import stock_settings
    from askance.lidar.training import train

    small = stock_settings("compact").changed(
        bounds_m=(0, -12.8, -3, 51.2, 12.8, 1), map_widths=(4, 4, 4), point_width=4, points_per_box=8
    )
    return train(dataset, out, arch=small, steps=1, batch_size=2, loaders=0, device="cpu").losses


def test_open_scale_write_reopen_train_and_audit(write, tmp_path):
    drives = toy_drives()
    dataset = pickle.loads(pickle.dumps(write(drives)))
    for frame_id, frame in zip(dataset.frame_ids, [*drives[0], *drives[1]], strict=True):
        scene = dataset.scene(frame_id)
        np.testing.assert_allclose(scene.points[:, :3], frame.points[:, :3], atol=1e-5)
        np.testing.assert_allclose(
            scene.points[:, 3] / (scene.intensity_max or 1), frame.points[:, 3], atol=1e-6
        )
        np.testing.assert_allclose(scene.objects.boxes, frame.boxes, atol=1e-6)
    drive_ids = [dataset.drive_id(frame_id) for frame_id in dataset.frame_ids]
    assert drive_ids[0] == drive_ids[1] != drive_ids[2] == drive_ids[3]

    manifest = harden(dataset, tmp_path / "hardened", 0.3, copies=3)
    hardened = lidar.open_dataset(tmp_path / "hardened")
    assert sorted(hardened.frame_ids) == sorted(entry.frame_id for entry in manifest.frames)
    assert len(set(hardened.frame_ids)) == 12
    for entry in manifest.frames:
        expected = lidar.scale_scene(dataset.scene(entry.source_frame_id), entry.scales)
        assert_same_scene(hardened.scene(entry.frame_id), expected)

    [loss] = one_training_step(hardened, tmp_path / "trained.safetensors")
    assert 0 < loss < np.inf

    rows = lidar.audit(dataset, ToyDetector(), ["blind:0.3"]).rows
    assert [(row.attack, row.objects, row.recall) for row in rows] == [
        ("clean", 12, 100),
        ("blind:0.3", 12, 0),
    ]
    assert rows[0].ap > 0


def test_prediction_files_give_the_figures_of_a_live_run(write, tmp_path):
    dataset, detector = write(toy_drives()), ToyDetector(0.5)
    lidar.attack(dataset, "blind:0.3", tmp_path / "attacked")
    attacked = lidar.open_dataset(tmp_path / "attacked")
    found = {frame_id: detector.detect(attacked.scene(frame_id).points) for frame_id in attacked.frame_ids}
    (folder := tmp_path / "found").mkdir()
    attacked.write_predictions(folder, found.items())
    for frame_id, read in attacked.read_predictions(folder).items():
        np.testing.assert_allclose(read.boxes, found[frame_id].boxes, atol=1e-5)
        np.testing.assert_allclose(read.scores, found[frame_id].scores)

    scaled = {frame_id: attacked.objects(frame_id) for frame_id in dataset.frame_ids}
    in_memory, from_files = (
        dataset.evaluate(found, scaled=scaled),
        lidar.evaluate(attacked, folder, intervals=True),
    )
    assert in_memory.headlines == pytest.approx(from_files.headlines)
    for name, (low, high) in ((name, ends) for name, ends in from_files.headline_intervals.items() if ends):
        assert 0 <= low <= from_files.headlines[name] <= high <= 100
    assert any(from_files.headline_intervals.values())


def test_a_box_at_30_degrees_holds_the_same_points_when_written_and_read(write, tmp_path):
    box = np.array([20, 3, -0.95, 4, 2, 1.5, np.pi / 6])
    around = car_points(box * [1, 1, 1, 1.1, 1.1, 1.1, 1], 0)[[0, 3, 12, 15, 48, 51, 60, 63]]
    dataset = write([[Frame(np.concatenate([car_points(box), around]), box[None])]])
    lidar.attack(dataset, "blind:-0.2", tmp_path / "small")
    lidar.attack(lidar.open_dataset(tmp_path / "small"), "blind:0.25", tmp_path / "back")
    for read in (dataset, lidar.open_dataset(tmp_path / "back")):
        scene = read.scene(read.frame_ids[0])
        np.testing.assert_allclose(scene.objects.boxes, [box], atol=1e-5)
        assert points_in_boxes(scene.points, scene.objects.boxes)[0].tolist() == [True] * 64 + [False] * 8


def test_empty_frames_and_invalid_points(write, tmp_path):
    [[full, bare, broken]] = toy_drives(1, 3)
    bare.boxes = np.empty((0, 7))
    broken.points[[3, 70], 0] = np.nan
    dataset = write([[full, bare, broken]])
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    assert [(len(scene.objects), scene.invalid_points) for scene in scenes] == [(3, 0), (0, 0), (3, 2)]
    lidar.attack(dataset, "blind:0.2", tmp_path / "out")
    written = lidar.open_dataset(tmp_path / "out")
    for frame_id, scene in zip(written.frame_ids, scenes, strict=True):
        assert_same_scene(written.scene(frame_id), lidar.scale_scene(scene, 1.2))


@pytest.mark.parametrize("name", sorted(set(LABELLED_WRITERS) - {"kitti"}))
def test_tracks_follow_objects_within_a_drive_only(name, tmp_path):
    dataset = lidar.open_dataset(WRITERS[name](tmp_path, toy_drives()))
    tracks = [dataset.objects(frame_id).track_ids.tolist() for frame_id in dataset.frame_ids]
    assert tracks[0] == tracks[1]
    assert len({*tracks[1], *tracks[2]}) == 6


@pytest.mark.parametrize(
    "name", ["kitti-tracking", "nuscenes", "waymo-processed", "waymo-parquet", "npy", "mcap"]
)
def test_narrowing_and_unknown_splits(name, tmp_path):
    root = WRITERS[name](tmp_path / "data", toy_drives(frames=3))
    whole, some = lidar.open_dataset(root), lidar.open_dataset(root, every=2, limit=2)
    assert some.frame_ids == whole.frame_ids[:3:2]
    np.testing.assert_array_equal(
        some.scene(some.frame_ids[1]).points[:64], whole.scene(whole.frame_ids[2]).points[:64]
    )
    with pytest.raises(InputError, match="no split 'night'"):
        lidar.open_dataset(root, "night")


@pytest.mark.parametrize("kind", ["ros1", "sqlite3", "mcap"])
def test_a_log_is_audited_against_its_own_detections_and_written_as_a_custom_root(kind, tmp_path):
    [run] = toy_drives(1, 4)
    dataset = lidar.open_dataset(WRITERS[kind](tmp_path / "data", [run]))
    assert not dataset.labelled
    for number in (3, 0, 1, 1, 2):
        np.testing.assert_array_equal(dataset.scene(f"{number:06d}").points[:, :4], run[number].points)
    dataset = pickle.loads(pickle.dumps(dataset))
    rows = lidar.audit(dataset, ToyDetector(), ["blind:0.3"]).rows
    assert [(row.objects, row.recall) for row in rows] == [(12, 100), (12, 0)]

    objects = lidar.Objects.checked(run[0].boxes, ["Car"] * 3)
    scaled = lidar.scale_scene(replace(dataset.scene("000000"), objects=objects), 1.2)
    (out := tmp_path / "out").mkdir()
    dataset.finish_writing(out, [dataset.write_scene(out, scaled, copy) for copy in (0, 1)])
    written = lidar.open_dataset(out)
    assert_same_scene(written.scene(dataset.copy_id("000000", 1)), scaled)
    assert one_training_step(written, tmp_path / "trained.safetensors")[0] > 0


@pytest.mark.parametrize("name", ["nuscenes", "waymo-processed", "npy"])
def test_copies_of_copies_never_overwrite_each_other(name, tmp_path):
    harden(lidar.open_dataset(WRITERS[name](tmp_path / "data", toy_drives(1))), tmp_path / "once", copies=2)
    with pytest.raises(InputError, match="already holds copies"):
        harden(lidar.open_dataset(tmp_path / "once"), tmp_path / "twice", copies=2)


def test_rescanned_scenes_are_written_as_they_are(write, tmp_path):
    """Their points come in another order, and take fields from several stored points."""
    dataset = write(toy_drives(1, 1))
    lidar.attack(dataset, "blind:0.2", tmp_path / "out", scaling="rescan")
    [frame_id] = dataset.frame_ids
    scenes = (
        lidar.open_dataset(tmp_path / "out").scene(frame_id),
        lidar.scale_scene(dataset.scene(frame_id), 1.2, "rescan"),
    )
    np.testing.assert_allclose(*(np.sort(scene.points, axis=0) for scene in scenes), atol=1e-5)
