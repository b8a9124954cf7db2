"""The Triton kernels, on a GPU or else in Triton's interpreter; and the GPU's indexing, on any device."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from askance.geometry import nms_bev
from askance.lidar.networks import suppression
from askance.lidar.networks.encoders.voxels import voxelize_by_sorting, voxelize_clouds
from askance.lidar.networks.network import Clouds
from askance.lidar.networks.settings import Suppression
from askance.lidar.networks.sparse import convolution, sites
from tests.support.networks import clustered_cloud

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
KERNEL_DEVICE = "cpu" if INTERPRETED else "cuda"
on_gpu_or_interpreted = (lambda test: test) if INTERPRETED else pytest.mark.gpu


@on_gpu_or_interpreted
@pytest.mark.parametrize(("depth", "width"), [(4, 16), (70, 80)])
def test_triton_products_equal_a_gather_and_einsum(depth, width, monkeypatch):
    from askance.lidar.networks.gpu import sparse_convolution as products

    monkeypatch.setattr(products, "_RUN", 128)
    torch.manual_seed(0)
    table = torch.randint(-30, 50, (3, 150), dtype=torch.int32).clamp(min=-1).to(KERNEL_DEVICE)
    shapes = (50, depth), (3, depth, width), (width,), (150, width)
    rows, weights, bias, gradient = (torch.randn(shape).to(KERNEL_DEVICE) for shape in shapes)
    gathered = rows.double()[table] * (table >= 0)[..., None]
    expected = torch.einsum("kni,kio->no", gathered, weights.double())
    for found, right in (
        (products.gathered_product(rows, table, weights, None, False), expected),
        (products.gathered_product(rows, table, weights, bias, True), (expected + bias).relu()),
        (
            products.weight_gradient(rows, table, gradient),
            torch.einsum("kni,no->kio", gathered, gradient.double()),
        ),
    ):
        torch.testing.assert_close(found.double(), right, rtol=0, atol=1e-4)


@on_gpu_or_interpreted
@pytest.mark.parametrize(("iou", "most"), [(0, 70), (0.3, 20)])
def test_triton_suppression_equals_the_cpus(iou, most):
    from askance.lidar.networks.gpu.suppression import rotated_nms

    size, block = (70, 32) if INTERPRETED else (2000, 512)
    most *= 1 if INTERPRETED else 10
    boxes = np.random.default_rng(0).uniform((60, 0, 0, 1, 1, 1, -7), (70, 10, 1, 5, 2, 2, 7), (3, size, 7))
    boxes[0, :, 6], boxes[0, 1] = 0, boxes[0, 0] * (1, 1, 1, 1, 1, 1, 0)
    boxes, counts = torch.tensor(boxes, dtype=torch.float32), [size - 9, 0, size]
    kept = rotated_nms(boxes.to(KERNEL_DEVICE), torch.tensor(counts, device=KERNEL_DEVICE), iou, most, block)
    for rows, count, found in zip(boxes.numpy(), counts, kept.tolist(), strict=True):
        expected = nms_bev(rows[:count], -np.arange(count), iou, most).tolist()
        assert found == expected + [-1] * (most - len(expected))


@on_gpu_or_interpreted
def test_triton_suppression_as_the_networks_call_it_keeps_velocities(monkeypatch):
    torch.manual_seed(0)
    scored = torch.rand(2, 12, 9) * 4 + 0.5, torch.rand(2, 12), torch.randint(3, (2, 12))
    rule = Suppression(min_score=0.2, most_before=10, iou=0.1, most_after=6)
    expected = suppression.suppress(suppression.ScoredBoxes(*scored), rule)
    monkeypatch.setattr(suppression, "has_triton", lambda device: True)
    found = suppression.suppress(suppression.ScoredBoxes(*(part.to(KERNEL_DEVICE) for part in scored)), rule)
    torch.testing.assert_close(found, expected, check_device=False)


@on_gpu_or_interpreted
def test_triton_convolution_as_the_layers_call_it_has_the_cpus_gradients(monkeypatch):
    torch.manual_seed(0)
    coords = (torch.rand(1, 4, 5, 6) < 0.3).nonzero()
    inputs = torch.randn(len(coords), 4), torch.randn(3, 4, 6)

    def outputs_and_gradients(device, dtype):
        features, weights = (part.to(device, dtype, copy=True).requires_grad_() for part in inputs)
        window = sites.Window((3, 1, 1), (2, 1, 1), (0, 0, 0))
        rulebook = sites.Sites(coords.to(device), (4, 5, 6), 1).strided(window).source[1]
        output = convolution.convolve(features, weights, rulebook)
        output.sin().sum().backward()
        return [part.float().cpu() for part in (output, features.grad, weights.grad)]

    expected = outputs_and_gradients("cpu", torch.float32)
    monkeypatch.setattr(convolution, "has_triton", lambda device: True)
    found = outputs_and_gradients(KERNEL_DEVICE, torch.float16)
    torch.testing.assert_close(found, expected, rtol=0, atol=0.05)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU itself")
def test_the_kernels_pass_in_the_interpreter():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "test_triton"]
    done = subprocess.run(
        command, env={**os.environ, "TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert "6 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("max_voxels", [30, 10_000])
@pytest.mark.parametrize("lengths", [(600, 0, 400), (0,), (1,)])
def test_voxels_by_sorting_equal_numbas(device, lengths, max_voxels):
    arrays = [clustered_cloud(seed)[:length] for seed, length in enumerate(lengths)]
    arrays[0][:4, :] += np.diag([np.nan, np.inf, -1e30, np.nan])[: len(arrays[0])]
    clouds, grid = Clouds.of(arrays), ((0, -9.6, -3, 12.8, 9.6, 1), (0.3, 0.4, 0.5), 3, max_voxels)
    for found, expected in zip(
        voxelize_by_sorting(clouds.to(device), *grid), voxelize_clouds(clouds, *grid), strict=True
    ):
        assert torch.equal(found.cpu(), expected)


@pytest.mark.parametrize("share", [0, 0.1])
def test_tables_by_searching_equal_numbas(device, share, monkeypatch):
    def tables(coords):
        fine = sites.Sites(coords, (6, 9, 8), 2)
        coarse = fine.strided(sites.Window(stride=(2, 2, 2), padding=(0, 1, 1)))
        return fine.neighbours.table, coarse.coords, coarse.source[1].table, coarse.source[1].reverse.table

    torch.manual_seed(0)
    coords = (torch.rand(2, 6, 9, 8) < share).nonzero()
    expected = tables(coords)
    monkeypatch.setattr(sites, "_on_cpu", lambda values: False)
    torch.testing.assert_close(tables(coords.to(device)), expected, check_device=False)
