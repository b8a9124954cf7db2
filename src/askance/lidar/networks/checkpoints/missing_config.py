"""Finds the settings of an OpenPCDet checkpoint that was named without its YAML file."""

from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor

from askance.errors import InputError
from askance.lidar.networks import openpcdet_models
from askance.lidar.networks.checkpoints.files import OTHER_MODELS
from askance.lidar.networks.settings import NetworkSettings

# After this many batches, a batch norm's running mean is two thirds of the way to the true mean.
_SETTLED_BATCHES = 100
# A mean x below this means that training used points behind the sensor too. KITTI's camera view gives 13 to
# 15 m. Pillars average over their empty slots as well, which gives 1.5 m, and less on sparse scans.
_AHEAD_M, _PILLARS_AHEAD_M = 4.0, 0.2


def config_of_run(weights: Path) -> Path | None:
    """OpenPCDet saves checkpoints in `NAME/TAG/ckpt`, and copies `NAME.yaml` next to that folder."""
    folder = weights.resolve().parent
    config = folder.parent / f"{folder.parent.parent.name}.yaml"
    return config if folder.name == "ckpt" and config.is_file() else None


def stock_model(names: Collection[str], path: Path) -> NetworkSettings:
    """The stock KITTI settings of the architecture that has tensors with these names."""
    for prefix, settings in (
        ("roi_head.conv_part.", openpcdet_models.PART_A2),
        ("backbone_3d.conv_input.", openpcdet_models.SECOND),
        ("vfe.pfn_layers.", openpcdet_models.POINTPILLARS),
    ):
        if any(name.startswith(prefix) for name in names):
            return settings
    raise InputError(f"{path} is not OpenPCDet's PointPillars, SECOND or Part-A2; {OTHER_MODELS}")


def trained_on_full_scans(state: dict[str, Tensor]) -> bool:
    """Whether a model with stock shapes was trained on points around the sensor, unlike the stock ones.

    The first batch norm keeps the mean of a linear layer's output, from which the mean input follows.
    """
    if (matrix := state.get("vfe.pfn_layers.0.linear.weight")) is not None:
        norm, least_m = "vfe.pfn_layers.0.norm", _PILLARS_AHEAD_M
    else:
        norm, least_m = "backbone_3d.conv_input.1", _AHEAD_M
        # A voxel's own tap always reads a point. Its level neighbours, and the others, do so less often.
        taps = state["backbone_3d.conv_input.0.weight"]
        own, level, every = taps[:, 1, 1, 1], taps[:, 1].sum((1, 2)), taps.sum((1, 2, 3))
        matrix = torch.cat([own, level - own, every - level], dim=1)
    if state[f"{norm}.num_batches_tracked"] < _SETTLED_BATCHES:
        return False
    return float(matrix.double().pinverse()[0] @ state[f"{norm}.running_mean"].double()) < least_m
