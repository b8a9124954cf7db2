import codecs
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from askance import lidar
from askance.errors import InputError
from askance.geometry import points_in_boxes
from askance.lidar.datasets.kitti.camera import read_camera
from askance.lidar.datasets.kitti.labels import read_labels
from askance.limits import MAX_POINTS_PER_SCAN
from tests.support.toy_detector import CAMERA, write_toy_kitti

DONT_CARE = "DontCare -1 -1 -10 500 170 590 190 -1 -1 -1 -1000 -1000 -1000 -10\n"


@pytest.fixture
def root(tmp_path):
    return write_toy_kitti(tmp_path / "kitti", frames=3, spread=0.05)


def content(path, **options):
    dataset = lidar.open_dataset(path, **options)
    scenes = map(dataset.scene, dataset.frame_ids)
    return [
        (
            s.frame_id,
            s.points.tolist(),
            s.objects.boxes.tolist(),
            s.objects.labels.tolist(),
            s.view.planes.tolist(),
        )
        for s in scenes
    ]


def rewrite(root, pattern, change):
    for path in root.glob(pattern):
        path.write_bytes(change(path.read_text()).encode())


def add_litter(root):
    for folder in ("training/velodyne", "training/label_2", "ImageSets"):
        for name in (".DS_Store", "._000000.bin", "._000000.txt"):
            (root / folder / name).write_bytes(b"\x00\x05\x16\x07\xff")
    shutil.rmtree(root / "ImageSets")


def respell(text):
    return text.replace("R0_rect", "R_rect").replace("Tr_velo_to_cam", "Tr_velo_cam")


SAME_DATA = {
    "crlf": lambda root: rewrite(root, "**/*.txt", lambda text: text.replace("\n", "\r\n")),
    "bom": lambda root: rewrite(root, "**/*.txt", lambda text: codecs.BOM_UTF8.decode() + text),
    "tabs": lambda root: rewrite(root, "**/*.txt", lambda text: text.replace(" ", "\t")),
    "trailing space": lambda root: rewrite(root, "**/*.txt", lambda text: text.replace("\n", " \n") + "\n\n"),
    "lower case": lambda root: rewrite(root, "*/label_2/*", str.lower),
    "DontCare first": lambda root: rewrite(root, "*/label_2/*", lambda text: DONT_CARE + text),
    "bare ids": lambda root: rewrite(root, "ImageSets/*", lambda text: "0\n1\n2"),
    "keys reordered": lambda root: rewrite(
        root, "*/calib/*", lambda text: "\n".join(text.splitlines()[::-1])
    ),
    "no colons": lambda root: rewrite(root, "*/calib/*", lambda text: text.replace(":", "")),
    "tracking's keys": lambda root: rewrite(root, "*/calib/*", respell),
    "litter, no splits": add_litter,
    "reduced scans": lambda root: (root / "training/velodyne").rename(root / "training/velodyne_reduced"),
}


@pytest.mark.parametrize("change", SAME_DATA)
def test_files_as_people_save_them_read_the_same(root, change):
    clean = content(root)
    SAME_DATA[change](root)
    assert content(root) == clean


def test_the_training_folder_opens_as_its_root_does(root):
    (root / "ImageSets/val.txt").write_text("000001")
    assert content(root / "training") == content(root)
    assert len(content(root)) == 1
    assert len(content(root, split="all")) == 3


def test_the_testing_folder_is_the_test_split_without_a_list(root):
    shutil.copytree(root / "training", root / "testing", ignore=shutil.ignore_patterns("label_2", "000000.*"))
    dataset = lidar.open_dataset(root, "test")
    assert (dataset.split, dataset.frame_ids, dataset.labelled) == ("test", ("000001", "000002"), False)


def test_labels_all_round_lift_the_view(root):
    behind = CAMERA.rows(np.array(["Car"]), np.array([[-20, 0, -1, 4, 2, 1.5, 0]]))
    (root / "training/label_2/000002.txt").write_text(behind.text())
    dataset = lidar.open_dataset(root)
    assert dataset.scene("000000").view is None
    evaluation = lidar.evaluate(dataset, root / "training/label_2")
    assert evaluation.figures["ap"]["Car"]["3d"]["recall"]["hard"] == 100
    assert "leaves out 1 labels" in " ".join(evaluation.notes)


def test_copies_never_overwrite_frames(root, tmp_path):
    shutil.rmtree(root / "ImageSets")
    for path in list(root.glob("training/*/*")):
        path.rename(path.with_stem(["a", "a.1", "b"][int(path.stem)]))
    with pytest.raises(InputError, match="already holds copies"):
        lidar.harden(lidar.open_dataset(root), tmp_path / "out", copies=2)


def test_empty_frames(root):
    (root / "training/label_2/000000.txt").write_text("")
    (root / "training/label_2/000001.txt").write_text(DONT_CARE)
    (root / "training/velodyne/000002.bin").write_bytes(b"")
    assert [(len(points) > 0, len(boxes)) for _, points, boxes, _, _ in content(root)] == [
        (True, 0),
        (True, 0),
        (False, 3),
    ]


def test_nan_points_are_left_out_and_counted(root):
    path = root / "training/velodyne/000000.bin"
    points = np.fromfile(path, np.float32).reshape(-1, 4)
    np.vstack([[[np.nan, 0, 0, 0], [1, np.inf, 0, 0]], points]).astype(np.float32).tofile(path)
    scene = lidar.open_dataset(root).scene("000000")
    assert scene.invalid_points == 2
    assert np.array_equal(scene.points, points)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda points: points.tobytes()[:-6], "truncated"),
        (lambda points: np.pad(points[:101], ((0, 0), (0, 1))).tobytes(), "fits 5 values"),
        (lambda points: np.pad(points[:100], ((0, 0), (0, 1))).tobytes(), "does not hold 4 values.*fits 5"),
    ],
)
def test_a_broken_scan_is_named(root, change, message):
    path = root / "training/velodyne/000001.bin"
    path.write_bytes(change(np.fromfile(path, np.float32).reshape(-1, 4)))
    with pytest.raises(InputError, match=f"000001.bin.*{message}"):
        content(root)


def test_an_oversized_scan_is_refused_unread(root):
    with (root / "training/velodyne/000000.bin").open("wb") as file:
        file.truncate(16 * (MAX_POINTS_PER_SCAN + 1))
    with pytest.raises(InputError, match="past the limit"):
        content(root)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("training/label_2/000001.txt", "Car 0 0 0\n", "000001.txt, line 1: 4 values"),
        ("training/label_2/000001.txt", "\nCar 0 0 0 1 1 9 9 1,5 2 4 0 1 9 0", "line 2.*'1,5'"),
        ("training/label_2/000001.txt", "Car 0 0 0 1 1 9 9 nan 2 4 0 1 9 0", "not finite"),
        ("training/label_2/000001.txt", "Car 0 0 0 1 1 9 9 0 2 4 0 1 9 0", "not above 0"),
        ("training/calib/000001.txt", "P2: 1 2 3", "000001.txt is no KITTI calibration: P2"),
        ("training/label_2/000001.txt", "\x1b[2JCar 0 0 0 1 1 9 9 1 2 4 0 1 9 0", "cannot be printed"),
        ("training/calib/000001.txt", replace(CAMERA, projection=np.eye(4)[:3]).text(), "P2 does not fit"),
        ("training/calib/000001.txt", replace(CAMERA, camera_from_lidar=np.eye(4)).text(), "not upright"),
        ("image_sizes.txt", "1 0 0", "no size for frame 000001"),
        ("image_sizes.txt", "1 360 1240", "P2 does not fit an image of 360 by 1240"),
        ("ImageSets/val.txt", "../velodyne/000001", "is not in"),
        ("ImageSets/val.txt", "000007", "lists '000007'"),
    ],
)
def test_a_broken_text_file_is_named(root, file, text, message):
    (root / file).write_text(text)
    with pytest.raises(InputError, match=message):
        content(root)


def test_damaged_text_gives_only_input_errors(root):
    rng, refused = np.random.default_rng(0), 0
    (root / "image_sizes.txt").write_text("000000 1240 360\n")
    for name in ("training/label_2/000000.txt", "training/calib/000000.txt", "image_sizes.txt") * 60:
        clean = (root / name).read_bytes()
        damaged = bytearray(
            clean[: rng.integers(len(clean) // 2, len(clean) + 1)] if rng.random() < 0.3 else clean
        )
        for place in rng.integers(len(damaged), size=2):
            damaged[place] = rng.choice(list(b"09e-. \n:\x00\xff"))
        (root / name).write_bytes(damaged)
        try:
            lidar.open_dataset(root).scene("000000")
        except InputError:
            refused += 1
        (root / name).write_bytes(clean)
    assert 0 < refused < 180


def test_a_box_is_stored_by_its_bottom_centre_in_the_camera_frame():
    rows = CAMERA.rows(np.array(["Car"]), np.array([[20, 3, -0.95, 4, 2, 1.5, np.pi / 6]]))
    height_width_length, location, rotation = [1.5, 2, 4], [-3, 1.6, 19.7], -2 * np.pi / 3
    assert [float(cell) for cell in rows.text().split()[8:]] == pytest.approx(
        [*height_width_length, *location, rotation]
    )


def test_projected_boxes_are_close_to_the_annotated_ones(real_data):
    gaps = []
    for path in (real_data / "kitti-360deg/training/label_2").iterdir():
        rows, camera = read_labels([path]), read_camera(path.parents[1] / "calib" / path.name, None)
        cars = rows.values[(rows.names == "Car") & (rows.values[:, 0] == 0)]
        gaps.extend(np.abs(camera.image_boxes(cars) - cars[:, 3:7]).max(axis=1))
    assert len(gaps) > 5
    assert max(gaps) < 4


def test_real_labels_hold_their_points_and_name_their_drives(real_data):
    dataset = lidar.open_dataset(real_data / "kitti")
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    counts = np.concatenate(
        [points_in_boxes(s.points, s.objects.boxes[s.objects.labels == "Car"]).sum(axis=1) for s in scenes]
    )
    assert (len(scenes), len(counts)) == (54, 299)
    assert np.median(counts) > 50
    assert np.unique([scene.drive_id for scene in scenes], return_counts=True)[1].max() == 32


def test_full_scans_crop_to_their_twins(real_data):
    full, cropped = (lidar.open_dataset(real_data / name) for name in ("kitti-360deg", "kitti"))
    for frame_id in full.frame_ids:
        scene = full.scene(frame_id)
        assert np.array_equal(
            scene.points[scene.view.holds_points(scene.points)], cropped.scene(frame_id).points
        )


def test_an_attacked_copy_is_a_whole_root(real_data, tmp_path):
    source, out = lidar.open_dataset(real_data / "kitti-360deg"), tmp_path / "attacked"
    manifest = lidar.attack(source, "blind:0.2", out, classes=["car"])
    copy = lidar.open_dataset(out)
    assert copy.frame_ids == source.frame_ids
    assert {path.name for path in (out / "ImageSets").iterdir()} == {"train.txt", "val.txt", "test.txt"}
    assert lidar.Manifest.load(out) == manifest
    for frame in manifest.frames:
        before, after = source.scene(frame.frame_id), copy.scene(frame.frame_id)
        assert frame.scales == [(1.2,) * 3 if label == "Car" else (1,) * 3 for label in before.objects.labels]
        expected = lidar.scale_scene(before, frame.scales)
        assert np.array_equal(after.points, expected.points)
        np.testing.assert_allclose(after.objects.boxes, expected.objects.boxes, atol=2e-6)
        image, label = (
            f"training/{name}" for name in (f"image_2/{frame.frame_id}.png", f"label_2/{frame.frame_id}.txt")
        )
        assert (out / image).read_bytes() == (source.root / image).read_bytes()
        assert re.match(
            r"P0: .*\nP1: .*\nP2: .*\nP3: .*\nR0_rect: ",
            (out / label.replace("label_2", "calib")).read_text(),
        )
        for old, new in zip(
            *((top / label).read_text().splitlines() for top in (source.root, out)), strict=True
        ):
            (name, *old), (_, *new) = old.split(), new.split()
            old, new = np.array(old, float), np.array(new, float)
            if name != "Car":
                assert np.array_equal(old, new)
            elif old[0] == 0:
                assert 1.1 < (new[6] - new[4]) / (old[6] - old[4]) < 1.35


@pytest.mark.parametrize("dummy", [{"camera_from_lidar": np.eye(4)}, {"projection": np.eye(4)[:3]}])
def test_labels_are_scored_and_measured_whatever_the_calibration(root, dummy):
    def figures():
        dataset = lidar.open_dataset(root)
        scored = lidar.evaluate(dataset, root / "training/label_2").figures
        return scored["ap"]["Car"]["3d"]["recall"]["hard"], dataset.objects("000001").boxes[:, 3:6].tolist()

    real = figures()
    rewrite(root, "*/calib/*", lambda _: replace(CAMERA, **dummy).text())
    assert figures() == real == (100, real[1])
    assert "without the calibration" in lidar.open_dataset(root).notes[-1]


def test_a_faulty_label_file_of_an_unused_frame_does_no_harm(root):
    expected = content(root, limit=2)
    (root / "training/label_2/000002.txt").write_text("Car 0 0 0\n")
    assert content(root, limit=2) == expected


def test_one_label_behind_the_camera_stops_the_cropping_with_a_note(root):
    (root / "training/label_2/000002.txt").write_text("Car 0 0 0 0 0 0 0 1.5 2 4 0 1.7 -20 0\n")
    dataset = lidar.open_dataset(root)
    assert dataset.scene("000000").view is None
    assert "not cropped" in dataset.notes[-1]


def test_a_placeholder_image_says_nothing_of_the_view(root):
    expected = lidar.open_dataset(root).scene("000001").view.planes
    (root / "training/image_2").mkdir()
    Image.new("RGB", (1, 1)).save(root / "training/image_2/000001.png")
    assert np.array_equal(lidar.open_dataset(root).scene("000001").view.planes, expected)
