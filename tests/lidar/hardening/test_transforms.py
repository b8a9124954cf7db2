import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from askance import lidar
from askance.errors import InputError
from askance.geometry import points_in_boxes
from askance.lidar import Objects
from askance.lidar.hardening import RandomScaling, Scar
from askance.lidar.hardening.sizes import distance_from_uniform, hardened_sizes
from tests.support.toy_detector import toy_frame


def cubes(sizes, name="Car"):
    return Objects(np.outer(sizes, [0, 0, 0, 1, 1, 1, 0]), np.full(len(sizes), name))


def test_copies_are_pooled_and_mapped_by_rank():
    # The copies are 0.5, 1.5 and 1.5, 4.5: the tie goes to the earlier copy. The mean is 2.
    np.testing.assert_allclose(hardened_sizes(np.array([1.0, 3.0]), 0.5, 2), [[1, 5 / 3], [7 / 3, 3]])
    np.testing.assert_allclose(hardened_sizes(np.array([2.5]), 0.4, 1), [[2.5]])


@given(st.lists(st.floats(0.3, 9), min_size=2, max_size=30), st.floats(0.05, 0.9), st.integers(1, 6))
def test_any_sizes_become_even_and_keep_their_order(sizes, sigma, copies):
    sizes = np.sort(sizes)
    hardened, mean = hardened_sizes(sizes, sigma, copies), sizes.mean()
    expected = stats.kstest(
        hardened.ravel(), stats.uniform(mean * (1 - sigma), 2 * sigma * mean).cdf
    ).statistic
    assert distance_from_uniform(hardened, mean, sigma) == pytest.approx(expected)
    assert expected <= 1 / hardened.size + 1e-9
    assert (np.diff(hardened, axis=1) > 0).all()


@pytest.mark.parametrize("spread", [0, 0.07, 0.3])
def test_sizes_on_the_fly_are_even(spread):
    rng = np.random.default_rng(0)
    sizes = 2 * rng.lognormal(0, spread, 50_000)
    scar = pickle.loads(pickle.dumps(Scar.of_sizes({"Car": sizes}, 0.4)))
    scaled = sizes * scar.scales(cubes(sizes.astype("f4").astype(float), "vehicle"), rng)
    assert stats.kstest(scaled / sizes.mean(), stats.uniform(0.6, 0.8).cdf).statistic < 0.01
    assert len(pickle.dumps(scar)) < 200_000


def test_on_the_fly_each_real_car_takes_one_of_its_exported_sizes(real_data):
    data = lidar.open_dataset(real_data / "kitti", "train")
    objects = Objects.joined([data.objects(frame_id) for frame_id in data.frame_ids])
    scales = Scar.fit(data, 0.4, classes=["car"]).scales(objects, np.random.default_rng(0))
    cars, sizes = objects.labels == "Car", objects.sizes_m
    exported = hardened_sizes(sizes[cars], 0.4, 5)
    # A car that was seen in many frames ties with itself, and may take any of those ranks.
    assert np.abs(exported - (sizes * scales)[cars]).min(axis=0).max() < 0.04
    assert (scales[~cars] == 1).all()


def test_random_scaling_draws_factors_not_sizes():
    objects = Objects.joined([cubes(np.full(5000, 3.0)), cubes([1.0], "Van")])
    scales = RandomScaling(0.2, ("Car",)).scales(objects, np.random.default_rng(0))
    assert stats.kstest(scales[:-1], stats.uniform(0.8, 0.4).cdf).statistic < 0.03
    assert scales[-1] == 1


@pytest.mark.parametrize("bottom_centred", [False, True])
def test_a_trainers_arrays_keep_their_columns_and_convention(bottom_centred):
    points, centred = toy_frame(np.random.default_rng(0))
    boxes = np.column_stack([centred, np.ones((3, 2))]).astype("f4")
    boxes[:, 2] -= bottom_centred * boxes[:, 5] / 2
    untouched = points.copy(), boxes.copy()
    scar, names = Scar.of_sizes({"Car": [2.0, 2.4]}), ["Car", "Van", "Car"]

    new_points, new = scar(points, boxes, names, np.random.default_rng(1), bottom_centred=bottom_centred)

    np.testing.assert_equal((points, boxes), untouched)
    assert (new.dtype, new.shape) == (np.float32, (3, 9))
    np.testing.assert_array_equal(new[:, [0, 1, 6, 7, 8]], boxes[:, [0, 1, 6, 7, 8]])
    np.testing.assert_array_equal(new[1], boxes[1])
    assert (new[[0, 2], 3] != boxes[[0, 2], 3]).all()
    new[:, 2] += bottom_centred * new[:, 5] / 2
    np.testing.assert_allclose(new[:, 2] - new[:, 5] / 2, -1.7, atol=1e-5)
    assert points_in_boxes(new_points, new[:, :7]).sum(axis=1).tolist() == [64, 64, 64]


def test_points_are_new_even_where_nothing_is_scaled():
    points = np.ones((5, 4), np.float32)
    for boxes, names in (([], []), (np.ones((1, 7)), ["Tram"])):
        assert not np.shares_memory(RandomScaling(0.4, ("Car",))(points, boxes, names)[0], points)


def test_a_lone_class_name_is_not_taken_for_its_letters():
    assert RandomScaling(0.4, "Car").scales(cubes([2.0]), np.random.default_rng(0))[0] != 1


def test_without_a_generator_the_trainers_seed_decides():
    arrays, scaling = (*toy_frame(np.random.default_rng(0)), ["Car"] * 3), RandomScaling(0.4, ("Car",))
    runs = []
    for _ in range(2):
        np.random.seed(5)  # noqa: NPY002
        runs.append([scaling(*arrays)[1] for _ in range(2)])
    np.testing.assert_equal(runs[0], runs[1])
    assert (runs[0][0] != runs[0][1]).any()


def test_frames_without_boxes_pass_and_bad_arrays_are_refused():
    scar, points = Scar.of_sizes({"Car": [2.0]}), np.zeros((5, 4), "f4")
    assert scar(points, np.zeros((0, 9)), [])[1].shape == (0, 9)
    for arrays in ((points[:, :2], np.ones((1, 7)), ["Car"]), (points, np.ones((1, 6)), ["Car"])):
        with pytest.raises(InputError, match="must have shape"):
            scar(*arrays)
    with pytest.raises(InputError, match="not numbers"):
        scar(points, np.ones((1, 7)), [0])
    with pytest.raises(InputError, match="sigma"):
        Scar.of_sizes({"Car": [2.0]}, 40)


def test_an_unpickled_transform_runs_without_pytorch():
    script = (
        "import pickle, sys; sys.modules['torch'] = None; scar = pickle.load(sys.stdin.buffer);"
        "print(scar([[0, 0, 0]], [[0, 0, 0, 2, 2, 2, 0]], ['Car'])[1][0, 3])"
    )
    packed = pickle.dumps(Scar.of_sizes({"Car": [2.0]}))
    assert 1.2 <= float(subprocess.check_output([sys.executable, "-c", script], input=packed)) <= 2.8
