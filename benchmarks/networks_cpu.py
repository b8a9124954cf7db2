"""The three networks on the CPU, from points to boxes, against eager PyTorch and spconv.

OpenPCDet itself needs CUDA. Its stand-in here is what it runs before decoding and NMS: spconv's voxeliser
and sparse backbone, then the 2D backbone and head in eager PyTorch. spconv runs on one thread, since its
results are wrong on more.
"""

import sys
from importlib.util import find_spec

import numpy as np
import torch
from baselines import EagerPillars, eager_backbone_and_head
from timing import DATA, median_seconds, print_comparison, print_machine
from torch import nn

from askance.lidar import open_dataset
from askance.lidar.detectors.network import NetworkDetector
from askance.lidar.networks import load_network
from askance.lidar.networks.network import Clouds
from askance.lidar.networks.sparse.layers import SparseSequence, StridedConv, SubmanifoldConv
from askance.models.devices import Runtime, has_bfloat16

MODELS = DATA / "openpcdet"
CPU = Runtime.resolve("cpu")
THREADS = torch.get_num_threads()


def in_spconv(layer, keys):
    """The same layers and weights. Submanifold layers between two strided ones share their indices."""
    import spconv.pytorch as spconv

    if isinstance(layer, SparseSequence):
        return spconv.SparseSequential(*(in_spconv(inner, keys) for inner in layer))
    if not isinstance(layer, SubmanifoldConv | StridedConv):
        return layer
    widths = layer.weight.shape[-1], len(layer.weight)
    if isinstance(layer, StridedConv):
        keys.append(f"level {len(keys)}")
        twin = spconv.SparseConv3d(*widths, *layer.window, bias=False)
    else:
        twin = spconv.SubMConv3d(*widths, 3, bias=False, indice_key=keys[-1])
    twin.weight = nn.Parameter(layer.weight.detach())
    return twin


class SpconvSecond:
    def __init__(self, network):
        from spconv.pytorch.utils import PointToVoxel

        settings, self.network = network.settings, network
        grid = settings.voxels
        self.voxelize = PointToVoxel(grid.size_m, settings.bounds_m, 4, grid.max_voxels, grid.max_points)
        self.layers = in_spconv(SparseSequence(*network.backbone_3d.children()), ["level 0"]).eval()

    def voxels(self, cloud):
        points, cells, counts = self.voxelize(torch.from_numpy(cloud))
        return points.sum(dim=1) / counts[:, None], nn.functional.pad(cells, (1, 0))

    def backbone(self, means, coords):
        from spconv.pytorch import SparseConvTensor

        before = torch.get_num_threads()
        torch.set_num_threads(1)
        encoded = self.layers(SparseConvTensor(means, coords, self.network.backbone_3d.shape, 1))
        torch.set_num_threads(before)
        return encoded

    def __call__(self, cloud):
        return eager_backbone_and_head(self.network, self.backbone(*self.voxels(cloud)).dense().flatten(1, 2))


def compare(work, ours, baseline, theirs, frames):
    """Both sides take a frame's number. The figures are means over the frames of each one's median."""
    seconds = [median_seconds(lambda n=n: ours(n), lambda n=n: theirs(n), rounds=2) for n in range(frames)]
    mine, other = np.mean(seconds, axis=0)
    print_comparison(f"{work}, {torch.get_num_threads()} thread(s)", mine, baseline, other)


def answering(network, clouds, runtime=CPU):
    detector = NetworkDetector(network, "benchmark", runtime)
    return lambda n: detector([clouds[n]])


def against_spconv(second, clouds):
    peer = SpconvSecond(second)
    frozen = load_network(MODELS / "second.pth")
    frozen.freeze(CPU)
    ours, theirs = [frozen.voxelize(Clouds.of([cloud])) for cloud in clouds], list(map(peer.voxels, clouds))
    expected = peer.backbone(*theirs[0]).dense().flatten(1, 2)
    torch.testing.assert_close(frozen.backbone_3d(ours[0], 1)[-1].bird_view(), expected, atol=1e-3, rtol=0)
    torch.set_num_threads(1)
    compare(
        "SECOND's sparse backbone",
        lambda n: frozen.backbone_3d(ours[n], 1),
        "spconv",
        lambda n: peer.backbone(*theirs[n]),
        len(clouds),
    )
    torch.set_num_threads(THREADS)
    stand_in = "spconv and eager PyTorch, before decoding and NMS"
    compare(
        "SECOND, points to boxes", answering(second, clouds), stand_in, lambda n: peer(clouds[n]), len(clouds)
    )


@torch.no_grad()
def main():
    print_machine()
    dataset = open_dataset(DATA / "kitti")
    chosen = dataset.frame_ids if "--full" in sys.argv else dataset.frame_ids[6::18]
    clouds, frames = [dataset.scene(frame_id).points for frame_id in chosen], len(chosen)
    print(f"{frames} KITTI frames of {np.mean(list(map(len, clouds))):,.0f} points on average")
    pillars, second = load_network(MODELS / "pointpillar.pth"), load_network(MODELS / "second.pth")
    parta2 = load_network(MODELS / "parta2.pth", MODELS / "cfgs/kitti_models/PartA2_pool6.yaml")
    compare(
        "PointPillars, points to boxes",
        answering(pillars, clouds),
        "its 2D backbone and head in eager PyTorch",
        EagerPillars(MODELS / "pointpillar.pth", clouds[0]),
        frames,
    )
    compare(
        "SECOND, points to boxes", answering(second, clouds), "Part-A2", answering(parta2, clouds), frames
    )
    if find_spec("spconv"):
        against_spconv(second, clouds)
    else:
        print("Skipped the comparisons with spconv: it is not installed")
    if not has_bfloat16(CPU.device):
        print("Skipped bfloat16: this processor has no instructions for it")
        return
    for name, network in (("PointPillars", pillars), ("SECOND", second)):
        reduced = answering(network, clouds, Runtime.resolve("cpu", "bfloat16"))
        compare(f"{name} in bfloat16", reduced, "float32", answering(network, clouds), frames)


if __name__ == "__main__":
    main()
