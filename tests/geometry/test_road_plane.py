import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from askance.geometry.road_plane import road_plane


@pytest.mark.parametrize(("roll", "pitch", "z_m"), [(0, 0, -1.7), (3, -12, -2.4), (-8, 5, 0)])
def test_the_mounting_is_recovered_beside_roofs(roll, pitch, z_m):
    points = np.random.default_rng(0).uniform([-30, -30, -0.03], [30, 30, 0.03], (20_000, 3))
    points[:, 2] += z_m + np.where(points[:, 1] > 10, 1.5, 0)
    stored = Rotation.from_euler("xyz", [roll, pitch, 0], degrees=True).inv().apply(points)
    assert road_plane(stored) == pytest.approx((roll, pitch, z_m), abs=0.1)


def test_one_point_is_enough():
    assert np.isfinite(road_plane(np.array([[5.0, 1, -2]]))).all()
