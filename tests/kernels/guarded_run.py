"""Checks the SIMD kernels against NumPy and PyTorch, with an unreadable page next to each buffer.

`test_vector_widths.py` runs this for several processors. Any access past a buffer kills the process.
"""

import copy
import ctypes
import itertools
import math
import mmap

import numpy as np
import torch

from askance.kernels import simd

guard_after = True


def guarded(*shape):
    """An array of NaN that ends at a guard page, or starts at one."""
    size, page = 4 * math.prod(shape), mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for start in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = page + (inner - size if guard_after else 0)
    array = memory[start : start + size].view(np.float32).reshape(shape)
    array[...] = np.nan
    return array


def guarded_copy(values):
    array = guarded(*values.shape)
    array[...] = values
    return array


def check_products():
    from askance.kernels.matmul import GatherMatmul

    random = np.random.default_rng(0)
    # The last two shapes take the kernel that skips zeros.
    shapes = [(1, 1, 1), (27, 5, 17), (9, 33, 48), (9, 32, 128), (3, 96, 256)]
    for (taps, depth, width), outputs in itertools.product(shapes, (0, 1, 7, 121, 391)):
        rows = random.normal(size=(50, depth)) * (random.random((50, depth)) < 0.4)
        weights, bias = random.normal(size=(taps, depth, width)), random.normal(size=width)
        table = random.integers(-1, 50, (taps, outputs))
        gathered = rows[table] * (table >= 0)[..., None]
        expected = np.maximum((gathered @ weights).sum(axis=0) + bias, 0)
        found = GatherMatmul(weights, bias, True)(guarded_copy(rows), table)
        np.testing.assert_allclose(found[:, :width], expected, atol=1e-3)


@torch.no_grad()
def check_backbone_and_head():
    from askance.lidar.networks.network import Clouds
    from askance.lidar.networks.settings import Suppression
    from askance.models.devices import Runtime
    from tests.support.networks import clustered_cloud, small_network

    every_anchor = Suppression(min_score=0, most_before=20_000)
    for architecture, clusters in itertools.product(("pointpillars", "second"), (0, 2, 60)):
        plain, clouds = small_network(architecture), Clouds.of([clustered_cloud(1, clusters, 30)])
        frozen = copy.deepcopy(plain)
        frozen.freeze(Runtime.resolve("cpu"))
        found, expected = (side.best_boxes(side.encode(clouds), every_anchor) for side in (frozen, plain))
        torch.testing.assert_close(
            found.scores.sort().values, expected.scores.sort().values, atol=1e-4, rtol=0
        )


if __name__ == "__main__":
    # Before the kernels' modules import these by name.
    zero_padded = simd.zero_padded
    simd.aligned_rows, simd.zero_padded = guarded, lambda *arguments: guarded_copy(zero_padded(*arguments))
    for guard_after in (True, False):  # noqa: B007
        check_products()
        check_backbone_and_head()
    print(simd.VECTOR_SIZE)
