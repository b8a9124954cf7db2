from dataclasses import replace

import numpy as np
import pytest

from askance.errors import InputError
from askance.lidar import Objects, Scene
from askance.lidar.perturbations import perturb
from askance.lidar.scene import ADDED, Sweeps

BOX = [5.0, 0, 0, 4, 2, 1.5, 0]


@pytest.fixture
def scene():
    """Two sweeps of three points, whose intensity is their stored row."""
    rows = np.array([1, 2, 4, 10, 11, 13])
    points = np.column_stack([np.arange(6), np.zeros((6, 2)), rows, np.repeat([0, 0.05], 3)]).astype("f4")
    sweeps = Sweeps(np.array([0, 3, 6]), np.array([[[5.0, 0, 0, 0]], [[4.5, 0, 0, 0]]]), np.zeros((2, 3)))
    fields = ("x", "y", "z", "intensity", "time_lag")
    return Scene("a", points, Objects.checked([BOX], ["Car"]), fields, sweeps=sweeps, source_rows=rows)


def applied(scene, change, seed=0):
    return perturb(scene, change, seed, "mine").scene


def test_points_stay_traced_to_their_stored_rows_and_sweeps(scene):
    def change(scene, rng):
        scene = scene.adding([[7, 7, 7], [1, 8, 8]])
        return scene.keeping(scene.points[:, 0] != 1).adding([[9, 9, 9, 0.5]])

    after = applied(scene, change)
    assert after.source_rows.tolist() == [1, 4, ADDED, ADDED, 10, 11, 13]
    assert after.points[:, 3].tolist() == [1, 4, 0, 0.5, 10, 11, 13]
    assert after.sweeps.starts.tolist() == [0, 4, 7]


@pytest.mark.parametrize("plainly", [False, True])
def test_a_moved_label_moves_in_every_sweep(scene, plainly):
    def change(scene, rng):
        boxes = scene.objects.boxes + np.array([1, 0, 0, 0, 0, 0, 0.25])
        return (
            replace(scene, objects=replace(scene.objects, boxes=boxes))
            if plainly
            else scene.with_boxes(boxes)
        )

    assert applied(scene, change).sweeps.poses.tolist() == [[[6, 0, 0, 0.25]], [[5.5, 0, 0, 0.25]]]


def test_changes_in_place_or_in_float64_leave_the_clean_scene_alone(scene):
    def change(scene, rng):
        scene.points[:, 2] += 1
        scene.objects.boxes[:, 2] += 1
        return replace(scene, points=np.asfortranarray(scene.points, np.float64))

    after = applied(scene, change)
    assert (after.points.dtype, after.points.flags.c_contiguous) == (np.float32, True)
    assert (after.points[0, 2], after.objects.boxes[0, 2]) == (1, 1)
    assert (scene.points[0, 2], scene.objects.boxes[0, 2]) == (0, 0)


def test_randomness_comes_from_the_seed_and_the_frame(scene):
    def drawn(scene, seed):
        return applied(scene, lambda scene, rng: scene.adding(rng.random((1, 3))), seed).points[3, 0]

    assert drawn(scene, 0) == drawn(scene, 0)
    assert len({drawn(scene, 0), drawn(scene, 1), drawn(replace(scene, frame_id="b"), 0)}) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: replace(s, points=s.points[:4]), "keeping"),
        (lambda s: replace(s, points=s.points[::-1]), "keep their order"),
        (lambda s: replace(s, points=s.points[:, :3]), "point fields"),
        (lambda s: Scene(s.frame_id, s.points, s.objects, s.fields), "cannot be traced"),
        (lambda s: replace(s, objects=Objects.empty()), "keep their number"),
        (lambda s: s.with_points(np.full((6, 3), np.nan)), "not finite"),
        (lambda s: s.with_points(s.points[:2]), "takes 6 points"),
        (lambda s: s.with_boxes(np.zeros((1, 7))), "positive sides"),
        (lambda s: s.keeping(np.arange(6)), "booleans"),
        (lambda s: s.adding([1, 2, 3]), "shape"),
        (lambda s: s.points, "must return a Scene"),
        (lambda s: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_what_could_be_written_wrongly_is_refused(scene, change, message):
    with pytest.raises(InputError, match=f"mine, on frame a: .*{message}"):
        applied(scene, lambda scene, rng: change(scene))
