"""Sensor faults and mounting errors, against cases worked out by hand and real scans."""

from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.lidar import Detections, Objects, Scene
from askance.lidar.attacks import parse_attack
from askance.lidar.harm.criteria import Criteria
from askance.lidar.perturbations import perturb
from askance.lidar.perturbations.beam_numbers import beam_numbers
from askance.lidar.scene import XYZI, Sweeps
from tests.support.formats import write_kitti, write_nuscenes, write_waymo_processed
from tests.support.spinning import ClusterDetector, spinning_drives, spinning_scan
from tests.support.toy_detector import CAMERA, perfect, write_toy_kitti

CAR = np.array([[20.0, 5, -1, 4, 2, 1.5, 0]])


def scene_of(points, **more):
    return Scene("a", np.array(points, np.float32), Objects.checked(CAR, ["Car"]), **more)


def all_round(**more):
    return scene_of(spinning_scan([], (-179.75, 179.75), 720), **more)


def applied(scene, text, seed=0):
    return perturb(scene, parse_attack(text).perturbation, seed, text).scene


def lost_rows(scene, text, seed=0):
    return np.setdiff1d(np.arange(len(scene.points)), applied(scene, text, seed).source_rows)


def with_rings(scene, rings):
    points = np.column_stack([scene.points, rings]).astype(np.float32)
    return replace(scene, points=points, fields=(*XYZI, "ring"))


@pytest.mark.parametrize("numbering", ["none", "from the top", "from the bottom", "as fired", "all 0"])
def test_beams_that_remain_are_evenly_spread(numbering):
    scene = all_round()
    beams = np.arange(len(scene.points)) % 32
    rings = {
        "from the top": beams,
        "from the bottom": 31 - beams,
        "as fired": beams * 5 % 32,
        "all 0": 0 * beams,
    }
    scene = scene if numbering == "none" else with_rings(scene, rings[numbering])
    kept = {count: set(beams[applied(scene, f"beams:{count}").source_rows]) for count in (32, 24, 16, 8, 5)}
    assert [len(each) for each in kept.values()] == list(kept)
    assert (kept[16], kept[8]) == (set(range(0, 32, 2)), set(range(0, 32, 4)))
    assert kept[5] < kept[8] < kept[16] < kept[24]
    with pytest.raises(InputError, match=r"beams:33, on frame a: the sensor has only 32 beams"):
        applied(scene, "beams:33")


def test_beams_are_found_after_the_sensor_is_tilted():
    scene = applied(applied(all_round(), "pitch:3"), "height:0.5")
    assert np.array_equal(beam_numbers(scene)[0], np.arange(len(scene.points)) % 32)


def test_beams_are_found_among_noisy_positions():
    scene = all_round()
    ranges_m = np.linalg.norm(scene.points[:, :3], axis=1, keepdims=True)
    noise_m = np.random.default_rng(0).normal(0, np.radians(0.05), (len(ranges_m), 3)) * ranges_m
    beams, count = beam_numbers(scene.with_points(scene.points[:, :3] + noise_m))
    assert count == 32
    assert (beams == np.arange(len(beams)) % 32).mean() > 0.999


@pytest.mark.parametrize("count", [1, 300, 30_000])
def test_a_scan_without_beams_is_refused(count):
    points = np.random.default_rng(0).uniform([5, -20, -2, 0], [50, 20, 1, 1], (count, 4))
    with pytest.raises(InputError, match="no ring field"):
        applied(scene_of(points), "beams:16")


@pytest.mark.parametrize(("folder", "seen"), [("kitti", 46), ("kitti-360deg", 64)])
def test_real_beams_agree_with_the_order_of_kittis_files(real_data, folder, seen):
    dataset = lidar.open_dataset(real_data / folder, limit=4)
    for frame_id in dataset.frame_ids:
        # Each beam's points are stored together, anticlockwise from straight ahead.
        azimuths = np.arctan2(*dataset.scene(frame_id).points[:, 1::-1].T)
        stored = np.cumsum([0, *((azimuths[:-1] < 0) & (azimuths[:-1] > -2.5) & (azimuths[1:] >= 0))])
        for each in (dataset, lidar.open_dataset(dataset.root, transform="1,0,0.3,2,3,10")):
            beams, count = beam_numbers(each.scene(frame_id))
            assert (count, beams.max() + 1) == (64, seen)
            pairs = np.bincount(64 * stored + beams, minlength=64 * 70)[: 64 * 70].reshape(70, 64)
            assert min(pairs.max(axis=0).sum(), pairs.max(axis=1).sum()) > 0.99 * len(beams)


def test_nuscenes_without_its_ring_field_is_refused_or_recovered(real_data):
    dataset = lidar.open_dataset(real_data / "nuscenes")
    scenes = list(map(dataset.scene, dataset.frame_ids))
    for scene in scenes:
        assert set(applied(scene, "beams:16").points[:, 5]) == set(range(1, 32, 2))
    smeared, sharp = (replace(scene, fields=(*scene.fields[:5], "other")) for scene in scenes)
    with pytest.raises(InputError, match="motion compensation"):
        applied(smeared, "beams:16")
    assert (beam_numbers(sharp)[0] == 31 - sharp.points[:, 5]).mean() > 0.99


@pytest.mark.parametrize(("mild", "worse"), [("dropout:0.1", "dropout:0.3"), ("blocked:36", "blocked:108")])
def test_what_a_mild_fault_takes_a_worse_one_takes_too(mild, worse):
    scene = all_round()
    few, many = lost_rows(scene, mild), lost_rows(scene, worse)
    assert np.array([len(few), len(many)]) / len(scene.points) == pytest.approx([0.1, 0.3], abs=0.01)
    assert set(few) < set(many)
    assert set(few) != set(lost_rows(scene, mild, seed=1))
    assert set(few) != set(lost_rows(replace(scene, frame_id="b"), mild))


def two_sweeps():
    """The same scan twice. For the older, the sensor stood at (-5, 1) and pointed 90° to the left."""
    newest = all_round().points
    older = np.column_stack([-newest[:, 1] - 5, newest[:, 0] + 1, newest[:, 2:]])
    poses, origins = np.tile(CAR[:, [0, 1, 2, 6]], (2, 1, 1)), np.array([[0.0, 0, 0], [-5, 1, 0]])
    sweeps = Sweeps(np.arange(3) * len(newest), poses, origins, np.array([0, np.pi / 2]))
    return scene_of(np.concatenate([newest, older]), sweeps=sweeps)


def test_jitter_keeps_points_on_the_rays_of_their_own_sweep():
    scene = two_sweeps()
    after = applied(scene, "jitter:0.04")
    for rows, _, origin in scene.each_sweep():
        old, new = (each.points[rows, :3] - origin for each in (scene, after))
        old_m, new_m = (np.linalg.norm(each, axis=1, keepdims=True) for each in (old, new))
        np.testing.assert_allclose(new / new_m, old / old_m, atol=1e-5)
        assert [(new_m - old_m).mean(), (new_m - old_m).std()] == pytest.approx([0, 0.04], abs=0.001)


def test_dirt_stays_put_on_the_sensor():
    scene = two_sweeps()
    newest, older = np.split(lost_rows(scene, "blocked:20"), 2)
    assert len(newest) == 40 * 32
    assert np.array_equal(older - len(scene.points) // 2, newest)
    assert len(applied(scene, "blocked:360").points) == 0


@pytest.mark.parametrize("seed", range(8))
def test_dirt_lies_within_what_was_labelled_or_scanned(seed):
    # The camera sees 41° to either side.
    for scene, low, high in (
        (all_round(view=CAMERA.view), -41, 41),
        (scene_of(spinning_scan([], (150, 210))), 150, 210),
    ):
        x, y = scene.points[lost_rows(scene, "blocked:20", seed), :2].T
        degrees = (np.degrees(np.arctan2(y, x)) - low + 0.1) % 360
        assert np.ptp(degrees) == pytest.approx(20, abs=1.3)
        assert degrees.max() < high - low + 0.2


def test_intensity_stays_in_its_range_and_whole_if_it_was():
    def drifted(values, top, factor):
        scene = scene_of([[9, 0, 0, value] for value in values], intensity_max=top)
        return applied(scene, f"intensity:{factor}").points[:, 3]

    assert drifted([0.2, 0.7], 1, 2) == pytest.approx([0.4, 1])
    assert drifted([0, 1], 1, 0.25) == pytest.approx([0, 0.25])
    assert drifted([7, 255], 255, 0.25) == pytest.approx([2, 64])
    with pytest.raises(InputError, match="no intensity"):
        applied(scene_of([[9, 0, 0]], fields=XYZI[:3]), "intensity:0.5")


@pytest.mark.parametrize(
    ("text", "heading", "rises"),
    [
        # A sensor that looks down sees the road ahead rise; with its right side down, the road on the right.
        ("pitch:1", 0, [0.349, 0, 0]),
        ("roll:1", 0, [0, -0.349, 0]),
        ("height:0.5", 0, [-0.5, -0.5, -0.5]),
        ("pitch:1", np.pi / 2, [0, 0.349, 0]),
        ("roll:1", np.pi / 2, [0.349, 0, 0]),
    ],
)
def test_the_signs_of_mounting_errors(text, heading, rises):
    origin = np.array([1.0, 0, 2])
    scene = scene_of(origin + np.diag([20, 20, -2]), fields=XYZI[:3], origin=origin, heading=heading)
    assert applied(scene, text).points[:, 2] - scene.points[:, 2] == pytest.approx(rises, abs=1e-3)


def test_labels_views_and_sweeps_move_with_the_points():
    scene = replace(two_sweeps(), view=CAMERA.view, dont_care=(CAMERA.frustum(100, 190, 400, 260),))
    points = scene.points.copy()
    points[0, :3], points[1, :3] = CAR[0, :3], scene.sweeps.origins[1]
    scene = replace(scene, points=points)
    after = applied(scene, "pitch:5")
    for moved in (after.objects.boxes[0, :3], after.sweeps.poses[1, 0, :3]):
        assert moved == pytest.approx(after.points[0, :3])
    assert after.sweeps.origins[1] == pytest.approx(after.points[1, :3])
    for old, new in (scene.view, after.view), (*scene.dont_care, *after.dont_care):
        assert np.array_equal(old.holds_points(scene.points), new.holds_points(after.points))
        assert not np.array_equal(old.holds_points(scene.points), old.holds_points(after.points))


def test_a_detector_that_follows_the_scene_loses_no_ap_and_the_same_cars_are_judged(tmp_path):
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "data", frames=15))
    attacks, criteria = ["height:10", "height:-3", "pitch:1", "roll:-3"], Criteria(zone_m=30.0)
    clean, *moved = lidar.audit(dataset, perfect(), attacks, criteria=criteria).rows
    assert clean.ap > 50
    assert 15 < clean.objects_judged < 30
    for row in moved:
        assert (row.recall, row.ap, row.objects_judged) == (100, clean.ap, clean.objects_judged)


def test_one_that_ignores_the_move_loses_it_all(tmp_path):
    dataset = lidar.open_dataset(write_toy_kitti(tmp_path / "data", frames=15))

    def on_the_usual_road(clouds):
        found = perfect()(clouds)
        return [
            Detections.checked([[*box[:2], -0.95, *box[3:]] for box in each.boxes], each.scores, each.labels)
            for each in found
        ]

    clean, raised = lidar.audit(dataset, on_the_usual_road, ["height:0.5"]).rows
    assert (clean.recall, raised.recall, raised.ap) == (100, 0, 0)


def test_the_zone_lies_ahead_of_a_nuscenes_vehicle(tmp_path):
    # Both cars stand at positive x, which is to the right there. One is ahead, at positive y.
    dataset = lidar.open_dataset(write_nuscenes(tmp_path, spinning_drives(drives=1)))
    for zone, judged in ((0, 50, -20, 0), 1), ((-50, 50, 0, 20), 0):
        [row] = lidar.audit(dataset, ClusterDetector(), [], criteria=Criteria(zone_m=zone), check=False).rows
        assert row.objects_judged == judged


def test_a_kitti_copy_keeps_its_labels_on_their_points_and_in_the_image(tmp_path):
    dataset = lidar.open_dataset(write_kitti(tmp_path / "data", spinning_drives()))
    lidar.attack(dataset, "pitch:2+height:1", tmp_path / "copy", check=False)
    expected = lidar.attack_scene(dataset, "000000", "pitch:2+height:1", check=False)
    copied = lidar.open_dataset(tmp_path / "copy").scene("000000")
    np.testing.assert_allclose(copied.objects.boxes, expected.objects.boxes, atol=1e-5)
    np.testing.assert_allclose(copied.view.planes, expected.view.planes, atol=1e-6)
    old, new = (
        np.loadtxt(tmp_path / name / "training/label_2/000000.txt", usecols=range(4, 8))
        for name in ("data", "copy")
    )
    np.testing.assert_allclose(new, old, atol=3)


def test_points_added_to_a_waymo_copy_are_outside_its_no_label_zones(tmp_path, monkeypatch):
    monkeypatch.setitem(lidar.PERTURBATIONS, "add", lambda: lambda scene, rng: scene.adding([[5, 0, 0]]))
    dataset = lidar.open_dataset(write_waymo_processed(tmp_path / "data", spinning_drives()))
    lidar.attack(dataset, "add", tmp_path / "copy", check=False)
    assert {flag for path in (tmp_path / "copy").rglob("0000.npy") for flag in np.load(path)[:, 5]} == {-1}
