import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.io.clouds import read_raw_scan
from askance.lidar.datasets.label_check import check_labels
from tests.support.formats import Frame, write_custom, write_kitti
from tests.support.toy_detector import GROUND_Z, perfect

CARS = np.array(
    [[12, 3, 0, 4.2, 1.8, 1.5, 0.5], [20, -4, 0, 3.9, 1.7, 1.5, 1.1], [28, 6, 0, 4.6, 1.9, 1.6, 2.5]]
)
CARS[:, 2] = GROUND_Z + CARS[:, 5] / 2
Z = np.eye(7)[2]


def scan(boxes=CARS):
    rng, clouds = np.random.default_rng(0), []
    for x, y, z, *sides, yaw in boxes:
        u, v, w = (rng.uniform(-0.49, 0.49, (200, 3)) * sides).T
        clouds.append(
            np.column_stack(
                [x + u * np.cos(yaw) - v * np.sin(yaw), y + u * np.sin(yaw) + v * np.cos(yaw), z + w]
            )
        )
    clouds.append(rng.uniform([5, -10, GROUND_Z], [35, 10, GROUND_Z], (2000, 3)))
    return np.pad(np.concatenate(clouds), [(0, 0), (0, 1)], constant_values=0.5).astype(np.float32)


def custom(root, boxes):
    return write_custom(root, [[Frame(scan(), boxes)]])


def kitti(root, change=None):
    """`change` edits the (cars, 14) numbers that follow the class name."""
    write_kitti(root, [[Frame(scan(), CARS)]])
    if change:
        path = root / "training/label_2/000000.txt"
        change(values := np.loadtxt(path, usecols=range(1, 15)))
        path.write_text("".join(f"Car {' '.join(map(str, row))}\n" for row in values))
    return root


def causes(root):
    with pytest.raises(InputError, match="--no-check") as refusal:
        check_labels(lidar.open_dataset(root))
    return str(refusal.value).partition("Likely cause: ")[2].split("; and ")


def lowered(boxes):
    return boxes - Z * boxes[:, 5:6] / 2


x, y, z, length, width, height, yaw = CARS.T
MISTAKES = {
    "y is mirrored": CARS * [1, -1, 1, 1, 1, 1, -1],
    "x and y are swapped": np.column_stack([y, x, z, length, width, height, np.pi / 2 - yaw]),
    "turned 90° to the left": np.column_stack([-y, x, z, length, width, height, yaw + np.pi / 2]),
    "camera's frame": np.column_stack([-y, height / 2 - z, x, length, width, height, -yaw - np.pi / 2]),
    "height too low": lowered(CARS),
    "1.7 m too high": CARS + 1.8 * Z,
    "off by about +2 m in x + 1.7 m too high": CARS + np.array([2, 0, 1.7, 0, 0, 0, 0]),
    "length and width": CARS[:, [0, 1, 2, 4, 3, 5, 6]],
    "length and height": CARS[:, [0, 1, 2, 5, 4, 3, 6]],
    "half lengths": CARS / [1, 1, 1, 2, 2, 2, 1],
    "degrees": np.column_stack([CARS[:, :6], np.degrees(yaw)]),
    "wrong sign": CARS * [1, 1, 1, 1, 1, 1, -1],
    "millimetres": CARS * [*[1000] * 6, 1],
    "feet": CARS * [*[3.281] * 6, 1],
    "length and width + y is mirrored + too low": lowered(CARS)[:, [0, 1, 2, 4, 3, 5, 6]]
    * [1, -1, 1, 1, 1, 1, -1],
    "centimetres + degrees": CARS * [*[100] * 6, 180 / np.pi],
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_mistake_is_named_and_no_other(tmp_path, mistake):
    for words, cause in zip(mistake.split(" + "), causes(custom(tmp_path, MISTAKES[mistake])), strict=True):
        assert words in cause


@pytest.mark.parametrize(
    ("columns", "values", "words"),
    [
        (slice(10, 14), CARS[:, [0, 1, 2, 6]], "in the LiDAR's frame"),
        (13, np.degrees(-yaw - np.pi / 2), "degrees"),
        (11, -z - 0.1, "height too high"),
    ],
)
def test_mistakes_in_kittis_own_columns(tmp_path, columns, values, words):
    [cause] = causes(kitti(tmp_path, lambda stored: stored.__setitem__((slice(None), columns), values)))
    assert words in cause


def test_a_yaw_of_the_wrong_sign_is_found_amid_parallel_traffic(tmp_path):
    parallel = Frame(scan(CARS * [1, 1, 1, 1, 1, 1, 0]), CARS * [1, 1, 1, 1, 1, 1, 0])
    write_custom(tmp_path, [[Frame(scan(), MISTAKES["wrong sign"]), *[parallel] * 15]])
    assert causes(tmp_path)[0].startswith("yaw has the wrong sign.")


@pytest.mark.parametrize(("step", "neighbour"), [(1, "previous"), (-1, "next")])
def test_labels_that_are_one_frame_out_are_found(tmp_path, step, neighbour):
    drive = [CARS - np.eye(7)[0] * 0.6 * frame for frame in range(7)]
    frames = [Frame(scan(drive[frame]), drive[frame + step]) for frame in range(1, 6)]
    with pytest.raises(InputError, match=f"4 of 5 scans fit the {neighbour} frame's labels"):
        check_labels(lidar.open_dataset(write_custom(tmp_path / "out", [frames])))
    check_labels(
        lidar.open_dataset(write_custom(tmp_path / "in", [[Frame(scan(own), own) for own in drive]]))
    )


def test_people_show_that_width_and_height_are_exchanged(tmp_path):
    people = np.column_stack([x, y, z, [[0.8, 0.6, 1.7]] * 3, yaw])
    write_custom(tmp_path, [[Frame(scan(people), people[:, [0, 1, 2, 3, 5, 4, 6]])]])
    for path in tmp_path.glob("labels/*"):
        path.write_text(path.read_text().replace("Car", "Pedestrian"))
    assert causes(tmp_path)[0].startswith("swapped width and height.")


@pytest.mark.parametrize("place", [(4000, 900), (100, 60)])
def test_no_cause_is_made_up_for_labels_in_a_maps_frame(tmp_path, place):
    with pytest.raises(InputError, match=r"none holds a point\. No usual mix-up"):
        check_labels(lidar.open_dataset(custom(tmp_path, CARS + np.array([*place, 0, 0, 0, 0, 0]))))


def test_labels_that_hold_points_only_by_chance_are_refused(tmp_path):
    rng = np.random.default_rng(0)
    strewn = [CARS + np.pad(rng.uniform(-8, 8, (3, 2)), [(0, 0), (0, 5)]) for _ in range(12)]
    write_custom(tmp_path, [[Frame(scan(), boxes) for boxes in strewn]])
    with pytest.raises(InputError, match=r"fit their points poorly\. No usual mix-up"):
        check_labels(lidar.open_dataset(tmp_path))


def test_far_and_empty_labels_and_unwrapped_angles_pass(tmp_path):
    far = np.array([[60 + 6 * row, 0, -1, 4, 1.8, 1.5, 0] for row in range(20)])
    boxes = np.vstack([CARS + np.eye(7)[6] * 4 * np.pi, far])
    assert lidar.sizes(lidar.open_dataset(custom(tmp_path, boxes))).classes["Car"].count == 23


def test_an_attack_may_make_cars_wider_than_long(tmp_path):
    lidar.attack(lidar.open_dataset(kitti(tmp_path / "data")), "blind:-0.6,0.5,0", tmp_path / "out")
    length_m, width_m, _ = (
        lidar.sizes(lidar.open_dataset(tmp_path / "out")).classes["Car"].mean_length_width_height_m
    )
    assert width_m > 1.5 * length_m


CALLS = {
    "sizes": lambda data, out, **check: lidar.sizes(data, **check),
    "evaluate": lambda data, out, **check: lidar.evaluate(data, lidar.detect(data, perfect()), **check),
    "attack": lambda data, out, **check: lidar.attack(data, "blind:0.2", out, **check),
    "harden": lambda data, out, **check: lidar.harden(data, out, copies=1, **check),
    "audit": lambda data, out, **check: lidar.audit(data, perfect(), [], **check),
}


@pytest.mark.parametrize("call", CALLS)
def test_each_use_of_labels_is_guarded_unless_told_not_to(tmp_path, call):
    data, out = (
        lidar.open_dataset(custom(tmp_path / "data", lowered(CARS)), transform="0,0,-1,0,0,90"),
        tmp_path / "out",
    )
    with pytest.raises(InputError, match="height too low"):
        CALLS[call](data, out)
    assert not out.exists()
    assert CALLS[call](data, out, check=False) is not None


def test_prediction_audits_and_training_are_guarded(tmp_path):
    data = lidar.open_dataset(custom(tmp_path / "data", lowered(CARS)))
    with pytest.raises(InputError, match="height too low"):
        lidar.audit_predictions(data, {"clean": tmp_path})
    with pytest.raises(InputError, match="height too low"):
        lidar.train(data, tmp_path / "net.pth", arch="compact")


def test_sizes_that_cannot_be_are_refused_without_scans(tmp_path):
    root = kitti(tmp_path, lambda stored: stored.__setitem__((slice(None), [8, 9]), stored[:, [9, 8]]))
    (root / "training/velodyne/000000.bin").unlink()
    with pytest.raises(InputError, match="3 of 3 vehicles are wider than they are long"):
        lidar.sizes(lidar.open_dataset(root, labels_only=True))


@pytest.mark.parametrize(
    ("column", "values", "recall", "note"),
    [
        (0, [41, 7, 0], 100 / 3, "truncation column holds values up to 41"),
        (1, [250, 90, 0], 100 / 3, "occlusion column holds values up to 250"),
        (0, [1, 0.8, 0], 100, "leaves out 2 of the 3 labels of its classes: 2 with truncation above 0.5"),
    ],
)
def test_no_label_leaves_the_ap_unsaid(tmp_path, column, values, recall, note):
    data = lidar.open_dataset(
        kitti(tmp_path, lambda stored: stored.__setitem__((slice(None), column), values))
    )
    result = lidar.evaluate(data, {"000000": lidar.Detections.checked(CARS[2:], [0.9], ["Car"])})
    assert result.figures["ap"]["Car"]["3d"]["recall"]["hard"] == pytest.approx(recall)
    assert note in " ".join(result.notes)


def test_labels_of_other_classes_are_counted(tmp_path):
    path = kitti(tmp_path / "data") / "training/label_2/000000.txt"
    path.write_text(path.read_text().replace("Car", "PKW", 1))
    data = lidar.open_dataset(tmp_path / "data")
    for notes in (
        lidar.evaluate(data, {"000000": lidar.Detections.empty()}).notes,
        lidar.attack(data, "blind:0.2", tmp_path / "out").settings["notes"],
        lidar.audit(data, perfect(), []).results.notes,
    ):
        assert any(note.startswith("1 of 3 labels") and note.endswith("1 PKW.") for note in notes)


def test_calibrations_with_unusable_spare_matrices_and_square_ones(tmp_path):
    path = kitti(tmp_path) / "training/calib/000000.txt"
    lines = dict(line.split(":") for line in path.read_text().splitlines())
    lines |= {"Tr_imu_to_velo": "", "P0": " nan", "Tr_velo_to_cam": lines["Tr_velo_to_cam"] + " 0 0 0 1"}
    path.write_text("".join(f"{key}:{values}\n" for key, values in lines.items()))
    np.testing.assert_allclose(lidar.open_dataset(tmp_path).objects("000000").boxes, CARS, atol=1e-6)


def test_waymo_in_mmdetection3ds_layout_is_refused(tmp_path):
    calibration = kitti(tmp_path / "calib") / "training/calib/000000.txt"
    calibration.write_text(calibration.read_text().replace("Tr_velo_to_cam", "Tr_velo_to_cam_0"))
    for name in ("label_0", "label_all"):
        (tmp_path / "folders/training" / name).mkdir(parents=True)
    for root in (tmp_path / "calib", kitti(tmp_path / "folders")):
        with pytest.raises(InputError, match="MMDetection3D"):
            lidar.open_dataset(root)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda points, file: points.astype(float).tofile(file), "float64"),
        (lambda points, file: (points[:-1, :3].astype(float) / 3).tofile(file), "float64"),
        (lambda points, file: points.round().astype(float).tofile(file), "float64"),
        (lambda points, file: points.astype(">f4").tofile(file), "big-endian"),
        (lambda points, file: (points * 1000).astype("<i4").tofile(file), "integers"),
        (lambda points, file: np.savetxt(file, points), "text"),
        (lambda points, file: np.save(file, points), r"\.npy"),
    ],
)
def test_a_scan_that_is_not_float32_is_named(tmp_path, write, words):
    with (tmp_path / "scan.bin").open("wb") as file:
        write(scan(), file)
    with pytest.raises(InputError, match=words):
        read_raw_scan(tmp_path / "scan.bin", 4)


@pytest.mark.parametrize("name", ["kitti", "kitti-360deg", "kitti-tracking", "nuscenes"])
def test_real_labels_pass(real_data, name):
    assert lidar.sizes(lidar.open_dataset(real_data / name, labels_only=True)).frames
