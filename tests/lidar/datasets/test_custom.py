import json
import struct

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.datasets.custom.point_fields import read_cloud
from tests.support.formats import cloud_file, point_records, toy_drives, write_custom


@pytest.fixture
def root(tmp_path):
    return write_custom(tmp_path / "data", toy_drives(1, 1))


def only_scene(root, **options):
    dataset = lidar.open_dataset(root, **options)
    return dataset.scene(dataset.frame_ids[0])


def replace_cloud(root, suffix, content):
    (root / "points/d0-0.npy").unlink(missing_ok=True)
    (root / f"points/d0-0{suffix}").write_bytes(content)


@pytest.mark.parametrize("form", ["pcd", "pcd-ascii", "ply", "ply-ascii"])
def test_fields_that_float32_cannot_hold_survive_exactly(tmp_path, form):
    [[frame]] = drives = toy_drives(1, 1)
    frame.points[5, 0], frame.points[-1, :3] = np.nan, frame.boxes[0, :3] + [2.5, 0, 0]
    lidar.attack(
        lidar.open_dataset(write_custom(tmp_path / "data", drives, form)), "blind:0.3", tmp_path / "out"
    )
    path = tmp_path / f"out/points/d0-0.{form[:3]}"
    written, expected = read_cloud(path).records, np.delete(point_records(frame.points), [5, -1])
    assert (written.dtype, b"ascii" in path.read_bytes()[:300]) == (expected.dtype, "ascii" in form)
    assert written[["intensity", "ring", "t"]].tolist() == expected[["intensity", "ring", "t"]].tolist()
    assert ((written != expected) == (expected["intensity"] > 0)).all()


def test_a_float64_matrix_keeps_its_type_and_its_unmoved_values(root, tmp_path):
    points = np.load(root / "points/d0-0.npy").astype(float) + 1e-9
    points = np.asfortranarray(np.column_stack([points, 1.7e9 + np.arange(len(points)) / 7]))
    np.save(root / "points/d0-0.npy", points)
    assert only_scene(root).fields == ("x", "y", "z", "intensity", "field_4")
    lidar.attack(lidar.open_dataset(root), "blind:-0.2", tmp_path / "out")
    written = np.load(tmp_path / "out/points/d0-0.npy")
    np.testing.assert_array_equal(written[:, 3:], points[:, 3:])
    np.testing.assert_array_equal(written[192:], points[192:])


def test_a_compressed_pcd_with_padding_colours_and_a_viewpoint(root, tmp_path):
    """Four points, field after field: literal runs, and back references that overlap their own output."""
    x, colour = struct.pack("<4f", 1, 2, 3, 4), b"\x01\x02\xc3\xff"
    packed = (
        b"\x0f"
        + x
        + b"\xe0\x17\x0f"
        + b"\x00\x00\xa0\x00"
        + b"\x03"
        + colour
        + b"\xe0\x03\x03"
        + b"\x00\xc8\x20\x00"
    )
    header = (
        "FIELDS X y z _ rgb Intensity\r\nSIZE 4 4 4 1 4 1\r\nTYPE F F F U F U\r\nCOUNT 1 1 1 2 1 1\r\n"
        "WIDTH 2\r\nHEIGHT 2\r\nVIEWPOINT 1 0 2 1 0 0 0\r\nDATA binary_compressed\r\n"
    )
    replace_cloud(root, ".PCD", header.encode() + struct.pack("<II", len(packed), 76) + packed)
    lidar.attack(lidar.open_dataset(root), "blind:0.2", tmp_path / "out")
    for scene in map(only_scene, (root, tmp_path / "out")):
        assert (scene.fields[3:], scene.intensity_max, scene.origin.tolist()) == (
            ("intensity", "rgb"),
            255,
            [1, 0, 2],
        )
        assert scene.points[:, :4].tolist() == [[step, step, step, 200] for step in (1, 2, 3, 4)]
    assert read_cloud(tmp_path / "out/points/d0-0.PCD").records["rgb"].tobytes() == colour * 4


def test_a_big_endian_ply_with_faces_and_no_intensity(root):
    header = "ply\nformat binary_big_endian 1.0\ncomment mesh\nelement vertex 1\n"
    header += "".join(f"property double {axis}\n" for axis in "zyx")
    header += "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    replace_cloud(root, ".ply", header.encode() + struct.pack(">3dB", 3, 2, 1, 0))
    assert only_scene(root).points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("form", ["bin", "pcd", "pcd-ascii", "ply", "ply-ascii", "npy"])
def test_a_truncated_cloud_names_its_file(root, form):
    path = root / "points/d0-0.npy"
    content = path.read_bytes() if form == "npy" else cloud_file(np.load(path), form)
    replace_cloud(root, f".{form[:3]}", content[: len(content) // 2 + 1])
    with pytest.raises(InputError, match=r"d0-0\."):
        only_scene(root)


@pytest.mark.parametrize("form", ["pcd", "ply-ascii"])
def test_a_header_that_claims_too_much_is_refused(root, form):
    replace_cloud(
        root, f".{form[:3]}", cloud_file(np.ones((77, 4)), form).replace(b" 77\n", b" 9000000000\n")
    )
    with pytest.raises(InputError, match="past the limit"):
        only_scene(root)


def test_an_array_of_objects_is_not_unpickled(root):
    np.save(root / "points/d0-0.npy", np.array([print], object))
    with pytest.raises(InputError, match=r"not a \.npy file of numbers"):
        only_scene(root)


def test_five_values_a_point_need_their_fields_named(root, tmp_path):
    points = np.load(root / "points/d0-0.npy")[:360]
    replace_cloud(root, ".bin", np.column_stack([points, np.ones(360, "f4")]).tobytes())
    with pytest.raises(InputError, match=r"or 5 or.*askance\.json"):
        only_scene(root)
    (root / "askance.json").write_text(
        '{"fields": ["x", "y", "z", "intensity", "ring"], "origin": [0, 0, 2]}'
    )
    lidar.attack(lidar.open_dataset(root, intensity_max=255), "blind:-0.2", tmp_path / "out")
    scene = only_scene(tmp_path / "out")
    assert (scene.points.shape, scene.fields[4], scene.intensity_max, scene.origin[2]) == (
        (360, 5),
        "ring",
        255,
        2,
    )


def test_labels_as_people_save_them(root):
    expected, path = only_scene(root).objects, root / "labels/d0-0.txt"
    text = (
        "-1 -1 -1 -1 -1 -1 0 DontCare\n" + path.read_text().replace(" ", "\t").replace("\n", " \r\n") + "\r\n"
    )
    path.write_bytes(b"\xef\xbb\xbf" + text.encode())
    for junk in ("points/._d0-0.npy", "points/.DS_Store"):
        (root / junk).write_bytes(b"\0")
    np.testing.assert_array_equal(only_scene(root, split="all").objects.boxes, expected.boxes)
    path.write_text("Car 1 2 3 4 5 6 7\n")
    with pytest.raises(InputError, match=r"line 1.*x y z length width height yaw Name"):
        only_scene(root)
    path.rename(path.with_suffix(".csv"))
    with pytest.raises(InputError, match=r"must hold ID\.txt"):
        only_scene(root)
    (root / "labels/classes.txt").write_text("Car")
    with pytest.raises(InputError, match="needs an empty file"):
        only_scene(root)


@pytest.mark.parametrize("separator", [",", ", ", ";"])
def test_box_files_and_lists_as_spreadsheets_save_them(root, separator):
    def content():
        scene = only_scene(root)
        objects = scene.objects
        return objects.boxes.tolist(), objects.labels.tolist(), objects.track_ids.tolist(), scene.drive_id

    clean = content()
    for path in root.rglob("*.txt"):
        rows = (
            "".join(f'"{cell}"{separator}' for cell in line.split()) for line in path.read_text().splitlines()
        )
        path.write_text("\n".join(["# saved today", *rows]))
    assert content() == clean
    (root / "labels/d0-0.txt").write_text("1,5;2;3;4;2;1,5;0;Car")
    with pytest.raises(InputError, match=r"line 1: 10 values.*decimal points"):
        only_scene(root)


def test_a_class_spelt_in_two_cases_is_one(tmp_path):
    root = write_custom(tmp_path, toy_drives(1, 3))
    (root / "labels/d0-0.txt").write_text((root / "labels/d0-0.txt").read_text().lower())
    assert {name: found.count for name, found in lidar.sizes(lidar.open_dataset(root)).classes.items()} == {
        "Car": 9
    }


@pytest.mark.parametrize("name", ["traffic cone", "a,b;c", '="x"\t+1', " "])
def test_any_predicted_name_is_written_as_one_value(root, tmp_path, name):
    dataset = lidar.open_dataset(root)
    found = lidar.Detections(np.ones((1, 7)), np.array([0.5]), np.array([name]))
    dataset.write_predictions(tmp_path, [("d0-0", found)])
    assert dataset.read_predictions(tmp_path)["d0-0"].scores.tolist() == [0.5]


def test_a_mere_folder_of_clouds_opens_and_points_stands_for_its_root(root, tmp_path):
    assert len(only_scene(root / "points").objects) == 3
    expected = only_scene(root).points
    dataset = lidar.open_dataset((root / "points").rename(tmp_path / "scans"))
    assert not dataset.labelled
    np.testing.assert_array_equal(dataset.scene("d0-0").points, expected)


@pytest.mark.parametrize("fields", [["x", "y", "z"], ["intensity", "x", "y", "z"]])
def test_a_bin_holds_the_fields_that_are_named(root, fields):
    points = np.load(root / "points/d0-0.npy")
    replace_cloud(root, ".bin", points[:, ["xyzi".index(name[0]) for name in fields]].tobytes())
    (root / "askance.json").write_text(json.dumps({"fields": fields}))
    np.testing.assert_array_equal(only_scene(root).points, points[:, : len(fields)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"feilds": []}', "feilds"),
        ('{"fields": ["x", "y", "y"]}', "different names"),
        ('{"intensity_max": 0}', "above 0"),
        ('{"origin": [0, 0, NaN]}', "takes X,Y,Z"),
        ('{"intensity_max": ' + "9" * 5000 + "}", "not valid JSON"),
    ],
    ids=range(5),
)
def test_faulty_settings_are_named(root, text, message):
    (root / "askance.json").write_text(text)
    with pytest.raises(InputError, match=rf"askance\.json.*{message}"):
        only_scene(root)


def test_any_class_is_scored_and_predictions_in_an_empty_frame_are_false(tmp_path):
    [[first, second]] = drives = toy_drives(1, 2)
    boxes, second.boxes = first.boxes.tolist(), np.empty((0, 7))
    root, found = write_custom(tmp_path / "data", drives), tmp_path / "found"
    (root / "labels/d0-0.txt").write_text((root / "labels/d0-0.txt").read_text().replace("Car", "Forklift"))
    found.mkdir()
    (found / "d0-0.txt").write_text("".join(f"{' '.join(map(str, box))} forklift 5\n" for box in boxes))
    evaluation = lidar.evaluate(lidar.open_dataset(root), found)
    assert evaluation.figures["ap"]["Forklift"]["3d"]["all_point"] == pytest.approx(100)
    assert [note[:18] for note in evaluation.notes] == ["1 of 2 frames have", "Forklift: 40 objec"]
    (found / "d0-1.txt").write_text("5 5 0 1 1 1 0 forklift 9\n")
    assert lidar.evaluate(lidar.open_dataset(root), found).figures["ap"]["Forklift"]["3d"][
        "all_point"
    ] == pytest.approx(75)
    for path in found.iterdir():
        path.write_text(path.read_text().replace("forklift", "1"))
    with pytest.raises(InputError, match="names the classes 1; the labels have Forklift"):
        lidar.evaluate(lidar.open_dataset(root), found)
