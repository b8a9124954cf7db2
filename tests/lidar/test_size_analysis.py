import json

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from askance.lidar.size_analysis import js_distance


def test_the_distance_is_scipys():
    counts, others = np.random.default_rng(0).integers(0, 5, (2, 20))
    assert js_distance(counts, others) == pytest.approx(jensenshannon(counts, others))


def test_sizes_of_real_cars(real_data, run_cli):
    root = real_data / "kitti-labels"
    labels = (
        root / f"training/label_2/{name}.txt"
        for name in (root / "ImageSets/val.txt").read_text().split()[:500]
    )
    rows = [
        line.split() for path in labels for line in path.read_text().splitlines() if line.startswith("Car ")
    ]
    sizes = np.cbrt(np.array([row[8:11] for row in rows], float).prod(axis=1))

    cars = json.loads(run_cli("lidar", "sizes", root, "--limit", 500, "--json").out)["classes"]["Car"]
    assert (cars["count"], cars["mean_size_m"], cars["std_size_m"]) == pytest.approx(
        (len(sizes), sizes.mean(), sizes.std())
    )
    assert sum(cars["histogram"]["counts"]) == len(sizes)
    distances = cars["js_distance_when_scaled"]
    assert distances["0.8"] > distances["0.9"] > 0.3 < distances["1.1"] < distances["1.2"]
    assert f"{sizes.mean():.3f}" in run_cli("lidar", "sizes", root, "--limit", 500, "--classes", "car").out
