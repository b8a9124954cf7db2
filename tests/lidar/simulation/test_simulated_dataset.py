import pickle

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.execution.hashing import fingerprint
from askance.geometry import box_owners, iou_bev
from askance.lidar import Detections, SimulatedDataset
from askance.lidar.simulation.sensor import BEAM_HEIGHTS_M, BEAM_SLOPES
from tests.support.clouds import car_clouds, car_scales, cars_of
from tests.support.lasers import kitti_lasers, nearest_lasers, seen_through

LASERS = np.column_stack([BEAM_SLOPES, BEAM_HEIGHTS_M])


def scenes_of(dataset):
    return [dataset.scene(frame_id) for frame_id in dataset.frame_ids]


def test_a_frame_depends_only_on_its_seed_and_number():
    def content(dataset, frame_id):
        scene = dataset.scene(frame_id)
        np.testing.assert_array_equal(scene.objects.boxes, dataset.objects(frame_id).boxes)
        return fingerprint(scene.points, scene.objects.boxes)

    same = content(SimulatedDataset(5), "000003")
    assert content(pickle.loads(pickle.dumps(SimulatedDataset(900))), "000003") == same
    assert same not in (content(SimulatedDataset(5), "000004"), content(SimulatedDataset(5, 1), "000003"))


def test_each_ray_of_64_beams_gives_at_most_one_point():
    points = SimulatedDataset(1, full_circle=True).scene("000000").points
    laser, off_degrees = nearest_lasers(points, LASERS)
    assert off_degrees.max() < 1e-3
    assert len(set(laser)) == 64
    assert not seen_through(points, LASERS).any()
    assert 90_000 < len(points) < 128_000
    assert 0 <= points[:, 3].min() < points[:, 3].max() < 1


def test_the_ground_is_where_the_world_says():
    dataset = SimulatedDataset(1, objects=0)
    points, ground = dataset.scene("000000").points, dataset.world("000000").ground
    assert abs(points[:, 2] - ground.road_height(points[:, 0], points[:, 1])).max() < 0.02


def test_a_car_fills_its_box_and_casts_a_shadow():
    scene = SimulatedDataset(1, objects=1, dropouts=False).scene("000000")
    ground, [box] = SimulatedDataset(1, objects=1).world("000000").ground, scene.objects.boxes
    standing = scene.points[scene.points[:, 2] > ground.road_height(*scene.points[:, :2].T) + 0.1]
    assert (box_owners(standing, scene.objects.boxes + np.array([0, 0, 0, 0.1, 0.1, 0.1, 0])) == 0).all()
    assert standing[:, 2].max() > box[2] + 0.3 * box[5]
    assert not seen_through(scene.points, LASERS).any()


def test_really_larger_cars_get_more_points_and_the_rest_of_the_scan_stays():
    dataset, gains = SimulatedDataset(10), []
    for scene in scenes_of(dataset):
        larger = dataset.scene(scene.frame_id, car_scales(scene, 1.2))
        gains += [
            len(b) / len(a) for a, b in zip(car_clouds(scene), car_clouds(larger), strict=True) if len(a)
        ]
        shared = np.intersect1d(*(s.points.view("V16") for s in (scene, larger)))
        assert len(shared) > 0.4 * len(scene.points)
    assert np.median(gains) == pytest.approx(1.2**2, abs=0.12)


def test_labelled_objects_are_apart_in_view_and_nearly_all_seen():
    counts = []
    for scene in scenes_of(SimulatedDataset(30)):
        boxes = scene.objects.boxes
        assert np.count_nonzero(iou_bev(boxes, boxes) > 0) == len(boxes)
        assert scene.view.touches_boxes(boxes).all()
        counts += map(len, car_clouds(scene))
    assert len(counts) > 120
    assert np.mean(np.array(counts) >= 5) > 0.98


@pytest.mark.parametrize("full_circle", [False, True])
def test_a_car_park_has_exactly_as_many_cars_as_asked(full_circle):
    boxes = SimulatedDataset(1, objects=200, full_circle=full_circle).scene("000000").objects.boxes
    assert len(boxes) == np.count_nonzero(iou_bev(boxes, boxes) > 0) == 200
    assert (boxes[:, 0] < 0).any() == full_circle


def test_it_resembles_real_kitti(real_data):
    def traits(scenes):
        boxes = np.concatenate([scene.objects.boxes[cars_of(scene)] for scene in scenes])
        counts = np.array([len(cloud) for scene in scenes for cloud in car_clouds(scene)])
        middling = abs(np.hypot(*boxes[:, :2].T) - 25) < 10
        return (
            boxes[:, 3:6].mean(axis=0),
            np.median(counts[middling]),
            np.mean([len(s.points) for s in scenes]),
        )

    real = scenes_of(lidar.open_dataset(real_data / "kitti", "train", every=2))
    for ours, theirs, tolerance in zip(
        traits(scenes_of(SimulatedDataset(40))), traits(real), (0.05, 0.5, 0.2), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance)
    all_round = lidar.open_dataset(real_data / "kitti-360deg")
    lasers = kitti_lasers(all_round.scene(all_round.frame_ids[0]).points)
    np.testing.assert_allclose(lasers[[0, -1]], LASERS[[0, -1]], atol=0.015)


@pytest.mark.parametrize("full_circle", [False, True])
def test_perfect_predictions_score_100(full_circle):
    dataset = SimulatedDataset(30, full_circle=full_circle)
    labels = {frame_id: dataset.objects(frame_id) for frame_id in dataset.frame_ids}
    found = {key: Detections(o.boxes, np.ones(len(o)), o.labels) for key, o in labels.items()}
    assert dataset.evaluate(found).headlines["Car"] == 100


def test_the_command_writes_a_kitti_root_with_the_same_frames(run_cli, tmp_path):
    assert run_cli("lidar", "simulate", "--frames", 8, "--seed", 3, "--out", tmp_path / "root").status == 0
    train, val = (lidar.open_dataset(tmp_path / "root", split) for split in ("train", None))
    assert train.frame_ids + val.frame_ids == SimulatedDataset(8).frame_ids
    written, made = val.scene("000007"), SimulatedDataset(8, 3).scene("000007")
    np.testing.assert_array_equal(written.points, made.points)
    np.testing.assert_allclose(written.objects.boxes, made.objects.boxes, atol=1e-5)
    np.testing.assert_allclose(written.view.planes, made.view.planes)
    assert val.simulated


def test_the_command_leaves_a_users_folder_alone(run_cli, tmp_path):
    (tmp_path / "mine.txt").write_text("keep")
    assert run_cli("lidar", "simulate", "--frames", 1, "--out", tmp_path).status == 2
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.parametrize("settings", [{"frames": 0}, {"frames": 10**9}, {"frames": 1, "objects": 201}])
def test_sizes_past_the_limits_are_refused(settings):
    with pytest.raises(InputError):
        SimulatedDataset(**settings)
