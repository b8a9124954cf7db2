"""Sparse convolution against PyTorch's dense one."""

import pytest
import torch
from torch.nn import functional

from askance.kernels import nonzeros
from askance.lidar.networks.sparse import convolution
from askance.lidar.networks.sparse.layers import InverseConv, StridedConv, SubmanifoldConv, block
from askance.lidar.networks.sparse.sites import Sites, SparseTensor, Window

WINDOWS = [
    Window(stride=(2, 2, 2)),
    Window(stride=(2, 2, 2), padding=(0, 1, 1)),
    Window((3, 1, 1), (2, 1, 1), (0, 0, 0)),
    Window((2, 3, 3), (2, 1, 3), (0, 1, 0)),
]


def random_input(width, device, shape=(6, 9, 8), share=0.15):
    torch.manual_seed(0)
    coords = (torch.rand(3, *shape) < share).nonzero().to(device)
    return SparseTensor(torch.randn(len(coords), width).to(device).requires_grad_(), Sites(coords, shape, 3))


def dense(sparse):
    grid = torch.zeros(
        sparse.sites.frames, *sparse.sites.shape, sparse.features.shape[1], dtype=torch.float64
    )
    grid[tuple(sparse.sites.coords.cpu().T)] = sparse.features.cpu().double()
    return grid.movedim(-1, 1)


def dense_weight(conv):
    return conv.weight.cpu().double().movedim(-1, 1)


def assert_same_with_gradients(found, expected_grid, leaves, tolerance=1e-4):
    expected = expected_grid.movedim(1, -1)[tuple(found.sites.coords.cpu().T)]
    features, probe = found.features.cpu().double(), torch.randn_like(expected)
    gradients = [torch.autograd.grad(side, leaves, probe, retain_graph=True) for side in (features, expected)]
    for ours, theirs in zip((features, *gradients[0]), (expected, *gradients[1]), strict=True):
        assert (ours - theirs).abs().max() < tolerance * theirs.abs().max()


@pytest.mark.parametrize(("in_width", "out_width"), [(4, 16), (80, 70)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_submanifold_equals_dense_at_the_input_sites(device, in_width, out_width, dtype):
    given, conv = random_input(in_width, device), SubmanifoldConv(in_width, out_width).to(device, dtype)
    found = conv(given)
    assert found.sites is given.sites
    expected = functional.conv3d(dense(given), dense_weight(conv), padding=1)
    assert_same_with_gradients(found, expected, [given.features, conv.weight])


@pytest.mark.parametrize("depth", [5, 80, 128])
def test_skipping_inputs_that_are_zero_changes_nothing(depth):
    leaf, conv = random_input(depth, "cpu"), SubmanifoldConv(depth, nonzeros.WIDTH - 1)
    given = SparseTensor(leaf.features.relu(), leaf.sites)
    expected = functional.conv3d(dense(given), dense_weight(conv), padding=1)
    assert_same_with_gradients(conv(given), expected, [leaf.features, conv.weight])


@pytest.mark.parametrize("window", WINDOWS)
def test_strided_equals_dense_everywhere(device, window):
    given, conv = random_input(16, device), StridedConv(16, 32, window).to(device)
    found = conv(given)
    expected = functional.conv3d(dense(given), dense_weight(conv), None, window.stride, window.padding)
    assert found.sites.shape == expected.shape[2:]
    assert torch.equal(found.sites.coords.cpu(), expected.abs().sum(dim=1).nonzero())
    assert_same_with_gradients(found, expected, [given.features, conv.weight])


@pytest.mark.parametrize("window", WINDOWS[:2])
def test_inverse_equals_transposed_dense_at_the_original_sites(device, window):
    given, inverse = random_input(16, device), InverseConv(32, 16).to(device)
    coarse = StridedConv(16, 32, window).to(device)(given)
    found = inverse(coarse)
    assert found.sites is given.sites
    weight = dense_weight(inverse).transpose(0, 1)
    expected = functional.conv_transpose3d(dense(coarse), weight, None, window.stride, window.padding, 1)
    assert_same_with_gradients(found, expected, [given.features, inverse.weight])


@pytest.mark.gpu
@pytest.mark.parametrize("triton", [True, False])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_stays_close_on_many_sites(dtype, triton, monkeypatch):
    monkeypatch.setattr(convolution, "has_triton", lambda device: triton)
    given, conv = random_input(64, "cuda", (10, 20, 30), 0.3), SubmanifoldConv(64, 64).cuda()
    with torch.autocast("cuda", dtype):
        found = conv(given)
    assert found.features.dtype == dtype
    expected = functional.conv3d(dense(given), dense_weight(conv), padding=1)
    assert_same_with_gradients(found, expected, [given.features, conv.weight], tolerance=0.03)


@pytest.mark.parametrize("count", [0, 1])
def test_training_survives_no_site_and_a_single_one(device, count):
    sites = Sites(torch.zeros(count, 4, dtype=torch.int64, device=device), (4, 4, 4), 1)
    layers = block(StridedConv(4, 16, WINDOWS[0])).to(device)
    found = layers(SparseTensor(torch.ones(count, 4, device=device), sites))
    found.features.sum().backward()
    assert found.features.shape == (count, 16)
    assert all(value.isfinite().all() for value in (layers[0].weight.grad, layers[1].running_var))


def test_the_number_of_threads_changes_no_bit(threads):
    given, conv, results = random_input(20, "cpu", (10, 20, 20)), SubmanifoldConv(20, 24), []
    for count in (1, 3):
        threads(count)
        results.append(conv(given).features)
    assert torch.equal(*results)


def test_the_bird_view_stacks_heights_within_channels():
    given = random_input(3, "cpu")
    assert torch.equal(given.bird_view().double(), dense(given).flatten(1, 2))
