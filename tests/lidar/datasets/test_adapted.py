"""Data from another vehicle: a transform and a class map, in every format."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.geometry.rigid import pose_matrix, pose_numbers
from askance.lidar.datasets import Adaptation
from askance.lidar.datasets.drives import spread_over
from tests.lidar.datasets.test_contract import assert_same_scene, found_in, in_order, perturbed, rewritten
from tests.support.formats import WRITERS, Frame, NuScenesTables, moved, rigid, toy_drives
from tests.support.toy_detector import ToyDetector

FAMILIES = ["kitti", "kitti-tracking", "kitti-raw", "nuscenes", "waymo-processed", "npy"]
POSE = (1.5, -0.5, 0.3, 2, -3, 100)
MATRIX = rigid(np.radians(POSE[3:]), POSE[:3])
TO_AUTO = {"car": "Auto", "Vehicle": "Auto"}


def both(name, folder, drives=None):
    """The same files as they are stored, and for a model."""
    root = WRITERS[name](folder / "data", drives or toy_drives(1, 2))
    stored = lidar.open_dataset(root)
    return stored, pickle.loads(pickle.dumps(lidar.open_dataset(root, transform=POSE, class_map=TO_AUTO)))


def renamed_labels(root, old, new):
    for path in root.glob("**/label*/*.txt"):
        path.write_text(path.read_text().replace(old, new))
    return root


def test_six_numbers_are_scipys_fixed_axes_and_come_back():
    rng = np.random.default_rng(0)
    for numbers in [*rng.uniform(-180, 180, (30, 6)), (0, 0, 0, 20, 90, 50), (0, 0, 0, -90, 0, -90)]:
        matrix = pose_matrix(numbers)
        np.testing.assert_allclose(matrix, rigid(np.radians(numbers[3:]), numbers[:3]), atol=1e-12)
        np.testing.assert_allclose(pose_matrix(pose_numbers(matrix)), matrix, atol=1e-8)


@pytest.mark.parametrize("name", FAMILIES)
def test_scenes_are_in_the_models_frame_and_names(name, tmp_path):
    stored, adapted = both(name, tmp_path)
    before, after = (dataset.scene(stored.frame_ids[1]) for dataset in (stored, adapted))
    np.testing.assert_allclose(after.points[:, :3], moved(MATRIX, before.points[:, :3]), atol=1e-5)
    np.testing.assert_array_equal(after.points[:, 3:], before.points[:, 3:])
    np.testing.assert_allclose(after.objects.boxes[:, :3], moved(MATRIX, before.objects.boxes[:, :3]))
    turns = np.degrees(after.objects.boxes[:, 6] - before.objects.boxes[:, 6]) % 360
    np.testing.assert_allclose(turns, 100, atol=0.2)
    np.testing.assert_allclose(after.origin, moved(MATRIX, before.origin))
    assert after.objects.labels.tolist() == ["Auto"] * 3
    if before.view is not None:
        probes = np.random.default_rng(0).uniform(-30, 30, (500, 3))
        assert (after.view.holds_points(moved(MATRIX, probes)) == before.view.holds_points(probes)).all()
    if (pose := stored.pose(after.frame_id)) is not None:
        np.testing.assert_allclose(adapted.pose(after.frame_id) @ MATRIX, pose, atol=1e-9)
    for ours, theirs in zip(adapted.images(after.frame_id), stored.images(after.frame_id), strict=True):
        np.testing.assert_allclose(ours.projection @ MATRIX, theirs.projection, atol=1e-9)


@pytest.mark.parametrize("name", [*FAMILIES, "pcd", "mcap"])
def test_copies_stay_in_the_sources_frame_and_names_and_untouched_points_are_exact(name, tmp_path):
    [[frame]] = drives = toy_drives(1, 1)
    frame.points[3, 0], frame.points[70, :3] = np.nan, 0
    stored, adapted = both(name, tmp_path, drives)
    before, clean = (dataset.scene(stored.frame_ids[0]) for dataset in (stored, adapted))
    assert len(clean.points) == len(frame.points) - 2
    scene = perturbed(clean, 0)
    written = rewritten(adapted, [scene], tmp_path / "out")
    plain = written.scene(scene.frame_id)
    assert plain.objects.labels.tolist() == before.objects.labels.tolist()
    untouched = {*map(bytes, scene.points)} & {*map(bytes, clean.points)}
    assert len({*map(bytes, plain.points)} & {*map(bytes, before.points)}) == len(untouched) > 20
    assert_same_scene(in_order(adapted.open_copy(tmp_path / "out").scene(scene.frame_id)), in_order(scene))


@pytest.mark.parametrize("name", FAMILIES)
def test_predictions_are_stored_and_scored_as_the_sources(name, tmp_path):
    stored, adapted = both(name, tmp_path, toy_drives())
    expected = next(iter(lidar.evaluate(stored, found_in(stored)).headlines.values()))
    found = found_in(adapted, "Auto")
    (folder := tmp_path / "found").mkdir()
    adapted.write_predictions(folder, found.items())
    for dataset in (stored, adapted):
        for frame_id, read in dataset.read_predictions(folder).items():
            np.testing.assert_allclose(read.boxes, dataset.objects(frame_id).boxes, atol=1e-5)
            assert read.labels.tolist() == dataset.objects(frame_id).labels.tolist()
    for predictions in (found, folder):
        assert lidar.evaluate(adapted, predictions).headlines["Auto"] == pytest.approx(expected)
    assert expected > 20


def test_velocities_and_sweeps_turn_with_the_scene(tmp_path):
    [[frame]], tables = toy_drives(1, 1), NuScenesTables(tmp_path / "data")
    poses = [rigid((0, 0, 0), (600 + turn, 1600, 1.8)) for turn in range(2)]
    scans = [(0, poses[0], frame.points, None), (0.05, poses[1], frame.points, frame.boxes)]
    tables.add_scene("scene-0103", scans)
    adapted = lidar.open_dataset(tables.save(), transform="0,0,0.5,0,0,90")
    scene = adapted.scene(frame_id := adapted.frame_ids[0])
    np.testing.assert_allclose(scene.sweeps.origins, [[0, 0, 0.5], [0, -1, 0.5]], atol=1e-9)
    np.testing.assert_allclose(scene.sweeps.poses[1], scene.objects.boxes[:, [0, 1, 2, 6]], atol=1e-9)
    assert len(adapted.with_sweeps(1).scene(frame_id).sweeps.origins) == 1
    found = replace(found_in(adapted)[frame_id], velocities=np.tile([0.0, 7.0], (3, 1)))
    (tmp_path / "found").mkdir()
    adapted.write_predictions(tmp_path / "found", [(frame_id, found)])
    for dataset, velocity in ((adapted, [0, 7]), (lidar.open_dataset(tables.root), [7, 0])):
        read = dataset.read_predictions(tmp_path / "found")[frame_id]
        np.testing.assert_allclose(read.velocities, [velocity] * 3, atol=1e-6)


@pytest.mark.parametrize("stated_in", ["options", "askance.json"])
def test_scans_moved_to_base_link_and_renamed_give_the_same_audit(stated_in, tmp_path):
    drives, base_from_sensor = toy_drives(), rigid((0, 0, np.pi / 2), (1, 0, 1.75))

    def in_base_link(frame):
        points, boxes = frame.points.copy(), frame.boxes + np.eye(7)[6] * np.pi / 2
        points[:, :3], boxes[:, :3] = (moved(base_from_sensor, rows[:, :3]) for rows in (points, boxes))
        return Frame(points, boxes)

    root = WRITERS["npy"](tmp_path / "base", [list(map(in_base_link, run)) for run in drives])
    options = {"transform": [0, 1, -1.75, 0, 0, -90], "class_map": {"REGULAR_VEHICLE": "Car"}}
    if stated_in == "askance.json":
        (root / "askance.json").write_text(json.dumps(options))
    given = options if stated_in == "options" else {}
    adapted = lidar.open_dataset(renamed_labels(root, "Car", "REGULAR_VEHICLE"), **given)
    assert "1,0,1.75 in the data" in adapted.notes[0]
    ours, theirs = (
        lidar.audit(dataset, ToyDetector(0.5), ["blind:0.3"]).rows
        for dataset in (adapted, lidar.open_dataset(WRITERS["npy"](tmp_path / "sensor", drives)))
    )
    assert [(row.class_name, row.recall, row.ap, row.hazard) for row in ours] == [
        (row.class_name, row.recall, row.ap, row.hazard) for row in theirs
    ]
    assert ours[0].recall == 100
    manifest = lidar.attack(adapted, "blind:0.2", tmp_path / "out")
    assert lidar.Manifest.load(tmp_path / "out").adaptation == manifest.adaptation
    assert manifest.adaptation == Adaptation((0, 1, -1.75, 0, 0, -90), options["class_map"])
    assert lidar.open_dataset(tmp_path / "out").adaptation == (None if given else manifest.adaptation)


@pytest.mark.parametrize(
    ("options", "sensor"),
    [
        ({"transform": "-1,0,-1.7,0,0,0"}, [0, 0, 0]),
        ({"transform": "-1,0,-1.7,0,0,0", "origin": "1.5,0,2"}, [0.5, 0, 0.3]),
        ({"transform": "-1,0,-1.7,0,0,0", "origin": "0,0,0"}, [-1, 0, -1.7]),
        ({"transform": "1.4,0,2.1,0,0,0"}, [1.4, 0, 2.1]),
        ({"transform": "0,0,-0.5,0,0,0"}, [0, 0, -0.5]),
        ({"origin": (1, 0, 2)}, [1, 0, 2]),
    ],
)
def test_where_the_sensor_is(options, sensor, tmp_path):
    dataset = lidar.open_dataset(WRITERS["npy"](tmp_path, toy_drives(1, 1)), **options)
    np.testing.assert_allclose(dataset.scene("d0-0").origin, sensor, atol=1e-12)


@pytest.mark.parametrize("name", ["kitti", "npy"])
def test_merged_classes_are_scored_as_one_and_keep_their_names_on_disk(name, tmp_path):
    root = WRITERS[name](tmp_path / "data", toy_drives())
    expected = lidar.evaluate(plain := lidar.open_dataset(root), found_in(plain)).headlines["Car"]
    for path in root.glob("**/label*/*.txt"):
        path.write_text(path.read_text().replace("Car", "Pickup", 1))
    dataset = lidar.open_dataset(root, class_map=["pickup=Car"])
    lidar.detect(dataset, ToyDetector(), tmp_path / "found")
    assert "Pickup" not in "".join(path.read_text() for path in (tmp_path / "found").glob("*.txt"))
    assert lidar.evaluate(dataset, found_in(dataset)).headlines["Car"] == expected
    lidar.attack(dataset, "blind:0.2", tmp_path / "out")
    written = lidar.open_dataset(tmp_path / "out").objects(frame_id := dataset.frame_ids[0])
    assert written.labels.tolist() == ["Pickup", "Car", "Car"]
    np.testing.assert_allclose(written.sizes_m, 1.2 * dataset.objects(frame_id).sizes_m, atol=1e-5)


def test_unlabelled_clouds_in_a_cameras_axes_are_audited_but_get_no_box_files(tmp_path):
    [[frame]] = drives = toy_drives(1, 1)
    x, y, z, intensity = frame.points.T
    frame.points = np.column_stack([-y, -z, x, intensity])
    dataset = lidar.open_dataset(WRITERS["mcap"](tmp_path / "data", drives), transform="0,0,0,-90,0,-90")
    np.testing.assert_array_equal(dataset.scene("000000").points[:, :3], np.column_stack([x, y, z]))
    assert lidar.audit(dataset, ToyDetector(), ["blind:0.3"]).rows[1].objects == 3
    with pytest.raises(InputError, match="tilts z"):
        lidar.detect(dataset, ToyDetector(), tmp_path / "found")


def test_a_class_map_the_wrong_way_round_is_pointed_out(tmp_path):
    dataset = lidar.open_dataset(WRITERS["npy"](tmp_path, toy_drives(1, 1)), class_map="Auto=Car")
    assert dataset.notes == ("--class-map names Auto, which no label has; they have Car.",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": "0,0,-1.7"}, "takes X,Y,Z,ROLL,PITCH,YAW"),
        ({"transform": "0,0,nan,0,0,0"}, "takes X,Y,Z,ROLL,PITCH,YAW"),
        ({"transform": "0,0,0,-90,0,-90"}, "tilts z"),
        ({"origin": "up"}, "takes X,Y,Z"),
        ({"class_map": ["Car"]}, "takes FROM=TO"),
        ({"class_map": ["Car=A", "car=B"]}, "both to A and to B"),
        ({"tf_frame": "base_link"}, "no TF tree"),
        ({"labels": "."}, "--labels is for logs"),
        ({"sample": 0}, "at least 1"),
    ],
)
def test_options_that_cannot_be_meant_are_refused(options, message, tmp_path):
    root = WRITERS["kitti"](tmp_path, toy_drives(1, 1))
    with pytest.raises(InputError, match=message):
        lidar.open_dataset(root, **options).scene("000000")


def test_a_sample_gives_drives_equal_shares():
    drives = [*"a" * 20, *"b", *"c" * 4]
    assert spread_over(drives, 5) == [5, 15, 20, 22, 24]
    assert spread_over(drives, 10) == [2, 6, 10, 14, 18, 20, 21, 22, 23, 24]
    assert spread_over(drives, 99) == list(range(25))
    assert spread_over([*"abcdef"], 2) == [1, 4]
    assert spread_over([None] * 8, 2) == [2, 6]


@pytest.mark.parametrize("name", [*FAMILIES, "mcap"])
def test_samples_and_times_in_every_format(name, tmp_path):
    root = WRITERS[name](tmp_path / "data", toy_drives(2, 3, 1))
    whole, some = lidar.open_dataset(root), lidar.open_dataset(root, sample=2, transform=POSE)
    assert some.frame_ids == whole.frame_ids[1::3]
    times = [whole.time_s(frame_id) for frame_id in whole.frame_ids]
    assert times == [None] * 6 if name in ("kitti", "npy") else times[0] < times[2]
    scenes = list(map(some.scene, some.frame_ids))
    written = rewritten(some, scenes, tmp_path / "out")
    assert [scene.time_s for scene in scenes] == times[1::3] == list(map(written.time_s, written.frame_ids))
