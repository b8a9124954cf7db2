import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from askance import lidar
from askance.errors import InputError
from askance.lidar.attacks import Rules, parse_attack
from askance.lidar.datasets.label_table import LabelTable


@pytest.fixture(scope="module")
def cars(real_data):
    objects = LabelTable.of_labels(lidar.open_dataset(real_data / "kitti-labels")).objects
    return objects[objects.labels == "Car"]


def attacked(objects, phi, protocol="default"):
    factors = parse_attack(f"distribution:{phi}").scales(objects, Rules(("Car",), protocol))[:, 0]
    volumes = objects.boxes[:, 3:6].prod(axis=1)
    span = (0.5 * volumes.mean(), 1.5 * volumes.mean())
    binned = (volumes > span[0]) & (volumes < span[1])
    before, after = (
        np.histogram(v[binned].clip(*span), 20, span)[0] for v in (volumes, volumes * factors**3)
    )
    return jensenshannon(before, after), np.abs(factors - 1).mean()


@pytest.mark.parametrize(("phi", "authors_sigma"), [(0.2, 0.016), (0.4, 0.040), (0.6, 0.078)])
def test_phi_is_met_on_all_val_cars_with_less_movement_than_the_authors(cars, phi, authors_sigma):
    realised, mean_sigma = attacked(cars, phi)
    assert realised == pytest.approx(phi, abs=0.001)
    assert mean_sigma < authors_sigma


@pytest.mark.parametrize(("phi", "sigma", "overshoot"), [(0.2, 0.046, 0.38), (0.4, 0.111, 0.59)])
def test_the_papers_procedure_overshoots_as_the_authors_code_does(cars, phi, sigma, overshoot):
    realised, mean_sigma = attacked(cars, phi, "paper")
    assert mean_sigma == pytest.approx(sigma, rel=0.05)
    assert realised == pytest.approx(overshoot, abs=0.05)


def cubes(volumes):
    sides = np.cbrt(volumes)
    return lidar.Objects.checked([[0, 0, 0, side, side, side, 0] for side in sides], ["Car"] * len(sides))


@pytest.mark.parametrize("seed", range(3))
def test_phi_is_met_on_a_few_hundred_objects(seed):
    rng = np.random.default_rng(seed)
    phi = rng.uniform(0.1, 0.75)
    assert attacked(cubes(rng.lognormal(2, 0.15, 300)), round(phi, 2))[0] == pytest.approx(
        round(phi, 2), abs=0.01
    )


def test_a_phi_that_the_sizes_cannot_reach_is_refused():
    with pytest.raises(InputError, match=r"out of reach for Car.*at most 0\.7"):
        attacked(cubes(np.linspace(0.51, 1.49, 200)), 0.82)
