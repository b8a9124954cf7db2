"""Hazards, phantoms and tracks, on frames and answers that are stated by hand."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from shapely import LineString, Polygon

from askance import lidar
from askance.cli.attack_options import AttackOptions
from askance.errors import InputError
from askance.geometry import box_corners
from askance.lidar.auditing.rare_events import count_mean
from askance.lidar.harm.criteria import Criteria
from askance.lidar.harm.hazards import support_distances_m
from askance.metrics.intervals import Resampling
from tests.support.toy_detector import CAMERA, car_points


def box(x, y=0.0, length=4.0, width=1.8, yaw=0.0):
    return [x, y, -0.95, length, width, 1.5, yaw]


def write(root, frames, labelled=True, empty=(), extra_line=""):
    """Each frame is a list of (class, box). Its first point holds its number; `empty` objects get none."""
    for folder in ("velodyne", "calib", *["label_2"] * labelled):
        (root / "training" / folder).mkdir(parents=True)
    for number, objects in enumerate(frames):
        names, boxes = map(np.array, zip(*objects, strict=True))
        clouds = [car_points(each) for index, each in enumerate(boxes) if index not in empty]
        points = np.concatenate([[[100 + number, 0, 0, 0]], *clouds])
        points.astype(np.float32).tofile(root / f"training/velodyne/{number:06d}.bin")
        (root / f"training/calib/{number:06d}.txt").write_text(CAMERA.text())
        if labelled:
            text = CAMERA.rows(names, boxes).text() + extra_line
            (root / f"training/label_2/{number:06d}.txt").write_text(text)
    return lidar.open_dataset(root)


def answer(found):
    """Detections from (class, box) or (class, box, score)."""
    scores = [each[2] if len(each) > 2 else 0.9 for each in found]
    return lidar.Detections.checked([each[1] for each in found], scores, [each[0] for each in found])


def audit(dataset, found, attacks=(), **options):
    """`found` is the answer on every frame, or a function from a cloud to it."""

    def detector(clouds):
        return [answer(found(cloud) if callable(found) else found) for cloud in clouds]

    return lidar.audit(dataset, detector, attacks, check=False, **options)


CAR = ("Car", box(20, 4))


@pytest.fixture(scope="module")
def one_car(tmp_path_factory):
    return write(tmp_path_factory.mktemp("one"), [[CAR]] * 2)


@pytest.mark.parametrize(
    ("found", "outcome", "error_m"),
    [
        ([CAR], "found", 0),
        ([("Car", box(20.15, 4.15))], "found", 0.15),
        ([("Car", box(20, 4, 5, 2.4))], "mis_sized", -0.3),
        # Too short, but only at the far end.
        ([("Car", box(19.25, 4, 2.5))], "mis_sized", 0),
        ([("Car", box(20, 4, yaw=-math.pi))], "reversed", 0),
        ([("Van", box(20, 4))], "wrong_class", 0),
        ([CAR, ("Van", box(20, 4), 1.0)], "found", 0),
        # These two still have an IoU above 0.7.
        ([("Car", box(20.3, 4))], "too_far", 0.3),
        ([("Car", box(20, 4.25))], "too_far", 0.25),
        ([("Van", box(20.3, 4, yaw=math.pi))], "too_far", 0.3),
        ([CAR, ("Car", box(21, 4), 1.0)], "found", 0),
        ([("Car", box(23.5, 4))], "vanished", np.nan),
        ([(*CAR, 0.09)], "vanished", np.nan),
        ([], "vanished", np.nan),
    ],
)
def test_each_outcome(one_car, found, outcome, error_m):
    result = audit(one_car, found)
    [row], first = result.rows, result.objects().to_pandas().iloc[0]
    hazard = outcome in ("too_far", "vanished")
    assert (getattr(row, f"outcome_{outcome}"), row.hazard) == (100, 100 * hazard)
    assert (first.harm_outcome, first.hazard, row.per_object("hazard")[0]) == (outcome, hazard, hazard)
    assert (first.error_m, first.range_m) == pytest.approx((error_m, 416**0.5), abs=1e-4, nan_ok=True)


def test_a_reversed_heading_counts_under_a_worse_outcome_but_not_for_a_cone(one_car, tmp_path):
    [row] = audit(one_car, [("Car", box(20.3, 4, yaw=3.1))]).rows
    assert (row.reversed, row.outcome_reversed, row.outcome_too_far) == (100, 0, 100)
    cones = write(tmp_path, [[("traffic_cone", box(20))]])
    assert audit(cones, [("traffic_cone", box(20, yaw=math.pi))]).rows[0].outcome_found == 100


def test_support_distances_agree_with_shapely():
    rng, origin = np.random.default_rng(0), np.array([1.4, -0.3, 2])
    boxes = rng.uniform([-8, -8, 0, 1, 1, 1, -7], [8, 8, 1, 6, 3, 2, 7], (200, 7))
    axes = LineString([(1.4, -99), (1.4, 99)]), LineString([(-99, -0.3), (99, -0.3)])
    expected = [[Polygon(corners[:4, :2]).distance(axis) for axis in axes] for corners in box_corners(boxes)]
    np.testing.assert_allclose(support_distances_m(boxes, origin), expected, atol=1e-9)


def test_the_criteria_can_be_set(one_car):
    def row(**options):
        return audit(one_car, [("Car", box(20.3, 4))], criteria=AttackOptions(**options).criteria).rows[0]

    assert [row(tolerance=metres).hazard for metres in (0.29, 0.31)] == [100, 0]
    zones = "20.3", "20.5", "0,30,-3,3", "-5,30,0,5"
    assert [row(zone=zone).hazard for zone in zones] == [None, 100, None, 100]
    # The IoU is 3.7 / 4.3.
    assert [row(iou=iou).recall for iou in ("0.85", "0.87", "car=0.87", "Cyclist=0.87")] == [100, 0, 0, 100]
    with pytest.raises(InputError, match=r"'Cra'.*Car"):
        row(iou="Cra=0.5")


@pytest.mark.parametrize(
    "options",
    [{"iou": text} for text in ("70", "0", "nan", "Car", "0.5,Car=0.7", "")]
    + [{"zone": text} for text in ("0", "inf", "40m", "1,2", "5,0,-1,1")]
    + [{"tolerance": -1}, {"tolerance": math.nan}, {"phantom_score": math.nan}],
)
def test_bad_criteria_are_refused(options):
    with pytest.raises(InputError, match="--" + next(iter(options)).replace("_", "-")):
        _ = AttackOptions(**options).criteria


def test_objects_that_cannot_be_seen_are_apart_but_one_that_an_attack_empties_is_a_hazard(
    tmp_path, monkeypatch
):
    cars = [("Car", box(x, y)) for x, y in ((10, 0), (20, 0), (30, 0), (30, 12), (50, 0))]

    class Detector:
        card = lidar.DetectorCard("short", bounds_m=(0, -10, -3, 70, 10, 1))

        def __call__(self, clouds):
            return [answer(cars[:2] if len(cloud) > 1 else []) for cloud in clouds]

    monkeypatch.setitem(lidar.PERTURBATIONS, "erase", lambda: lambda s, rng: s.keeping(s.points[:, 0] > 99))
    results = lidar.audit(write(tmp_path, [cars], empty=[2]), Detector(), ["erase"], check=False).results
    clean, erased = results.rows
    for row in results.rows:
        apart = row.objects_without_points, row.objects_beyond_range, row.objects_outside_zone
        assert (row.objects_judged, *apart) == (2, 1, 1, 1)
    assert (clean.recall, clean.hazard, erased.hazard, erased.hazard_change) == (40, 0, 100, 100)
    assert any(
        "4 objects in the zone, hazards leave out 1 beyond its range and 1 w" in n for n in results.notes
    )


def test_labels_that_move_with_the_points_are_judged_where_they_now_are(one_car, monkeypatch):
    def away(scene, rng):
        shift = np.array([25.0, 0, 0, 0, 0, 0, 0])
        return scene.with_points(scene.points[:, :3] + shift[:3]).with_boxes(scene.objects.boxes + shift)

    monkeypatch.setitem(lidar.PERTURBATIONS, "away", lambda: away)
    _, followed = audit(one_car, lambda cloud: [("Car", box(cloud[1:, 0].mean(), 4))], ["away"]).rows
    _, stuck = audit(one_car, [CAR], ["away"]).rows
    assert (followed.hazard, followed.phantoms_per_frame, followed.mean_abs_sigma_attacked) == (0, 0, None)
    assert (stuck.hazard, stuck.phantoms_per_frame, stuck.phantoms_change) == (100, 1, 1)


@pytest.fixture(scope="module")
def street(tmp_path_factory):
    # The DontCare box shows the space around (30, -9).
    dont_care = "DontCare -1 -1 -10 790 170 890 230 -1 -1 -1 -1000 -1000 -1000 -10\n"
    objects = [CAR, ("Van", box(30, 8)), ("Truck", box(20, -10, 12, 2.6))]
    return write(tmp_path_factory.mktemp("street"), [objects] * 2, extra_line=dont_care)


@pytest.mark.parametrize(
    ("extra", "confident", "faint"),
    [
        (("Car", box(12)), 1, 0),
        (("Car", box(5)), 1, 0),
        (("Car", box(12), 0.5), 1, 0),
        (("Car", box(12), 0.4), 0, 1),
        (("Car", box(12), 0.05), 0, 0),
        (("Pedestrian", box(12, 0, 0.8, 0.6)), 1, 0),  # It has no row.
        (("barrier", box(12)), 0, 0),  # KITTI would have no label for it.
        (("Car", box(21, 4)), 0, 0),
        (("Car", box(30, 8)), 0, 0),
        (("Pedestrian", box(20, -10, 0.8, 0.6)), 0, 0),
        (("Car", box(30, -9)), 0, 0),
        (("Car", box(10, -3)), 1, 0),  # In front of the DontCare region, and much larger in the image.
        (("Car", box(41)), 0, 0),
        (("Car", box(10, 10)), 0, 0),  # Mostly outside the image.
    ],
)
def test_what_is_a_phantom(street, extra, confident, faint):
    [row] = audit(street, [CAR, extra]).rows
    assert (row.phantoms_per_frame, row.faint_phantoms_per_frame) == (confident, faint)
    assert row.per_frame("phantom").tolist() == [confident] * 2


def test_a_phantom_counts_in_its_own_classes_row(street):
    rows = audit(street, [("Van", box(12))], classes=["Car", "Van"]).rows
    assert [row.phantoms_per_frame for row in rows] == [0, 1]


def test_a_detector_with_low_scores_is_pointed_out(one_car):
    found = [(*CAR, 0.4), ("Car", box(12), 0.4)]
    assert "only 0.40" in audit(one_car, found).results.notes[-1]
    assert audit(one_car, found, criteria=Criteria(phantom_score=0.3)).rows[0].phantoms_per_frame == 1


def test_without_labels_only_what_an_attack_adds_is_known(tmp_path):
    def found(cloud):
        grown = cloud[1:, 0].min() < 17.9
        return [CAR, ("Car", box(30), 0.6 if grown else 0.4), *[("Car", box(12))] * int(grown)]

    clean, attacked = audit(write(tmp_path, [[CAR]], labelled=False), found, ["blind:0.2"]).rows
    assert (clean.hazard, clean.phantoms_per_frame, clean.per_object("hazard")) == (None, None, None)
    assert (attacked.hazard, attacked.phantoms_per_frame) == (100, 1)


def test_no_event_still_has_an_interval(one_car):
    _, row = audit(one_car, [CAR], ["blind:0.01"]).rows
    most, most_a_frame = 100 * (1 - 0.025**0.5), -math.log(0.025) / 2
    assert (*row.hazard_ci, *row.hazard_change_ci) == pytest.approx((0, most, -most, most))
    assert row.phantoms_per_frame_ci == pytest.approx((0, most_a_frame))
    assert row.phantoms_change_ci == pytest.approx((-most_a_frame, most_a_frame))


def test_the_interval_of_rare_phantoms_covers_their_true_rate():
    rng, resampling, units = np.random.default_rng(0), Resampling(12), np.arange(60) // 5
    # Each drive has a rate of its own, with a mean of 0.05.
    draws = rng.poisson(rng.exponential(0.05, (200, 12))[:, units])
    intervals = np.array([count_mean(resampling, units, counts).interval for counts in draws])
    assert ((intervals[:, 0] <= 0.05) & (intervals[:, 1] >= 0.05)).mean() >= 0.95


def tracked(dataset, monkeypatch, times_s):
    stored = dataset.objects
    monkeypatch.setattr(dataset, "objects", lambda i: replace(stored(i), track_ids=np.array(["a", "b"])))
    monkeypatch.setattr(dataset, "time_s", lambda i: times_s[int(i)])
    return dataset


def test_missed_frames_and_the_range_of_first_detection(tmp_path, monkeypatch):
    # One car approaches from 44 m at 3 m a frame. Another stands 13 m away.
    frames = [[("Car", box(44 - 3 * number)), ("Car", box(12, 5))] for number in range(10)]
    dataset, steady = write(tmp_path, frames), np.arange(10) / 10

    def figures(seen, times_s=steady, data=dataset):
        def found(cloud):
            number = round(cloud[0, 0]) - 100
            return frames[number][0 if seen[number] == "x" else 1 :]

        with monkeypatch.context() as patch:
            [row] = audit(tracked(data, patch, times_s), found).rows
        return row.longest_miss_frames, row.mean_longest_miss_frames, row.first_detection_m

    assert figures("xxxxxxxxxx") == pytest.approx((0, 0, (44 + 13) / 2))
    # Its first two frames are outside the zone.
    assert figures("....x...xx") == pytest.approx((3, 1.5, (32 + 13) / 2))
    assert figures("..........") == pytest.approx((8, 4, 13 / 2))
    assert figures("..........", steady + (steady > 0.45))[0] == 5
    assert figures("..........", steady * 2) == figures("..........", [None] * 10) == (None, None, None)
    assert figures("..........", steady / 9, lidar.open_dataset(tmp_path, every=2))[0] is None


def test_version_1_has_no_harm():
    results = lidar.AuditResults.load(Path(__file__).parents[2] / "samples/lidar-audit-v1.json")
    row = results.rows[1]
    assert (row.hazard, row.per_frame("phantom"), results.thresholds.zone_m) == (None, None, None)


@pytest.mark.parametrize("change", [{"hazard": 50}, {"judged_bits": ""}, {"phantom_bytes": "AA=="}])
def test_results_whose_bits_disagree_are_refused(one_car, tmp_path, change):
    stored = audit(one_car, [CAR]).results.model_dump(mode="json")
    stored["rows"][0] |= change
    (tmp_path / "results.json").write_text(json.dumps(stored))
    with pytest.raises(InputError, match="do not agree"):
        lidar.AuditResults.load(tmp_path)
