import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import norm

from askance import lidar
from askance.errors import InputError
from askance.lidar.attacks import Rules, parse_attack
from askance.lidar.attacks.distribution import realised_phi
from askance.lidar.datasets.label_table import LabelTable


@pytest.fixture(scope="module")
def cars(real_data):
    objects = LabelTable.of_labels(lidar.open_dataset(real_data / "kitti-labels")).objects
    return objects[objects.labels == "Car"]


def attacked_as_in_the_paper(objects, phi):
    factors = parse_attack(f"distribution:{phi}").scales(objects, Rules(("Car",), "paper"))[:, 0]
    volumes = objects.boxes[:, 3:6].prod(axis=1)
    span = (0.5 * volumes.mean(), 1.5 * volumes.mean())
    binned = (volumes > span[0]) & (volumes < span[1])
    before, after = (
        np.histogram(v[binned].clip(*span), 20, span)[0] for v in (volumes, volumes * factors**3)
    )
    return jensenshannon(before, after), np.abs(factors - 1).mean()


@pytest.mark.parametrize(("phi", "sigma", "overshoot"), [(0.2, 0.046, 0.38), (0.4, 0.111, 0.59)])
def test_the_papers_procedure_overshoots_as_the_authors_code_does(cars, phi, sigma, overshoot):
    realised, mean_sigma = attacked_as_in_the_paper(cars, phi)
    assert mean_sigma == pytest.approx(sigma, rel=0.05)
    assert realised == pytest.approx(overshoot, abs=0.05)


def cubes(volumes):
    sides = np.cbrt(volumes)
    return lidar.Objects.checked([[0, 0, 0, side, side, side, 0] for side in sides], ["Car"] * len(sides))


def scales_at(objects, phi):
    return parse_attack(f"distribution:{phi}").scales(objects, Rules(("Car",)))[:, 0]


def direct_phi(sizes, scales):
    """One Gaussian for each object, summed without binning."""
    logs = np.log(sizes)
    width, at = max(0.3 * logs.std(), 0.01), np.linspace(logs.min() - 0.7, logs.max() + 0.7, 500)[:, None]
    return jensenshannon(
        *(norm.pdf(at, centres, width).sum(1) + 1e-12 for centres in (logs, logs + np.log(scales)))
    )


def test_a_phi_of_04_takes_a_real_shift_or_squeeze_of_the_val_cars(cars):
    volumes, sizes = cars.volumes_m3, cars.sizes_m
    assert realised_phi(volumes, volumes * 1.075**3, "default") == pytest.approx(0.4, abs=0.02)
    inwards = sizes.mean() / sizes - 1
    squeeze = 1 + inwards * 0.04 / np.abs(inwards).mean()
    assert realised_phi(volumes, volumes * squeeze**3, "default") == pytest.approx(0.4, abs=0.04)
    scales = scales_at(cars, 0.4)
    assert direct_phi(sizes, scales) == pytest.approx(0.4, abs=0.005)
    assert 0.02 < np.abs(scales - 1).mean() < 0.03


def test_nudging_objects_over_the_edges_of_bins_meets_only_the_papers_phi():
    volumes = np.repeat(np.arange(0.7, 1.31, 0.1), 50)
    before, after = (volumes + np.where(volumes < 1.25, step, -6 * step) for step in (-1e-4, 1e-4))
    assert realised_phi(before, after, "paper") > 0.7
    assert realised_phi(before, after, "default") < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_phi_is_met_with_less_movement_than_a_common_shift(seed):
    rng = np.random.default_rng(seed)
    phi, objects = round(rng.uniform(0.1, 0.75), 2), cubes(rng.lognormal(2, 0.15, 300))
    scales, volumes = scales_at(objects, phi), objects.volumes_m3
    realised = direct_phi(objects.sizes_m, scales)
    assert realised == pytest.approx(phi, abs=0.005)
    assert realised_phi(volumes, volumes * scales**3, "default") == pytest.approx(realised, abs=0.003)
    sigma = np.abs(scales - 1).mean()
    assert max(direct_phi(objects.sizes_m, 1 + shift) for shift in (-sigma, sigma)) < phi


@pytest.mark.parametrize("volumes", [[9], [9, 9.01], [8, 11, 40], [9] * 50, [9] * 50 + [900]])
def test_phi_is_met_on_few_objects_or_identical_sizes(volumes):
    objects = cubes(volumes)
    assert direct_phi(objects.sizes_m, scales_at(objects, 0.4)) == pytest.approx(0.4, abs=0.01)


def test_a_phi_that_the_sizes_cannot_reach_is_refused():
    with pytest.raises(InputError, match=r"out of reach for Car.*at most 0\.[5-7]"):
        scales_at(cubes(np.geomspace(1, 30, 200)), 0.8)
