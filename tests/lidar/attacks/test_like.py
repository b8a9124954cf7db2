import json
import pickle

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar.attacks import Rules, parse_attack
from askance.lidar.datasets.label_table import LabelTable
from tests.support.toy_detector import rigid, write_toy_kitti


def objects_of(sides, labels):
    boxes = [[10 + 8 * row, 0, 0, *each, 0] for row, each in enumerate(sides)]
    return lidar.Objects.checked(boxes, labels)


def write_other(root, sides, labels):
    """One frame in the custom layout, with points in each box."""
    boxes = objects_of(sides, labels).boxes
    for folder in ("points", "labels"):
        (root / folder).mkdir(parents=True)
    points = (
        boxes[:, :3] + np.random.default_rng(0).uniform(-0.45, 0.45, (50, 1, 3)) * boxes[:, 3:6]
    ).reshape(-1, 3)
    np.save(root / "points/0.npy", np.pad(points, [(0, 0), (0, 1)]).astype(np.float32))
    lines = (" ".join([*map(str, box), label]) for box, label in zip(boxes, labels, strict=True))
    (root / "labels/0.txt").write_text("\n".join(lines))
    return root


@pytest.fixture
def other(tmp_path):
    sides = [(4, 2.2, 1.5), (5, 2.0, 1.9), (6, 1.8, 1.7), (7, 1.6, 2.1), (9, 2.5, 3)]
    return write_other(tmp_path / "sun+rain@noon", sides, ["vehicle"] * 4 + ["bus"])


def resized(objects, text, classes=("Car",)):
    return objects.boxes[:, 3:6] * parse_attack(f"like:{text}").scales(objects, Rules(classes))


def test_each_side_takes_the_others_size_of_its_rank(other):
    objects = objects_of([(4.4, 1.5, 1.4), (3.6, 1.7, 1.4), (1.8, 0.6, 1.7)], ["Car", "Car", "Cyclist"])
    expected = [(6.5, 1.7, 1.8), (4.5, 2.1, 1.8), (1.8, 0.6, 1.7)]
    np.testing.assert_allclose(resized(objects, other, ("Car", "Cyclist")), expected)
    np.testing.assert_allclose(resized(objects[:1], other), [(5.5, 1.9, 1.8)])


def test_a_dataset_like_itself_is_untouched(tmp_path):
    root = write_toy_kitti(tmp_path / "kitti", frames=4, spread=0.05)
    objects = LabelTable.of_labels(lidar.open_dataset(root)).objects
    assert np.array_equal(resized(objects, root), objects.boxes[:, 3:6])
    with pytest.raises(InputError, match="winter"):
        parse_attack(f"like:{root}@winter")


def test_what_cannot_be_used_is_refused(other):
    with pytest.raises(InputError, match="no class that plainly means Tram; it has bus, vehicle"):
        resized(objects_of([(15, 2.5, 3)], ["Tram"]), other, ("Tram",))
    (other / "askance.json").write_text('{"class_map": {"bus": "Tram"}}')
    np.testing.assert_allclose(resized(objects_of([(15, 2.5, 3)], ["Tram"]), other, ("Tram",)), [(9, 2.5, 3)])
    for text, message in [("like", "needs another dataset"), ("like:nowhere", "like:nowhere: there is no")]:
        with pytest.raises(InputError, match=message):
            parse_attack(text)


def test_the_sizes_are_recorded_by_an_audit_and_by_a_copy(other, tmp_path):
    root = write_toy_kitti(tmp_path / "kitti", frames=2, spread=0.05)
    for path in root.glob("training/label_2/*"):
        path.write_text(path.read_text().replace("Car", "Cyclist", 1))
    dataset, chain = lidar.open_dataset(root), f"like:{other}+dropout:0.1"
    notes = lidar.attack(dataset, chain, tmp_path / "out").settings["notes"]
    copied = LabelTable.of_labels(lidar.open_dataset(tmp_path / "out")).objects
    np.testing.assert_allclose(copied.boxes[copied.labels == "Car", 3:6].mean(0), (5.5, 1.9, 1.8), atol=0.01)
    for part in (
        str(other),
        "Car from 4 of vehicle (mean 5.50 × 1.90 × 1.80 m)",
        "leaves Cyclist",
        "only part",
    ):
        assert part in " ".join(notes)
    assert set(notes) <= set(lidar.audit(dataset, rigid(), [chain], check=False).results.notes)


def test_the_other_dataset_is_never_written_over(tmp_path):
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "kitti", frames=2))
    lidar.attack(dataset, "blind:0.1", tmp_path / "larger")
    with pytest.raises(InputError, match="larger"):
        lidar.attack(dataset, f"like:{tmp_path / 'larger'}", tmp_path / "larger")


def test_two_datasets_are_compared(other, tmp_path, run_cli):
    ours = write_other(
        tmp_path / "a", [(4, 1.9, 1.4), (6, 1.9, 1.6), (2, 0.6, 1.7)], ["Car", "Car", "Cyclist"]
    )
    compared = json.loads(run_cli("lidar", "sizes", ours, other, "--json").out)
    [(name, cars)] = compared["classes"].items()
    assert (name, cars["other_class"], cars["other_sizes"]["count"]) == ("Car", "vehicle", 4)
    assert cars["length_width_height_ratios"] == pytest.approx([1.1, 1, 1.2])
    assert [note.split(": ")[1] for note in compared["notes"][:2]] == ["Cyclist.", "bus."]
    assert "+10.0%" in run_cli("lidar", "sizes", ours, other).out
    assert lidar.compare_sizes(*[lidar.open_dataset(ours)] * 2).classes["Car"].phi == 0


def test_kittis_cars_take_the_sizes_of_nuscenes(real_data):
    ours, theirs = (
        LabelTable.of_labels(lidar.open_dataset(real_data / name, labels_only=True)).objects
        for name in ("kitti", "nuscenes")
    )
    attack = pickle.loads(pickle.dumps(parse_attack(f"like:{real_data / 'nuscenes'}")))
    new = (ours.boxes[:, 3:6] * attack.scales(ours, Rules(("Car",))))[ours.labels == "Car"]
    wanted = theirs.boxes[theirs.labels == "car", 3:6]
    np.testing.assert_allclose(new.mean(axis=0), wanted.mean(axis=0))
    np.testing.assert_allclose(
        *(np.quantile(each, [0.1, 0.5, 0.9], axis=0) for each in (new, wanted)), rtol=0.02
    )
