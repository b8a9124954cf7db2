import contextlib
import pickle
from dataclasses import replace

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from askance.geometry import iou_bev, points_in_boxes
from askance.lidar import DetectorCard, Objects, Scene
from askance.lidar.hardening import Scar
from askance.lidar.networks import stock_settings
from askance.lidar.training.database import ObjectDatabase
from askance.lidar.training.dataset_settings import fitted_settings
from askance.lidar.training.ground import Ground
from askance.lidar.training.pasting import find_free_space, paste, with_stray_points
from askance.lidar.training.samples import Samples
from tests.support.toy_detector import GROUND_Z, car_points
from tests.support.training import ARCHITECTURES, road, write_database

XYZI = ("x", "y", "z", "intensity")
EVERYWHERE = (-99, -99, -9, 99, 99, 9)
CARS = DetectorCard("cars", ("Car",))


def test_points_follow_their_boxes_through_pasting_scaling_and_turning(yard, database):
    samples = Samples(yard, CARS, EVERYWHERE, 0, ObjectDatabase.open(database), Scar.fit(yard))
    counts = []
    for place in range(20):
        points, boxes, labels, _ = samples[place]
        own, pasted = (points_in_boxes(points[points[:, 3] == mark], boxes) for mark in (0.5, 0.75))
        assert own.any(axis=0).sum() == 2 * 64
        # A pasted car has lost its lowest layer of points, as road.
        assert (pasted.sum(axis=1)[~own.any(axis=1)] >= 48).all()
        assert (labels == 0).all()
        counts.append(len(boxes))
        np.testing.assert_allclose(boxes[:, 2] - boxes[:, 5] / 2, GROUND_Z, atol=0.2)
    assert min(counts) > 2
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(samples))[7].points, samples[7].points)


def test_an_epoch_shows_each_frame_once_in_a_new_order(yard):
    samples = Samples(yard, CARS, EVERYWHERE, augment=False)
    epochs = [[samples[4 * epoch + place].boxes[:, 0].min() for place in range(4)] for epoch in range(5)]
    assert len({tuple(sorted(epoch)) for epoch in epochs}) == 1
    assert len(set(epochs[0])) == 4
    assert len(set(map(tuple, epochs))) > 1


def test_objects_go_only_where_there_is_room():
    parked = np.array([[12, -4, -1, 4, 1.8, 1.4, 0]])
    wall = car_points(np.array([12, 4, -0.5, 2, 0.2, 1, 0]))
    scene = Scene("", np.concatenate([road(), wall]), Objects(parked, np.array(["Car"])))
    candidates = parked + np.array([[0, y, 3, 0, 0, 0, 0] for y in (1, 8, 4, 4.5)])
    rows, boxes = find_free_space(scene, Ground.of(scene.points), candidates, 9, np.random.default_rng(0))
    assert rows.tolist() == [2]
    assert boxes[0, 2] == pytest.approx(-1, abs=0.15)
    assert not iou_bev(boxes, parked).any()


def test_a_pasted_object_hides_what_is_behind_it_but_no_labelled_point():
    points = np.float32([[5, 0, 0, 1], [20, 0, 0, 2], [30, 0, 0, 3], [20, 5, 0, 4]])
    scene = Scene("", points, Objects(np.array([[30.0, 0, 0, 1, 1, 1, 0]]), np.array(["Car"])))
    new = Objects(np.array([[10.0, 0, 0, 1, 1, 1, 0]]), np.array(["Car"]))
    pasted = paste(scene, new, [np.float32([[0, 0, 0, 9]])])
    assert pasted.points[:, 3].tolist() == [1, 3, 4, 9]
    assert pasted.points[-1, 0] == 10


def test_a_cut_out_object_loses_its_road_and_regains_strays_near_its_faces():
    rng, box = np.random.default_rng(0), np.array([0, 0, 0, 4, 1.8, 1.5, 0.7])
    points = np.tile(car_points(box), (20, 1))
    restored = with_stray_points(points, box, rng)
    np.testing.assert_array_equal(restored[: 20 * 48], points[points[:, 2] > -0.6])
    strays = restored[20 * 48 :]
    assert len(strays) > 0
    assert not points_in_boxes(strays, [box]).any()
    assert points_in_boxes(strays, [box + np.array([0, 0, 0, 0.2, 0.2, 0.2, 0])]).all()


def test_the_ground_is_found_under_real_cars(real_data):
    data, errors = lidar.open_dataset(real_data / "kitti", "train", every=4), []
    for scene in map(data.scene, data.frame_ids):
        cars = scene.objects.boxes[scene.objects.labels == "Car"]
        errors += list(Ground.of(scene.points).heights(cars) - (cars[:, 2] - cars[:, 5] / 2))
    assert np.median(np.abs(errors)) < 0.08
    assert Ground.of(np.zeros((0, 4), "f4")) is None


def test_database_columns_land_in_the_scenes_fields(tmp_path):
    database = ObjectDatabase.open(write_database(tmp_path, 1, sequence_name="segment"))
    points = database.points(0, ("x", "y", "z", "ring", "intensity", "time_lag"))
    np.testing.assert_allclose(points[:, 3:], np.tile([0, np.arctanh(0.75), 0], (64, 1)), rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"path": "../outside.bin"}, "leaves"),
        ({"path": "gt_database/gone.bin"}, "cannot be read"),
        ({"num_points_in_gt": 63}, "does not hold 63"),
        ({"box3d_lidar": np.zeros(7)}, "positive sides"),
        ({"box3d_lidar": None}, "not an OpenPCDet object database"),
        ({"path": "a" * 2000}, "at most 1,000 characters"),
        ({"score": print}, "runs no code"),
    ],
)
def test_a_bad_database_is_refused(change, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        ObjectDatabase.open(write_database(tmp_path, 1, **change)).points(0, XYZI)


def test_a_damaged_index_gives_only_input_errors(tmp_path):
    index, rng = write_database(tmp_path, 2) / "kitti_dbinfos_train.pkl", np.random.default_rng(0)
    whole = np.frombuffer(index.read_bytes(), np.uint8)
    for _ in range(300):
        damaged = whole.copy()
        damaged[rng.integers(len(whole))] = rng.integers(256)
        index.write_bytes(damaged.tobytes())
        with contextlib.suppress(InputError):
            database = ObjectDatabase.open(index)
            assert all(database.points(row, XYZI).shape[1] == 4 for row in range(len(database.objects)))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kitti_keeps_the_stock_settings(architecture, real_data):
    data, stock = lidar.open_dataset(real_data / "kitti", "train"), stock_settings(architecture)
    objects = Objects.joined([data.objects(frame_id) for frame_id in data.frame_ids])
    assert fitted_settings(stock, stock.classes, objects, data.scene(data.frame_ids[0])) == stock


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_other_data_gets_its_own_range_fields_and_anchors(architecture):
    places = np.random.default_rng(0).uniform(-40, 40, (100, 2))
    objects = Objects(
        np.column_stack([places, np.tile([1.5, 8, 2.5, 3, 0], (100, 1))]), np.full(100, "truck")
    )
    scene = Scene("", np.zeros((1, 4), "f4"), objects, ("x", "y", "z", "ring"))
    settings = fitted_settings(stock_settings(architecture), ["truck"], objects, scene)
    x0, y0, z0, x1, y1, z1 = settings.bounds_m
    assert max(x0, y0) < -40 < 40 < min(x1, y1) < 48
    assert (z0, z1, settings.fields, settings.crops_to_view) == (-1.25, 2.75, ("x", "y", "z"), False)
    if architecture != "compact":
        assert (settings.anchors[0].sizes_m, settings.anchors[0].bottom_m) == (((8, 2.5, 3),), 0)

    bright = replace(scene, points=np.float32([[0, 0, 0, 200]]), fields=XYZI)
    with pytest.raises(InputError, match="--intensity-max 255"):
        fitted_settings(stock_settings(architecture), ["truck"], objects, bright)
