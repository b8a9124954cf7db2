import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.geometry import points_in_boxes
from askance.io import json_tables
from askance.lidar.datasets import FrameResampling
from askance.lidar.datasets.nuscenes.releases import VAL_SCENES
from askance.lidar.hardening import harden
from askance.metrics.intervals import Resampling
from tests.conftest import unavailable
from tests.support.devkit import ask_devkit
from tests.support.formats import NuScenesTables, moved, rigid, toy_drives, write_nuscenes
from tests.support.toy_detector import car_points

TERMS = {
    "translation": "trans",
    "scale": "scale",
    "orientation": "orient",
    "velocity": "vel",
    "attribute": "attr",
}


def write_moving_release(root):
    """A turning car at 15 m/s, seen from a moving sensor. Key frames, 7 sweeps apart, share some."""
    tables, scans = NuScenesTables(root), []
    for number in range(22):
        seconds = number / 20
        pose = rigid((0, 0, 1 + seconds / 5), (600 + 8 * seconds, 1600, 1.8))
        world = np.array([620 + 15 * seconds, 1610, 0.75, 4, 2, 1.5, 3 + seconds / 2])
        box = np.array([*moved(np.linalg.inv(pose), world[:3]), *world[3:6], world[6] - 1 - seconds / 5])
        roof_and_road = [[0.3, -0.2, -0.4, 7], [5, 5, -1.82, 9]]
        scans.append(
            (seconds, pose, np.vstack([roof_and_road, car_points(box, 100)]), None if number % 7 else [box])
        )
    tables.add_scene("scene-0103", scans)
    return tables.save()


def noisy_detections(dataset, seed):
    """Near each label, with tied scores, unknown velocities, wrong classes and doubles."""
    rng, found = np.random.default_rng(seed), {}
    for frame_id in dataset.frame_ids:
        objects = dataset.objects(frame_id)
        objects = objects[rng.integers(len(objects), size=len(objects) // 2)]
        boxes = objects.boxes + rng.normal(0, [0.6, 0.6, 0.1, 0.02, 0.02, 0.02, 0.5], objects.boxes.shape)
        velocities = np.where(rng.random((len(boxes), 1)) < 0.1, np.nan, rng.normal(0, 0.3, (len(boxes), 2)))
        labels = np.where(rng.random(len(boxes)) < 0.1, rng.permutation(objects.labels), objects.labels)
        found[frame_id] = lidar.Detections.checked(
            np.hstack([boxes, velocities]), rng.random(len(boxes)).round(2), labels
        )
    return found


@pytest.fixture(scope="module")
def world(real_data, tmp_path_factory):
    folder, real = tmp_path_factory.mktemp("nuscenes"), real_data / "nuscenes"
    moving = lidar.open_dataset(write_moving_release(folder / "moving"))
    manifest = harden(moving, folder / "hardened", 0.4, copies=2)
    lidar.attack(lidar.open_dataset(real), "blind:0.2", folder / "attacked")
    labels = lidar.open_dataset(real, labels_only=True)
    found = noisy_detections(labels, 0)
    labels.write_predictions(folder, found.items())
    roots = {"real": real, **{name: folder / name for name in ("moving", "hardened", "attacked")}}
    devkit = ask_devkit(
        {name: (root, None) for name, root in roots.items()}
        | {"noisy": (real, folder / "results_nusc.json"), "given": (real, real / "predictions.json")}
    )
    if devkit is None:
        unavailable("nuscenes-devkit is not installed; see ASKANCE_DEVKIT_PYTHON")
    return SimpleNamespace(**locals())


def assert_same_figures(ours, theirs, points=1e-4):
    assert (ours["map"], ours["nds"]) == pytest.approx(
        (100 * theirs["mean_ap"], 100 * theirs["nd_score"]), abs=points
    )
    for term, key in TERMS.items():
        assert ours["errors"][term] == pytest.approx(theirs["tp_errors"][f"{key}_err"], abs=points / 100)
        for name, entry in ours["classes"].items():
            error = np.nan if entry["errors"][term] is None else entry["errors"][term]
            assert error == pytest.approx(
                theirs["label_tp_errors"][name][f"{key}_err"], abs=points / 100, nan_ok=True
            )
            expected = [100 * ap for ap in theirs["label_aps"][name].values()]
            assert list(entry["ap_by_distance"].values()) == pytest.approx(expected, abs=points)


def test_evaluate_gives_the_expected_figures(real_data, run_cli):
    root = real_data / "nuscenes"
    run = run_cli("lidar", "evaluate", root, root / "predictions.json", "--json")
    assert_same_figures(json.loads(run.out), json.loads((root / "expected_metrics.json").read_text()), 0.01)


def test_the_devkit_scores_results_files_as_we_do(world):
    given = world.labels.evaluate_files(world.real / "predictions.json")
    assert_same_figures(given.figures, world.devkit["given"])
    assert world.devkit["noisy"]["mean_ap"] > 0.05
    assert_same_figures(world.labels.evaluate_files(world.folder).figures, world.devkit["noisy"])
    assert_same_figures(world.labels.evaluate(world.found).figures, world.devkit["noisy"])


@pytest.mark.parametrize("name", ["real", "moving", "hardened", "attacked"])
def test_points_and_boxes_equal_the_devkits(world, name):
    dataset, samples = lidar.open_dataset(world.roots[name], labels_only=True), world.devkit[name]["samples"]
    assert list(dataset.frame_ids) == list(samples)
    for token, sample in samples.items():
        np.testing.assert_allclose(dataset.objects(token).boxes, sample["boxes"], atol=1e-6)
    scanned = [token for token, sample in samples.items() if "points" in sample]
    assert scanned
    for token in scanned:
        np.testing.assert_allclose(dataset.scene(token).points[:, :5], samples[token]["points"], atol=1e-5)


def test_the_val_scenes_are_the_devkits(world):
    assert set(world.devkit["real"]["val"]) == VAL_SCENES


def test_a_moving_object_is_scaled_in_every_sweep_by_its_own_frames_scale(world):
    hardened = lidar.open_dataset(world.folder / "hardened")
    assert len({entry.scales[0] for entry in world.manifest.frames}) == 8
    for entry in world.manifest.frames:
        source, scene = world.moving.scene(entry.source_frame_id), hardened.scene(entry.frame_id)
        assert len(scene.sweeps.poses) == len(source.sweeps.poses)
        np.testing.assert_allclose(scene.objects.boxes[0, 3:6], np.multiply(entry.scales[0], [4, 2, 1.5]))
        for rows, [box], _ in scene.each_sweep():
            car = scene.points[rows][scene.points[rows, 3] == 100]
            np.testing.assert_allclose(car[:, :3], car_points(box)[:, :3], atol=1e-3)
    assert len(scene.sweeps.poses) == 10


def test_copies_stay_in_their_scene_and_keep_their_velocities(world):
    samples = world.devkit["hardened"]["samples"].values()
    assert {sample["scene"] for sample in samples} == {"scene-0103"}
    np.testing.assert_allclose([sample["velocities"][0, :2] for sample in samples], [[15, 0]] * 8, atol=1e-3)


def test_a_written_real_root_keeps_cameras_and_all_that_was_not_scaled(world):
    source = lidar.open_dataset(world.real)
    token = source.frame_ids[0]
    assert (
        world.devkit["attacked"]["samples"][token]["channels"]
        == world.devkit["real"]["samples"][token]["channels"]
    )
    lidar.attack(source, "blind:-0.2", world.folder / "shrunk")
    name = min(path.name for path in (world.real / "samples/LIDAR_TOP").iterdir())
    before, after = (
        np.fromfile(root / "samples/LIDAR_TOP" / name, "<f4").reshape(-1, 5)
        for root in (world.real, world.folder / "shrunk")
    )
    np.testing.assert_array_equal(before[:, 3:], after[:, 3:])
    objects = source.objects(token)
    boxes, changed = (
        objects.boxes[np.isin(objects.labels, source.usual_classes)],
        (before != after).any(axis=1),
    )
    # Scaling also carries the points that lie just outside a label.
    sides = np.array([0, 0, 0, 1, 1, 1, 0])
    inside, near = (points_in_boxes(before, boxes + m * sides).any(axis=0) for m in (0, 0.6))
    assert changed[inside].all()
    assert not changed[~near].any()


def test_replicates_are_close_to_scoring_the_drawn_frames(world):
    """Frames 0 to 39 are one scene, and the rest another."""
    units, resampling = (np.arange(81) >= 40).astype(int), Resampling(2)
    resampling.draws = np.array([[2, 0]] * 10, np.uint8)
    whole = world.labels.evaluate(world.found, intervals=FrameResampling(resampling, units))
    first = lidar.open_dataset(world.real, labels_only=True, limit=40).evaluate(world.found)
    for name in ("car", "pedestrian"):
        ends = sorted([whole.headlines[name], first.headlines[name]])
        assert ends[1] - ends[0] > 0.5
        assert whole.headline_intervals[name] == pytest.approx(ends, abs=0.15)


def test_a_partial_download_says_what_is_missing(real_data, tmp_path):
    dataset = lidar.open_dataset(real_data / "nuscenes")
    assert len(dataset) == 2
    assert [note[:31] for note in dataset.notes] == [
        "79 of 81 frames have no scan, a",
        "1 of 2 frames lack some of thei",
    ]
    dataset.write_predictions(tmp_path, noisy_detections(dataset, 1).items())
    evaluation = lidar.evaluate(
        lidar.open_dataset(real_data / "nuscenes", labels_only=True), tmp_path, intervals=True
    )
    assert evaluation.figures["map"] == dataset.evaluate_files(tmp_path).figures["map"] > 0
    assert "79 frames with neither" in evaluation.notes[0]


def test_splits_and_ways_to_name_the_root(tmp_path):
    tables = NuScenesTables(tmp_path / "v1.0-trainval", "v1.0-trainval")
    for name in ("scene-0001", "scene-0003"):
        tables.add_scene(name, [(0, np.eye(4), np.ones((1, 4)), np.ones((1, 7)))])
    root = tables.save()
    (root / "v1.0-trainval/splits.json").write_text('{"night": ["scene-0001"]}')
    for path in (tmp_path, root, root / "v1.0-trainval"):
        chosen = [lidar.open_dataset(path, split).frame_ids for split in (None, "train", "night", "all")]
        assert [[token[6:10] for token in tokens] for tokens in chosen] == [
            ["0003"],
            ["0001"],
            ["0001"],
            ["0001", "0003"],
        ]


def test_tables_read_alike_in_pieces_and_however_they_were_saved(real_data, tmp_path, monkeypatch):
    expected = lidar.open_dataset(real_data / "nuscenes", labels_only=True, limit=3)
    folder = shutil.copytree(
        real_data / "nuscenes/v1.0-mini", tmp_path / "v1.0-mini", copy_function=shutil.copyfile
    )
    for path in folder.iterdir():
        content = re.sub(rb'("timestamp": \d+)', rb"\1.0", path.read_bytes())
        path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\t") + b"\r\n")
    monkeypatch.setattr(json_tables, "_PIECE_BYTES", 7001)
    dataset = lidar.open_dataset(tmp_path, limit=3)
    for token in expected.frame_ids:
        np.testing.assert_array_equal(dataset.objects(token).boxes, expected.objects(token).boxes)


@pytest.mark.parametrize(
    ("table", "key", "value", "message"),
    [
        ("sample_data", "filename", "../outside.pcd.bin", "leaves"),
        ("sample_data", "filename", "samples/../../outside.pcd.bin", "leaves"),
        ("sample_data", "filename", "ABSOLUTE/outside.pcd.bin", "leaves"),
        ("map", "filename", "maps/\0.png", "leaves"),
        ("category", "name", "car" * 100, "characters in a name"),
        ("map", "filename", "../outside.pcd.bin", "leaves"),
        ("sample", "token", "../sample", "letters and digits"),
        ("sample_annotation", "instance_token", "nobody", "'nobody', which no record has"),
        ("sample_annotation", "size", [1, 2], "3 numbers"),
        ("sample_annotation", "size", [1, 0, 2], "not above 0"),
        ("sample_annotation", "rotation", [0, 0, 0, 0], "unit quaternion"),
        ("sample_annotation", "translation", None, "no 'translation'"),
        ("ego_pose", "translation", "here", r"ego_pose\.json.*translation"),
    ],
)
def test_a_faulty_record_is_refused_by_name(tmp_path, table, key, value, message):
    (tmp_path / "outside.pcd.bin").write_bytes(bytes(20))
    path = write_nuscenes(tmp_path / "data", toy_drives()) / f"v1.0-mini/{table}.json"
    records = json.loads(path.read_text())
    records[0][key] = value.replace("ABSOLUTE", str(tmp_path)) if isinstance(value, str) else value
    path.write_text(json.dumps(records))
    with pytest.raises(InputError, match=message):
        lidar.attack(lidar.open_dataset(tmp_path / "data"), "blind:0.2", tmp_path / "out")
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["data", "outside.pcd.bin"]


def test_categories_that_plainly_mean_a_class_are_scored(tmp_path):
    path = write_nuscenes(tmp_path, toy_drives(1, 1)) / "v1.0-mini/category.json"
    path.write_text(path.read_text().replace("vehicle.car", "Car"))
    dataset = lidar.open_dataset(tmp_path)
    evaluation = dataset.evaluate({dataset.frame_ids[0]: lidar.Detections.empty()})
    assert evaluation.figures["classes"]["car"]["objects"] == 3


def test_results_left_in_the_lidars_frame_are_pointed_out(tmp_path):
    dataset = lidar.open_dataset(write_nuscenes(tmp_path / "data", toy_drives(1, 1)))
    dataset.write_predictions(
        tmp_path, [(dataset.frame_ids[0], lidar.Detections.checked([[1] * 7], [1], ["car"]))]
    )
    assert "world's frame" not in dataset.evaluate_files(tmp_path).notes[0]
    path = tmp_path / "results_nusc.json"
    path.write_text(re.sub(r'"translation": \[.*?\]', '"translation": [1, 1, 1]', path.read_text()))
    assert "world's frame" in dataset.evaluate_files(tmp_path).notes[0]


def test_only_the_best_500_boxes_of_a_frame_are_written(tmp_path):
    dataset = lidar.open_dataset(write_nuscenes(tmp_path / "data", toy_drives(1, 1)))
    found = lidar.Detections.checked(np.ones((600, 7)), np.arange(600) / 600, ["Car"] * 599 + ["Tram"])
    dataset.write_predictions(tmp_path, [(dataset.frame_ids[0], found)])
    [read] = dataset.read_predictions(tmp_path).values()
    np.testing.assert_allclose(read.scores, np.arange(99, 599) / 600)
