from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from askance import lidar
from askance.geometry import box_owners
from askance.lidar import Objects, Scene, SimulatedDataset, scale_scene
from askance.lidar.perturbations.scaling import scaled_objects
from askance.lidar.scene import Sweeps
from tests.support.clouds import car_clouds, car_scales, chamfer_m
from tests.support.lasers import kitti_lasers, nearest_lasers, seen_through

FLOOR_Z, WALL_M = -1.8, 30.0
CAR = [12.0, 2.0, FLOOR_Z + 0.75, 4.0, 1.8, 1.5, 0.5]


def spinning_rays(beams=32, step_degrees=0.25):
    """Unit vectors, with each one's beam, of a sensor unlike the simulator's."""
    azimuth, beam = np.meshgrid(np.radians(np.arange(-180, 180, step_degrees)), np.arange(beams))
    elevation = np.radians(-16 + 20 * beam / beams)
    rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], axis=-1).reshape(-1, 3)
    return rays / np.linalg.norm(rays, axis=1, keepdims=True), beam.ravel()


def cast_at_blocks(boxes, rays, beams, origin=(0, 0, 0), wall=True):
    """An independent ray caster: solid blocks, on level ground, in a round wall or under open sky."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ranges = np.where(rays[:, 2] < 0, (FLOOR_Z - origin[2]) / rays[:, 2], np.inf)
        ranges = np.minimum(ranges, WALL_M / np.hypot(*rays[:, :2].T) if wall else np.inf)
        intensities = np.full(len(rays), 0.1)
        for box in np.array(boxes):
            turn = Rotation.from_euler("z", -box[6])
            start, local = turn.apply(origin - box[:3]), turn.apply(rays)
            crossings = [(side * (box[3:6] / 2 - 0.01) - start) / local for side in (-1, 1)]
            enter, leave = np.minimum(*crossings).max(axis=1), np.maximum(*crossings).min(axis=1)
            hit = (enter > 0) & (enter < np.minimum(leave, ranges))
            ranges[hit], intensities[hit] = enter[hit], 0.9
    near = ranges < 40
    points = np.column_stack([origin + rays[near] * ranges[near, None], intensities[near], beams[near]])
    objects = Objects(np.array(boxes, float), np.full(len(boxes), "Car"))
    fields = ("x", "y", "z", "intensity", "ring")
    return Scene("0", points.astype(np.float32), objects, fields, origin=np.array(origin, float))


def rescanned_and_true(boxes, scales, rays=None, **world):
    rays = rays or spinning_rays()
    scene = cast_at_blocks(boxes, *rays, **world)
    truth = cast_at_blocks(scaled_objects(scene.objects, scales).boxes, *rays, **world)
    return scale_scene(scene, scales, "rescan"), truth


def on_blocks(scene):
    return np.count_nonzero(scene.points[:, 3] > 0.5)


def share_matched(scene, truth, within_m):
    """The lesser share of the two clouds' points that have a point of the other nearby."""
    one, other = scene.points[:, :3], truth.points[:, :3]
    return min(np.mean(KDTree(a).query(b)[0] < within_m) for a, b in ((one, other), (other, one)))


@pytest.mark.parametrize("scale", [0.8, 1.2, (1.25, 1.0, 0.85)])
def test_comes_near_the_simulators_truth(scale):
    dataset, errors = SimulatedDataset(12, seed=2, dropouts=False), {"grounded": [], "rescan": []}
    for scene in map(dataset.scene, dataset.frame_ids):
        scales = car_scales(scene, scale)
        truths = car_clouds(dataset.scene(scene.frame_id, scales))
        for style, rows in errors.items():
            pairs = zip(car_clouds(scale_scene(scene, scales, style)), truths, strict=True)
            rows += [(abs(len(a) / len(b) - 1), chamfer_m(a, b)) for a, b in pairs if len(b) >= 5]
    count_error, chamfer = np.median(errors["rescan"], axis=0)
    assert count_error < 0.06
    assert chamfer < 0.65 * np.median(errors["grounded"], axis=0)[1]


@pytest.mark.parametrize("scales", [[0.7], [1.3], [[1.3, 0.8, 1.1]]])
@pytest.mark.parametrize(
    ("box", "origin"),
    [(CAR, (0, 0, 0)), ([-11.0, 0.1, *CAR[2:]], (0, 0, 0)), ([112.0, -48.0, *CAR[2:]], (100, -50, 0.4))],
    ids=["ahead", "where the azimuth wraps", "sensor far from the frame's origin"],
)
def test_hides_and_uncovers_what_a_real_block_would(box, origin, scales):
    scene, truth = rescanned_and_true([box], scales, origin=origin)
    assert on_blocks(scene) == pytest.approx(on_blocks(truth), rel=0.15)
    assert len(scene.points) == pytest.approx(len(truth.points), abs=2)
    assert share_matched(scene, truth, 0.25) > 0.997
    np.testing.assert_array_equal(scene.objects.boxes, truth.objects.boxes)


def test_a_block_that_grows_into_the_sky_gets_rays_that_had_no_return():
    tall = [20.0, 0.0, FLOOR_Z + 0.9, 4.0, 2.5, 1.8, 0.0]
    rays, beams = spinning_rays()
    # A block elsewhere shows that the sensor has beams above the first one.
    boxes, scales = [tall, [-6.0, 0.0, FLOOR_Z + 2, 2.0, 12.0, 4.0, 0.0]], [1.4, 1.0]
    before = cast_at_blocks(boxes, rays, beams, wall=False)
    scene, truth = rescanned_and_true(boxes, scales, wall=False)
    assert len(scene.points) > len(before.points) + 100
    assert len(car_clouds(scene)[0]) == pytest.approx(len(car_clouds(truth)[0]), rel=0.15)


def test_points_stay_on_their_rays_and_keep_the_right_fields():
    rays, beams = spinning_rays()
    scene, _ = rescanned_and_true([CAR], [1.3], wall=False)
    directions = scene.points[:, :3] / np.linalg.norm(scene.points[:, :3], axis=1, keepdims=True)
    off_ray, nearest = KDTree(rays).query(directions)
    assert np.degrees(off_ray.max()) < 0.02
    assert len(set(nearest)) == len(nearest)
    np.testing.assert_array_equal(scene.points[:, 4], beams[nearest])
    np.testing.assert_array_equal(
        cast_at_blocks([CAR], rays, beams, wall=False).points[scene.source_rows, 4], beams[nearest]
    )
    standing = scene.points[:, 2] > FLOOR_Z + 0.15
    assert (scene.points[standing, 3] > 0.5).all()


@pytest.mark.parametrize("scales", [[0.7, 1.0], [1.3, 1.0], [0.8, 0.8], [1.2, 0.8], [1.0, 1.3]])
def test_neighbours_hide_each_other(scales):
    behind = [20.0, 0.8, FLOOR_Z + 1, 4.0, 3.0, 2.0, 0.0]
    scene, truth = rescanned_and_true([CAR, behind], scales, spinning_rays(beams=64))
    for cloud, true_cloud in zip(car_clouds(scene), car_clouds(truth), strict=True):
        assert len(cloud) == pytest.approx(len(true_cloud), rel=0.15, abs=16)  # one column of rays


@pytest.mark.parametrize("scale", [0.8, 1.2])
def test_a_sensor_without_beams(scale):
    rng = np.random.default_rng(0)
    rays = np.column_stack([np.ones(30_000), rng.uniform(-0.6, 0.6, 30_000), rng.uniform(-0.25, 0.1, 30_000)])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    scene, truth = rescanned_and_true([CAR], [scale], (rays, np.zeros(len(rays))))
    assert on_blocks(scene) == pytest.approx(on_blocks(truth), rel=0.1)
    assert len(scene.points) == pytest.approx(len(truth.points), rel=0.002)
    assert share_matched(scene, truth, 0.25) > 0.995


@pytest.mark.parametrize("scale", [0.8, 1.2])
def test_a_tilted_sensor(scale):
    rays, beams = spinning_rays(beams=64)
    scene, truth = rescanned_and_true(
        [CAR], [scale], (Rotation.from_euler("xy", [1.5, 1], degrees=True).apply(rays), beams)
    )
    assert on_blocks(scene) == pytest.approx(on_blocks(truth), rel=0.1)
    assert share_matched(scene, truth, 0.25) > 0.998


def test_each_sweep_is_scanned_from_its_own_origin_at_the_objects_pose_then():
    moments = [(CAR, (0, 0, 0)), ([10.0, 1.0, *CAR[2:6], 0.3], (-3, 1, 0))]
    parts = [cast_at_blocks([box], *spinning_rays(), origin=origin) for box, origin in moments]
    sweeps = Sweeps(
        np.cumsum([0, *(len(part.points) for part in parts)]),
        np.array([part.objects.boxes[:, [0, 1, 2, 6]] for part in parts]),
        np.array([part.origin for part in parts]),
    )
    joined = replace(parts[0], points=np.concatenate([part.points for part in parts]), sweeps=sweeps)
    scene = scale_scene(joined, 1.25, "rescan")
    for index, (rows, boxes, _) in enumerate(scene.each_sweep()):
        alone = scale_scene(parts[index], 1.25, "rescan")
        np.testing.assert_array_equal(scene.points[rows], alone.points)
        np.testing.assert_array_equal(scene.source_rows[rows], alone.source_rows + sweeps.starts[index])
        np.testing.assert_allclose(boxes, alone.objects.boxes)


def test_the_order_of_the_points_hardly_matters_and_the_input_is_untouched():
    scene = SimulatedDataset(1, seed=2).scene("000000")
    stored, order = scene.points.copy(), np.random.default_rng(0).permutation(len(scene.points))
    one, other = (scale_scene(s, 1.2, "rescan") for s in (scene, replace(scene, points=scene.points[order])))
    assert share_matched(one, other, 0.05) > 0.97
    np.testing.assert_array_equal(scene.points, stored)
    assert scene.view.holds_points(one.points).all()


def test_a_scale_of_nearly_one_changes_nearly_nothing():
    scene = SimulatedDataset(1, seed=2).scene("000000")
    assert share_matched(scale_scene(scene, 1.0001, "rescan"), scene, 0.01) > 0.995


@pytest.mark.parametrize("seed", range(60))
def test_odd_scenes_give_valid_ones(seed):
    """Few or repeated points, points at the sensor, boxes around it or within each other, wild scales."""
    rng = np.random.default_rng(seed)
    count, spread = rng.choice([0, 1, 2, 30, 3000]), rng.choice([1e-3, 3.0, 30.0, 1e4])
    points = rng.normal(0, spread, (count, 4)).round(rng.choice([0, 1, 6])).astype(np.float32)
    boxes = np.column_stack(
        [rng.normal(0, spread, (5, 3)), rng.uniform(0.1, 4, (5, 3)) * spread, rng.uniform(-9, 9, 5)]
    )
    boxes[0, :3] = 0
    scene = Scene("0", points, Objects(boxes, np.full(5, "Car")))
    scaled = scale_scene(scene, np.exp(rng.normal(0, rng.choice([0.2, 3]), (5, 3))), "rescan")
    assert scaled.points.dtype == np.float32
    assert np.isfinite(scaled.points).all()
    # A lone point stands for a laser with the coarsest step that is assumed: 158 rays a turn.
    assert len(scaled.source_rows) == len(scaled.points) <= 160 * count
    assert ((scaled.source_rows >= 0) & (scaled.source_rows < count)).all()


@pytest.mark.parametrize(("scale", "gain"), [(0.8, (0.55, 0.75)), (1.2, (1.25, 1.55))])
def test_real_kitti_cars_stay_on_the_lasers_cones(real_data, scale, gain):
    dataset = lidar.open_dataset(real_data / "kitti", "train", every=10)
    gains, off_beam, through = [], [], []
    for scene in map(dataset.scene, dataset.frame_ids):
        scaled, lasers = scale_scene(scene, car_scales(scene, scale), "rescan"), kitti_lasers(scene.points)
        gains += [
            len(b) / len(a) for a, b in zip(car_clouds(scene), car_clouds(scaled), strict=True) if len(a) > 20
        ]
        inside = box_owners(scaled.points, scaled.objects.boxes) >= 0
        off_beam.append(nearest_lasers(scaled.points[inside], lasers)[1] > 0.05)
        through.append(seen_through(scaled.points, lasers)[inside])
    assert gain[0] < np.median(gains) < gain[1]
    assert np.concatenate(off_beam).mean() < 0.05
    assert np.concatenate(through).mean() < 0.01


def test_real_nuscenes_cars_gain_and_lose_points(real_data):
    dataset = lidar.open_dataset(real_data / "nuscenes")
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    small, same, large = (
        sum(
            len(cloud) for s in scenes for cloud in car_clouds(scale_scene(s, car_scales(s, scale), "rescan"))
        )
        for scale in (0.7, 1, 1.3)
    )
    assert 0.3 < small / same < 0.7
    assert 1.35 < large / same < 2.1
