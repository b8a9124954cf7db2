"""What every format must do alike."""

import os
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.geometry import points_in_boxes
from askance.lidar.hardening import harden
from askance.lidar.scene import ADDED
from tests.support.formats import LABELLED_WRITERS, WRITERS, Frame, NuScenesTables, rigid, toy_drives
from tests.support.toy_detector import ToyDetector, car_points

FAMILIES = ["kitti", "kitti-tracking", "kitti-raw", "nuscenes", "waymo-processed", "npy"]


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

    boxes = np.concatenate([attacked.objects(frame_id).boxes for frame_id in dataset.frame_ids])
    frames = [found[frame_id] for frame_id in dataset.frame_ids]
    in_memory = dataset.scorer()(lidar.Detections.joined(frames), np.cumsum([0, *map(len, frames)]), boxes)
    from_files = lidar.evaluate(attacked, folder, intervals=True)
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
    assert [(row.objects, row.recall) for row in rows] == [(12, None), (12, 0)]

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


def found_in(dataset, label="Car"):
    """Each labelled box as a detection."""
    boxes = {frame_id: dataset.objects(frame_id).boxes for frame_id in dataset.frame_ids}
    return {
        frame_id: lidar.Detections.checked(rows, np.linspace(0.5, 0.8, len(rows)), [label] * len(rows))
        for frame_id, rows in boxes.items()
    }


def car_figure(dataset, found, folder=None):
    if folder is not None:
        folder.mkdir()
        dataset.write_predictions(folder, found.items())
    return next(iter(lidar.evaluate(dataset, folder or found).headlines.values()))


@pytest.mark.parametrize("name", FAMILIES)
def test_names_scores_and_angles_as_detectors_give_them(name, tmp_path):
    dataset = lidar.open_dataset(WRITERS[name](tmp_path / "data", toy_drives()))
    expected = car_figure(dataset, found_in(dataset))
    assert expected > 20
    for label in ("car", "Vehicle", "TYPE_VEHICLE"):
        found = {
            frame_id: replace(rows, boxes=rows.boxes + np.eye(7)[6] * 4 * np.pi, scores=rows.scores * 40)
            for frame_id, rows in found_in(dataset, label).items()
        }
        assert car_figure(dataset, found) == pytest.approx(expected)
        assert car_figure(dataset, found, tmp_path / label) == pytest.approx(expected)
    with pytest.raises(InputError, match=r"classes 0; the labels have (?i:car|vehicle)"):
        car_figure(dataset, found_in(dataset, "0"))


@pytest.mark.parametrize("name", FAMILIES)
def test_predictions_in_a_frame_without_labels_are_false(name, tmp_path):
    [[_, bare]] = drives = toy_drives(1, 2)
    ghosts, bare.boxes = bare.boxes, np.empty((0, 7))
    dataset = lidar.open_dataset(WRITERS[name](tmp_path / "data", drives))
    found = found_in(dataset)
    haunted = found | {dataset.frame_ids[1]: lidar.Detections.checked(ghosts, [0.9] * 3, ["Car"] * 3)}
    assert car_figure(dataset, haunted, tmp_path / "found") < 0.6 * car_figure(dataset, found)


@pytest.mark.parametrize("name", [*FAMILIES, "bin", "pcd", "pcd-ascii", "ply", "ply-ascii", "mcap"])
def test_an_empty_scan_is_a_frame_without_points(name, tmp_path):
    [[frame]] = drives = toy_drives(1, 1)
    frame.points = frame.points[:0]
    dataset = lidar.open_dataset(WRITERS[name](tmp_path / "data", drives))
    assert len(dataset.scene(dataset.frame_ids[0]).points) == 0


def scans_below(root):
    return sorted(path for path in root.rglob("*") if path.suffix in (".bin", ".npy"))


@pytest.mark.parametrize("name", FAMILIES)
def test_a_truncated_scan_is_named(name, tmp_path):
    dataset = lidar.open_dataset(WRITERS[name](tmp_path, toy_drives(1, 1)))
    [scan] = scans_below(tmp_path)
    scan.write_bytes(scan.read_bytes()[:-6])
    with pytest.raises(InputError, match=f"{scan.name} is truncated"):
        dataset.scene(dataset.frame_ids[0])


@pytest.mark.parametrize("name", FAMILIES)
def test_files_from_windows_and_macos_read_the_same(name, tmp_path):
    def content():
        dataset = lidar.open_dataset(tmp_path / "data")
        found = dataset.read_predictions(tmp_path / "found")
        return [
            (s.frame_id, s.drive_id, s.objects.boxes.tolist(), s.objects.labels.tolist(), rows.boxes.tolist())
            for s, rows in zip(map(dataset.scene, found), found.values(), strict=True)
        ]

    dataset = lidar.open_dataset(WRITERS[name](tmp_path / "data", toy_drives()))
    car_figure(dataset, found_in(dataset), tmp_path / "found")
    clean = content()
    for path in list(tmp_path.rglob("*")):
        if path.suffix in (".txt", ".json"):
            text = path.read_bytes().replace(b" ", b"\t").replace(b"\n", b" \r\n")
            path.write_bytes(b"\xef\xbb\xbf" + text + b"\r\n")
        for litter in (f"._{path.name}", ".DS_Store"):
            path.with_name(litter).write_bytes(b"\x00\x05\x16\x07\xff")
    assert content() == clean


@pytest.mark.parametrize("name", ["kitti", "kitti-tracking", "nuscenes", "npy"])
def test_a_partial_download_is_scored_on_what_a_detector_could_see(name, tmp_path):
    root = WRITERS[name](tmp_path / "data", toy_drives(1, 4))
    whole = lidar.open_dataset(root)
    scans_below(root)[0].unlink()
    scanned, labelled = lidar.open_dataset(root), lidar.open_dataset(root, labels_only=True)
    assert (scanned.frame_ids, labelled.frame_ids) == (whole.frame_ids[1:], whole.frame_ids)
    assert scanned.notes[0].startswith("1 of 4 frames have no scan")
    expected = car_figure(scanned, found_in(scanned), tmp_path / "found")
    evaluation = lidar.evaluate(labelled, tmp_path / "found", intervals=True)
    assert evaluation.figures.get("objects") == lidar.evaluate(scanned, tmp_path / "found").figures.get(
        "objects"
    )
    assert next(iter(evaluation.headlines.values())) == expected
    assert "1 frames with neither" in evaluation.notes[0]


@pytest.mark.parametrize("name", ["kitti", "kitti-tracking", "waymo-processed", "npy"])
def test_an_empty_split_never_stands_for_every_frame_unsaid(name, tmp_path):
    lidar.attack(
        lidar.open_dataset(WRITERS[name](tmp_path / "data", toy_drives(1, 1))), "blind:0", tmp_path / "out"
    )
    with pytest.raises(InputError, match="no frames in its train split"):
        lidar.open_dataset(tmp_path / "out", "train")
    assert "lists no train frames" in lidar.open_dataset(tmp_path / "out", usual_split="train").notes[0]


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_written_root_shares_no_file_with_its_source(name, link, tmp_path):
    stored = WRITERS[name](tmp_path / "stored", toy_drives(1, 1))
    before = {path: path.read_bytes() for path in stored.rglob("*") if path.is_file()}
    root = shutil.copytree(stored, tmp_path / "data", copy_function=link)
    harden(lidar.open_dataset(root), tmp_path / "out", copies=2)
    for path in (tmp_path / "out").rglob("*"):
        assert not path.is_symlink()
        assert path.is_dir() or path.stat().st_nlink == 1
    assert {path: path.read_bytes() for path in stored.rglob("*") if path.is_file()} == before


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


def perturbed(scene, seed):
    """Points moved, dimmed, removed and added, and labels moved, resized and turned."""
    rng = np.random.default_rng(seed)
    points = scene.points[:, :4].copy()
    chosen = rng.random(len(points)) < 0.5
    points[chosen] = points[chosen] * [1, 1, 1, 0.5] + rng.uniform(0, 0.2, (chosen.sum(), 4))
    scene = scene.with_points(points).keeping(rng.random(len(points)) < 0.7)
    scene = scene.adding(rng.uniform(3, 30, (9, 4)) * [1, 1, 1, 0.02])
    return scene.with_boxes(scene.objects.boxes + rng.uniform(-0.3, 0.3, scene.objects.boxes.shape))


def rewritten(dataset, scenes, out):
    out.mkdir()
    dataset.finish_writing(out, [dataset.write_scene(out, scene) for scene in scenes])
    return lidar.open_dataset(out)


def in_order(scene):
    return replace(scene, points=scene.points[np.lexsort(scene.points[:, 1::-1].round(2).T)])


@pytest.mark.parametrize("name", WRITERS)
def test_any_perturbed_scene_is_written_as_it_is(name, tmp_path):
    dataset = lidar.open_dataset(WRITERS[name](tmp_path / "data", toy_drives(1, 3)))
    scenes = [perturbed(dataset.scene(frame_id), seed) for seed, frame_id in enumerate(dataset.frame_ids)]
    emptied = [scene.keeping(np.zeros(len(scene.points), bool)) for scene in scenes[1:]]
    scenes[1:] = emptied[0], emptied[1].adding([[5, 6, 7]])
    written = rewritten(dataset, scenes, tmp_path / "out")
    for frame_id, scene in zip(written.frame_ids, scenes, strict=True):
        assert_same_scene(in_order(written.scene(frame_id)), in_order(scene))
    # The stored cloud is empty here, so an added point has no record to start from.
    refilled = written.scene(written.frame_ids[1]).adding([[5, 6, 7]])
    again = rewritten(written, [refilled], tmp_path / "again")
    assert_same_scene(again.scene(refilled.frame_id), refilled)


@pytest.mark.parametrize("name", FAMILIES)
def test_moved_labels_score_the_same_in_memory_as_when_written(name, tmp_path):
    dataset = lidar.open_dataset(WRITERS[name](tmp_path / "data", toy_drives()))
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    # The last car leaves the camera's view.
    change = [[1, 2, 0, 0, 0, 0, 1.2], [0, 0, 0, 0, 0, 0, -0.9], [-8, 40, 0, 0, 0, 0, 0]]
    scenes = [scene.with_boxes(scene.objects.boxes + change) for scene in scenes]
    written = rewritten(dataset, scenes, tmp_path / "out")
    found = list(found_in(written).values())
    arguments = lidar.Detections.joined(found), np.cumsum([0, *map(len, found)])
    in_memory = dataset.scorer()(*arguments, np.concatenate([scene.objects.boxes for scene in scenes]))
    # nuScenes derives the seventh column, the error of velocity, from the positions in the files.
    for ours, read in zip(in_memory.table, written.scorer()(*arguments, None).table, strict=True):
        assert ours[:6] + ours[7:] == read[:6] + read[7:] or ours[0] == "NDS"
    assert in_memory.table != dataset.scorer()(*arguments, None).table


def test_changed_values_are_rounded_into_integer_fields(tmp_path):
    (tmp_path / "points").mkdir()
    np.save(tmp_path / "points/0.npy", np.ones(2, [*((axis, "f4") for axis in "xyz"), ("intensity", "u1")]))
    dataset = lidar.open_dataset(tmp_path)
    scene = dataset.scene("0").with_points([[1, 1, 1, 300], [1, 1, 1, -4]]).adding([[2, 2, 2, 6.9]])
    assert rewritten(dataset, [scene], tmp_path / "out").scene("0").points[:, 3].tolist() == [255, 0, 7]


def test_waymo_counts_added_points_with_the_top_sensor_and_turns_headings(tmp_path):
    dataset = lidar.open_dataset(WRITERS["waymo-processed"](tmp_path / "data", toy_drives(1, 1)))
    stored = dataset.scene(dataset.frame_ids[0])
    scene = stored.adding([[5, 6, 7]]).with_boxes(stored.objects.boxes + 0.1)
    points = rewritten(dataset, [scene], tmp_path / "out").scene(scene.frame_id).points
    [info] = pickle.loads(next((tmp_path / "out").glob("*.pkl")).read_bytes())
    assert info["num_points_of_each_lidar"] == [len(stored.points) - 9, 10, 0, 0, 0]
    assert points[-11, :3].tolist() == [5, 6, 7]
    np.testing.assert_array_equal(info["annos"]["heading_angles"], scene.objects.boxes[:, 6])


def test_points_are_added_to_every_sweep_of_a_tilted_moving_sensor(tmp_path):
    [[frame]], tables = toy_drives(1, 1), NuScenesTables(tmp_path / "data")
    poses = [rigid((0.05, -0.04, 1 + turn / 20), (600 + turn, 1600, 1.8)) for turn in range(3)]
    tables.add_scene(
        "scene-0103",
        [
            (turn / 20, pose, frame.points, frame.boxes if turn == 2 else None)
            for turn, pose in enumerate(poses)
        ],
    )
    dataset = lidar.open_dataset(tables.save())
    scene = perturbed(dataset.scene(dataset.frame_ids[0]), 0)
    spans = [span for span, _, _ in scene.each_sweep()]
    scene = scene.with_sweep_points(
        [
            np.vstack([scene.points[span], scene.points[span][:1] + np.eye(6, dtype="f4")[0]])
            for span in spans
        ],
        [np.append(np.arange(span.start, span.stop), ADDED) for span in spans],
    )
    read = rewritten(dataset, [scene], tmp_path / "out").scene(scene.frame_id)
    assert len(spans) == 3
    assert_same_scene(read, scene)
