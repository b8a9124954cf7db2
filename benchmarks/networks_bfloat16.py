"""Car recall on the CPU in float32 and in bfloat16, on the KITTI val frames.

A processor without bfloat16 emulates it as the instructions work: rounded inputs, float32 sums, and a
rounded result. That says nothing about speed.
"""

from contextlib import nullcontext

import numpy as np
import torch
from timing import DATA

from askance.geometry import iou_3d
from askance.lidar import open_dataset
from askance.lidar.networks import NetworkDetector, load_network
from askance.models.devices import Runtime, has_bfloat16

MODELS, CPU = DATA / "openpcdet", torch.device("cpu")
NETWORKS = {
    "PointPillars": [MODELS / "pointpillar.pth"],
    "SECOND": [MODELS / "second.pth"],
    "Part-A2": [MODELS / "parta2.pth", MODELS / "cfgs/kitti_models/PartA2_pool6.yaml"],
}


class Emulation(torch.overrides.TorchFunctionMode):
    """PyTorch's own emulation of these products is many times slower."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        if function not in (torch.addmm, torch.mm) or args[0].dtype != torch.bfloat16:
            return function(*args, **(kwargs or {}))
        with torch.autocast("cpu", enabled=False):
            return function(*(part.float() for part in args)).bfloat16()


def found_cars(network, dtype, scenes):
    answers = NetworkDetector(network, "", Runtime(CPU, dtype))([scene.points for scene in scenes])
    overlaps = [
        iou_3d(scene.objects.boxes[scene.objects.labels == "Car"], found.boxes[found.labels == "Car"])
        for scene, found in zip(scenes, answers, strict=True)
    ]
    return np.concatenate([rows.max(axis=1, initial=0) for rows in overlaps]) >= 0.7


def main():
    dataset, native = open_dataset(DATA / "kitti"), has_bfloat16(CPU)
    scenes = [dataset.scene(frame_id) for frame_id in dataset.frame_ids]
    for name, files in NETWORKS.items():
        network = load_network(*files)
        exact = found_cars(network, torch.float32, scenes)
        with nullcontext() if native else Emulation():
            reduced = found_cars(network, torch.bfloat16, scenes)
        print(
            f"{name}: {100 * exact.mean():.1f} in float32, {100 * reduced.mean():.1f} in bfloat16"
            f"{'' if native else ' (emulated)'}; {(exact != reduced).sum()} of {len(exact)} cars differ",
            flush=True,
        )


if __name__ == "__main__":
    main()
