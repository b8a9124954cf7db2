import numpy as np
import pytest

from askance.errors import InputError
from askance.geometry.voxels import voxelize

BOUNDS, SIZE = (0, -2, -1, 4, 2, 1), (0.5, 0.25, 1)


@pytest.mark.parametrize(("max_points", "max_voxels"), [(100, 1000), (2, 1000), (3, 20)])
def test_voxels_equal_filling_a_dictionary_point_by_point(max_points, max_voxels):
    points, cells = np.random.default_rng(0).normal(0.5, 1.2, (2000, 5)).astype(np.float32), {}
    for row, point in enumerate(points):
        x, y, z = np.floor((point[:3] - np.float32(BOUNDS[:3])) / np.float32(SIZE))
        if 0 <= x < 8 and 0 <= y < 16 and 0 <= z < 2 and ((z, y, x) in cells or len(cells) < max_voxels):
            cells.setdefault((z, y, x), []).append(row)
    voxels = voxelize(points, BOUNDS, SIZE, max_points, max_voxels)
    assert list(map(tuple, voxels.cells)) == sorted(cells)
    for filled, count, cell, first in zip(*voxels, strict=True):
        rows = cells[tuple(cell)][:max_points]
        assert (count, first) == (len(rows), rows[0])
        np.testing.assert_array_equal(filled, np.pad(points[rows], ((0, max_points - count), (0, 0))))


def test_upper_bounds_and_invalid_points_are_outside():
    points = [[4, 0, 0, 0], [1, np.nan, 0, 0], [1, 0, 0, np.inf], [1e38, 0, 0, 0], [0, -2, -1, 0]]
    assert voxelize(np.array(points), BOUNDS, SIZE, 2, 9).first_rows.tolist() == [4]
    assert voxelize(np.empty((0, 4)), BOUNDS, SIZE, 2, 9).points.shape == (0, 2, 4)


def test_too_few_fields_and_too_many_cells_are_refused():
    with pytest.raises(InputError, match="shape"):
        voxelize(np.zeros((5, 2)), BOUNDS, SIZE, 2, 9)
    with pytest.raises(InputError, match="past the limit"):
        voxelize(np.zeros((5, 3)), BOUNDS, (1e-4,) * 3, 2, 9)
