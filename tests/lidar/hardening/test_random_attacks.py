import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from askance import lidar
from askance.errors import InputError
from askance.geometry.containment import box_members, box_owners
from askance.lidar.attacks import SizeAttack
from askance.lidar.hardening import RandomAttacks
from askance.report.hardening import hardening_page
from tests.support.formats import LABELLED_WRITERS, toy_drives
from tests.support.training import write_yard

MODULE = "python:tests.lidar.hardening.test_random_attacks"


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    return lidar.open_dataset(write_yard(tmp_path_factory.mktemp("yard")))


def drawn(dataset, attacks, count, **options):
    transform, rng = RandomAttacks.fit(dataset, attacks, **options), np.random.default_rng(0)
    scene = dataset.scene(dataset.frame_ids[0])
    return scene, [transform.apply(scene, rng) for _ in range(count)]


def counts(scene):
    return np.bincount(box_members(scene.points, scene.objects.boxes)[1], minlength=len(scene.objects))


def erase_left():
    return lambda scene, rng: scene.keeping(scene.points[:, 1] < 0)


class ToFourMetres(SizeAttack):
    def scales(self, objects, rules):
        return np.column_stack([4 / objects.boxes[:, 3], np.ones((len(objects), 2))])


def test_a_quarter_stays_clean_and_severities_are_even_up_to_the_amount(yard):
    scene, results = drawn(yard, ["pitch:2", "fog:50"], 400)
    amounts = {kind: [] for kind in ("", "pitch", "fog")}
    for attacked, name in results:
        kind, _, amount = name.partition(":")
        amounts[kind].append(float(amount or 0))
        assert (attacked is scene) == (not name)
    assert [len(each) / 400 for each in amounts.values()] == pytest.approx([0.25, 0.375, 0.375], abs=0.075)
    assert stats.kstest(amounts["pitch"], "uniform", (-2, 4)).pvalue > 0.01
    assert stats.kstest(50 / np.array(amounts["fog"]), "uniform").pvalue > 0.01


def test_a_set_draws_each_member_and_notes_those_that_cannot_apply(yard):
    _, results = drawn(yard, "weather+sensor", 60, clean_share=0)
    first, second = ({name.split("+")[link].split(":")[0] for _, name in results} for link in range(2))
    assert first == {"fog", "rain", "snow"}
    assert second == {"dropout", "jitter", "intensity", "blocked", "pitch", "roll", "height"}
    assert RandomAttacks.fit(yard, "sensor").notes[0].startswith("beams is left out")


@pytest.mark.parametrize(("name", "span"), [("blind:0.3", (1, 1.3)), ("model:0.3", (0.7, 1.3))])
def test_each_object_draws_its_own_scale(yard, name, span):
    scene, results = drawn(yard, name, 50, clean_share=0)
    scales = np.array([attacked.objects.sizes_m / scene.objects.sizes_m for attacked, _ in results])
    assert (scales.min(), scales.max()) == pytest.approx(span, abs=0.03)
    assert abs(np.corrcoef(scales.T)[0, 1]) < 0.4


def test_an_attack_that_chooses_sizes_gives_them_in_full(yard):
    _, [(attacked, _)] = drawn(yard, f"{MODULE}:ToFourMetres", 1, clean_share=0)
    np.testing.assert_allclose(attacked.objects.boxes[:, 3], 4)


@pytest.mark.parametrize(
    ("attacks", "options", "message"),
    [
        ([], {}, "at least one"),
        ("smog:1", {}, "no attack"),
        ("beams:16", {}, "ring"),
        ("fog:9", {"clean_share": 1}, "share"),
    ],
)
def test_what_cannot_work_is_refused_at_once(yard, attacks, options, message):
    with pytest.raises(InputError, match=message):
        RandomAttacks.fit(yard, attacks, **options)


def test_an_object_that_would_lose_every_point_keeps_them(yard):
    scene, [(attacked, _)] = drawn(yard, f"{MODULE}:erase_left", 1, clean_share=0)
    kept = (scene.points[:, 1] < 0) | (box_owners(scene.points, scene.objects.boxes) >= 0)
    assert 0 < kept.sum() < len(kept)
    np.testing.assert_array_equal(attacked.points, scene.points[kept])
    np.testing.assert_array_equal(attacked.source_rows, np.flatnonzero(kept))


def test_a_trainers_boxes_move_with_its_points_and_further_columns_pass_through(yard):
    scene, transform = yard.scene("000000"), RandomAttacks.fit(yard, "pitch:3+height:1", clean_share=0)
    points = np.column_stack([scene.points, np.arange(len(scene.points))])
    boxes = np.column_stack([scene.objects.boxes, [5, 6]])
    boxes[:, 2] -= boxes[:, 5] / 2
    new_points, new = transform(points, boxes, ["Car"] * 2, np.random.default_rng(3), bottom_centred=True)
    shifts = [(new_points - points)[box_owners(points, scene.objects.boxes) == row, :3] for row in (0, 1)]
    assert abs(shifts[0][:, 2].mean()) > 0.1
    np.testing.assert_allclose((new - boxes)[:, :3], [each.mean(axis=0) for each in shifts], atol=0.06)
    np.testing.assert_array_equal(new_points[:, 4], points[:, 4])
    np.testing.assert_array_equal(new[:, 7], [5, 6])


def test_an_unpickled_transform_attacks_a_frame_without_objects_or_pytorch(yard):
    script = (
        "import pickle, sys; sys.modules['torch'] = None; attack = pickle.load(sys.stdin.buffer);"
        "print(attack([[9, 0, 0]], [], [])[0][0, 2])"
    )
    packed = pickle.dumps(RandomAttacks.fit(yard, "height:1", clean_share=0))
    assert 0 < abs(float(subprocess.check_output([sys.executable, "-c", script], input=packed))) <= 1


def test_objects_off_the_beams_are_thinned_with_the_rest(real_data):
    dataset = lidar.open_dataset(real_data / "kitti", "train", limit=1)
    scene, rng = dataset.scene(dataset.frame_ids[0]), np.random.default_rng(0)
    box = np.array([[9, 0, -0.6, 4, 6, 1.5, 0]])
    cloud = rng.uniform([7.1, -2.9, -1.3], [10.9, 2.9, 0.1], (30_000, 3))
    scene = replace(scene.adding(cloud), objects=lidar.Objects(box, np.array(["Car"])), source_rows=None)
    transform = RandomAttacks.fit(dataset, "beams:16", clean_share=0)
    for _ in range(3):
        attacked, name = transform.apply(scene, rng)
        assert counts(attacked)[0] / counts(scene)[0] == pytest.approx(int(name[6:]) / 64, abs=0.12)


def test_an_export_holds_what_its_manifest_says(yard, tmp_path):
    manifest = lidar.harden(yard, tmp_path, attacks=["height:1", f"{MODULE}:erase_left"], page=hardening_page)
    copy, named = lidar.open_dataset(tmp_path, "all"), manifest.settings["frame_attacks"]
    assert (manifest.settings["sigma"], sum(manifest.settings["frames_by_attack"].values())) == (None, 20)
    assert len(manifest.settings["frames_by_attack"]) == 3
    for frame in manifest.frames:
        scene, source, name = (
            copy.scene(frame.frame_id),
            yard.scene(frame.source_frame_id),
            named.get(frame.frame_id, ""),
        )
        rise = -float(name[7:]) if name.startswith("height") else 0
        np.testing.assert_allclose(scene.objects.boxes, source.objects.boxes + rise * np.eye(7)[2], atol=0.01)
        assert (len(scene.points) < len(source.points)) == name.startswith("python")
        assert (counts(scene) > 0.9 * counts(source)).all()
    assert "Hardened against height:1" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("form", ["kitti-tracking", "kitti-raw", "nuscenes", "waymo-processed", "npy"])
def test_frames_of_one_drive_are_each_tilted_with_their_labels(form, tmp_path):
    source = lidar.open_dataset(LABELLED_WRITERS[form](tmp_path / "data", toy_drives(1, 3)))
    attacks = "height:2+pitch:1+removal:45"
    manifest = lidar.harden(source, tmp_path / "out", 0.2, attacks=attacks, clean_share=0, copies=1)
    copy = lidar.open_dataset(tmp_path / "out", "all")
    for frame in manifest.frames:
        scene = copy.scene(frame.frame_id)
        np.testing.assert_allclose(scene.objects.boxes[:, :6], np.array(frame.boxes)[:, :6], atol=0.02)
        assert counts(scene).min() > 0
    assert np.ptp([frame.boxes[0][2] for frame in manifest.frames]) > 0.2
