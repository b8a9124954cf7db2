from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.geometry import iou_bev, points_in_boxes
from askance.lidar.attacks import parse_attack
from askance.lidar.perturbations.lasers.removal import Removal, target_of
from askance.lidar.perturbations.lasers.spoof import Spoof, SpoofedCar
from askance.lidar.scene import FieldOfView, Sweeps
from tests.support.spinning import spinning_scan
from tests.support.toy_detector import GROUND_Z

MARGIN = np.array([0, 0, 0, 0.4, 0.4, 0.4, 0])


def cars(*places):
    return np.array([[*place, GROUND_Z + 0.75, 4, 1.7, 1.5, 0] for place in places]).reshape(-1, 7)


def street(*places, unlabelled=()):
    boxes = cars(*places)
    points = spinning_scan([*boxes, *unlabelled], (-50, 50), 500)
    return lidar.Scene("a", points, lidar.Objects.checked(boxes, ["Car"] * len(boxes)))


def elsewhere(scene):
    """The scene as nuScenes would hold it, with y forward, and with its sensor away from the origin."""
    origin = np.array([3.0, -2, 1.7])

    def moved(xyz):
        return xyz[:, [1, 0, 2]] * [-1, 1, 1] + origin

    boxes = np.column_stack([moved(scene.objects.boxes), scene.objects.boxes[:, 3:] + [0, 0, 0, np.pi / 2]])
    return replace(scene.with_points(moved(scene.points)).with_boxes(boxes), origin=origin, heading=np.pi / 2)


def spoofed(scene, points=200, seed=0):
    """The car, the attacked scene, and which of its points changed."""
    after = Spoof(points)(scene, np.random.default_rng(seed))
    return SpoofedCar.drawn(scene, np.random.default_rng(seed)), after, (after.points != scene.points).any(1)


def degrees(offsets):
    return np.degrees(np.arctan2(offsets[:, 1], offsets[:, 0]))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("placed", [lambda scene: scene, elsewhere])
def test_spoofed_points_shorten_real_rays_within_the_limits_shown_on_sensors(placed, seed):
    scene = placed(street((20, 4)))
    car, after, changed = spoofed(scene, seed=seed)
    assert changed.sum() == 200
    assert after.objects is scene.objects
    old, new = (each.points[changed, :3] - scene.origin for each in (scene, after))
    old_m, new_m = (np.linalg.norm(each, axis=1, keepdims=True) for each in (old, new))
    np.testing.assert_allclose(new / new_m, old / old_m, atol=1e-5)
    assert (new_m < old_m + 0.2).all()
    assert np.ptp(degrees(new)) <= 10
    assert 4.9 < np.hypot(new[:, 0], new[:, 1]).min() < 8.7
    assert abs(degrees(new).mean() - np.degrees(scene.heading)) < 15
    assert points_in_boxes(after.points[changed], car.box[None] + MARGIN).all()
    assert car.box[2] - car.box[5] / 2 == pytest.approx(GROUND_Z + scene.origin[2], abs=1e-3)


def test_more_points_add_to_fewer_and_each_seed_draws_another_car():
    scene = street()
    (_, few, in_few), (_, many, _) = spoofed(scene, 50), spoofed(scene)
    assert in_few.sum() == 50
    assert np.array_equal(few.points[in_few], many.points[in_few])
    drawn = [SpoofedCar.drawn(scene, np.random.default_rng(seed)) for seed in range(20)]
    assert (np.ptp([car.box for car in drawn], axis=0)[[0, 1, 3, 6]] > [2, 1, 0.6, 3]).all()
    assert len({car.shape for car in drawn}) > 10


@pytest.mark.parametrize("labelled", [True, False])
def test_the_car_stands_beside_one_that_is_in_the_lane(labelled):
    scene = street((8, 0)) if labelled else street(unlabelled=cars((8, 0)))
    boxes = [spoofed(scene, seed=seed)[0].box for seed in range(8)]
    # An unlabelled car's far corners lie in its own shadow, where the scan cannot show them.
    assert iou_bev(boxes, cars((8, 0))).max() <= (0 if labelled else 0.05)


def test_the_car_stands_in_the_labelled_view():
    scene = replace(street(), view=FieldOfView(np.array([[0.0, 1, 0, -1.5]])))
    assert all(spoofed(scene, seed=seed)[0].box[1] > 1.2 for seed in range(8))


def test_nothing_is_spoofed_behind_a_wall():
    car, _, changed = spoofed(street(unlabelled=np.array([[4.5, 0, 0, 0.3, 40, 6, 0]])))
    assert car is None
    assert not changed.any()


def test_snow_does_not_make_the_road_seem_taken():
    scene = street()
    points = scene.points.copy()
    points[::37, :3] *= np.random.default_rng(0).uniform(0.1, 1, (len(points[::37]), 1))
    assert spoofed(scene.with_points(points))[2].sum() == 200


def test_intensities_are_values_of_the_scan_and_need_not_exist():
    scene = street()
    scene.points[:, 3] = np.random.default_rng(0).integers(0, 50, len(scene.points)) * 5
    _, after, changed = spoofed(scene)
    assert set(after.points[changed, 3]) <= set(range(0, 250, 5))
    assert len(set(after.points[changed, 3])) > 1
    bare = replace(scene, points=scene.points[:, :3].copy(), fields=("x", "y", "z"))
    assert np.array_equal(spoofed(bare)[1].points, after.points[:, :3])


def test_each_sweep_is_attacked_from_where_its_sensor_was():
    """A sweep earlier, the sensor was 2 m back and 1 m left, and the car was 3 m to the left."""
    scene, origins = street((20, 0)), np.array([[0.0, 0, 0], [-2, 1, 0]])
    older = street((22, 2)).points + np.float32([-2, 1, 0, 0])
    count, poses = len(older), np.array([cars((20, 0)), cars((20, 3))])[..., [0, 1, 2, 6]]
    sweeps = Sweeps(np.array([0, count, 2 * count]), poses, origins)
    scene = replace(scene, points=np.concatenate([scene.points, older]), sweeps=sweeps)

    car, after, changed = spoofed(scene)
    assert (changed[:count].sum(), changed[count:].sum()) == (200, 200)
    assert points_in_boxes(after.points[changed], car.box[None] + MARGIN).all()
    old, new = (degrees(each.points[count:, :3] - origins[1]) for each in (scene, after))
    np.testing.assert_allclose(new, old, atol=1e-3)

    after = Removal(10)(scene, None)
    for (span, boxes, origin), bearing in zip(after.each_sweep(), (0, 5.19), strict=True):
        assert not points_in_boxes(after.points[span], boxes).any()
        assert 4.99 < np.abs(degrees(after.points[span, :3] - origin) - bearing).min() < 5.25


@pytest.mark.parametrize("placed", [lambda scene: scene, elsewhere])
@pytest.mark.parametrize(("places", "bearing"), [([(30, 1), (20, -2), (-6, 0)], -5.7106), ([], 0)])
def test_removal_erases_the_sector_and_nothing_else(placed, places, bearing):
    scene = street(*places)
    after = Removal(10)(placed(scene), None)
    assert np.array_equal(after.source_rows, np.flatnonzero(np.abs(degrees(scene.points) - bearing) > 5))
    assert len(after.objects) == len(places)


@pytest.mark.parametrize(
    ("places", "target"),
    [
        ([(6, 4), (25, 1)], 1),
        ([(25, 0), (5, 1.8)], 1),
        ([(30, 0), (20, 5)], 1),
        ([(60, 0), (12, 6)], 1),
        ([(60, 0), (1, 4)], 0),
        ([(-8, 0), (0, 5)], None),
    ],
)
def test_removal_prefers_the_road_ahead_to_the_roadside(places, target):
    objects = lidar.Objects.checked(cars(*places), ["Car"] * len(places))
    assert target_of(lidar.Scene("a", np.empty((0, 4), np.float32), objects)) == target


@pytest.mark.parametrize("text", ["spoof:201", "spoof:1.5", "removal:46"])
def test_more_than_has_been_shown_is_refused(text):
    with pytest.raises(InputError, match="from 0 to"):
        parse_attack(text)


def test_pointpillars_gains_a_phantom_and_a_hazard_on_real_scans(real_data):
    pytest.importorskip("torch")
    dataset, model = (
        lidar.open_dataset(real_data / "kitti", every=27),
        real_data / "openpcdet/pointpillar.pth",
    )
    attacks = ["spoof:200", "removal:45"]
    clean, spoof, removal = lidar.audit(dataset, str(model), attacks, classes=["Car"], check=False).rows
    assert spoof.phantoms_per_frame > clean.phantoms_per_frame
    assert removal.hazard > clean.hazard
