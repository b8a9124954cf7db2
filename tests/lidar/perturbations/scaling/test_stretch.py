from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askance import lidar
from askance.errors import InputError
from askance.geometry import points_in_boxes
from askance.lidar.scene import Sweeps
from tests.support.toy_detector import car_points

CAR = [10, 0, -1, 4, 2, 2, 0]
NEIGHBOUR = [10, 2.1, -1, 4, 2, 2, 0]


def scene_of(points, boxes):
    points = np.column_stack([points, np.arange(len(points))]).astype(np.float32)
    return lidar.Scene("0", points, lidar.Objects.checked(boxes, ["Car"] * len(boxes)))


def test_by_default_the_bottom_face_stays_on_the_ground():
    scaled = lidar.scale_scene(scene_of([[12, 1, 0], [10, 0, -2], [30, 0, 0]], [CAR]), 1.5, "grounded")
    assert scaled.points.tolist() == [[13, 1.5, 1, 0], [10, 0, -2, 1], [30, 0, 0, 2]]
    assert scaled.objects.boxes.tolist() == [[10, 0, -0.5, 6, 3, 3, 0]]


def test_the_paper_scales_about_the_centre():
    scaled = lidar.scale_scene(scene_of([[12, 1, 0], [10, 0, -2]], [CAR]), 0.5, "paper")
    assert scaled.points.tolist() == [[11, 0.5, -0.5, 0], [10, 0, -1.5, 1]]
    assert scaled.objects.boxes.tolist() == [[10, 0, -1, 2, 1, 1, 0]]


def test_axes_are_the_objects_own():
    scene = scene_of([[10.5, 1, -1]], [[10, 0, -1, 4, 2, 2, np.pi / 2]])
    np.testing.assert_allclose(
        lidar.scale_scene(scene, [[2, 1, 1]], "grounded").points[0, :3], [10.5, 2, -1], atol=1e-6
    )


@pytest.mark.parametrize(("style", "kept"), [("grounded", [1, 2]), ("paper", [2])])
def test_a_grown_box_swallows_background_and_only_in_the_paper_a_neighbour(style, kept):
    scene = scene_of([[12.5, 0, -1], [10, 1.3, -1], [10, 2.5, -1]], [CAR, NEIGHBOUR])
    scaled = lidar.scale_scene(scene, [1.5, 1], style)
    assert scaled.source_rows.tolist() == kept
    assert np.array_equal(scaled.points, scene.points[kept])


@pytest.mark.parametrize(("style", "sideways"), [("grounded", [0.35]), ("paper", [0.35, 1.1])])
def test_a_point_in_two_boxes_has_one_owner_except_in_the_paper(style, sideways):
    scene = scene_of([[10, 0.7, -1]], [CAR, [10, 1.5, -1, 4, 2, 2, 0]])
    assert lidar.scale_scene(scene, 0.5, style).points[:, 1] == pytest.approx(sideways)


@pytest.mark.parametrize("yaw", [0, 0.7, np.pi])
def test_a_bumper_outside_the_label_moves_and_the_road_and_a_wall_stay(yaw):
    turn = np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
    # From the middle of the bottom face: bumper, mirror, aerial; road, kerb, road below the label, wall.
    carried = np.array([[-2.15, 0, 0.5], [1, 1.1, 1], [0, 0, 2.1]])
    left = np.array([[-2.1, 0, 0.02], [0, 1.1, 0.15], [0, 0, -0.05], [0, -1.3, 1]])
    scene = scene_of(np.vstack([carried, left]) @ turn + [10, 0, -2], [[*CAR[:6], yaw]])
    expected = np.vstack([carried / 2, left]) @ turn + [10, 0, -2]
    np.testing.assert_allclose(lidar.scale_scene(scene, 0.5).points[:, :3], expected, atol=1e-5)
    assert np.array_equal(lidar.scale_scene(scene, 0.5, "paper").points, scene.points)


def test_a_neighbour_keeps_its_own_points_and_those_nearer_to_it():
    walker = [10, 1.45, -1, 0.6, 0.6, 2, 0]
    scene = scene_of([[10, 1.05, -1], [10, 1.1, -1], [10, 1.16, -1]], [CAR, walker])
    assert lidar.scale_scene(scene, [0.5, 1]).points[:, 1] == pytest.approx([0.525, 1.1, 1.16])
    assert lidar.scale_scene(scene, [1.5, 1]).points[:, 1] == pytest.approx([1.575, 1.1, 1.16])


def test_the_bumper_is_carried_in_every_sweep():
    poses = np.array([[[10, 0, -1, 0]], [[5, 0, -1, 0]]], float)
    scene = scene_of([[12.1, 0, -1], [7.1, 0, -1], [12.1, 0, -1]], [CAR])
    scene = replace(scene, sweeps=Sweeps(np.array([0, 1, 3]), poses, np.zeros((2, 3))))
    assert lidar.scale_scene(scene, 0.5).points[:, 0] == pytest.approx([11.05, 6.05, 12.1])


@given(st.tuples(*[st.floats(0.3, 2.5)] * 3), st.floats(-7, 7), st.sampled_from(["grounded", "paper"]))
def test_points_fill_the_new_box_as_they_filled_the_old(scales, yaw, style):
    box = np.array([20, -5, -1, 4, 2, 1.5, yaw])
    scene = lidar.Scene("0", car_points(box), lidar.Objects.checked([box], ["Car"]))
    scaled = lidar.scale_scene(scene, [scales], style)
    np.testing.assert_allclose(scaled.points, car_points(scaled.objects.boxes[0]), atol=1e-4)
    assert np.array_equal(scene.points, car_points(box))


def test_a_moving_object_is_scaled_where_it_was_in_each_sweep():
    poses = np.array([[[10, 0, -1, 0]], [[5, 0, -1, 0]]], float)
    scene = scene_of([[11, 0, -2], [12.5, 0, -1], [6, 0, -2], [11, 0, -2]], [CAR])
    scaled = lidar.scale_scene(
        replace(scene, sweeps=Sweeps(np.array([0, 2, 4]), poses, np.zeros((2, 3)))), 2, "grounded"
    )
    assert scaled.points[:, [0, 3]].tolist() == [[12, 0], [7, 2], [11, 3]]
    assert scaled.sweeps.starts.tolist() == [0, 1, 3]
    assert scaled.sweeps.poses[:, 0, 2].tolist() == [0, 0]


@pytest.mark.parametrize("scales", [0, -1, np.nan, [1, 1]])
def test_impossible_scales_are_refused(scales):
    with pytest.raises(InputError, match="scale"):
        lidar.scale_scene(scene_of([[0, 0, 0]], [CAR]), scales)


def test_real_cars_keep_their_points(real_data):
    scene = lidar.open_dataset(real_data / "kitti-360deg").scene("000008")
    before = points_in_boxes(scene.points, scene.objects.boxes).sum(axis=1)
    for factor in (0.7, 1.2):
        scaled = lidar.scale_scene(scene, factor, "grounded")
        np.testing.assert_allclose(
            points_in_boxes(scaled.points, scaled.objects.boxes).sum(axis=1), before, atol=1
        )
        assert (len(scaled.points) < len(scene.points)) == (factor > 1)
