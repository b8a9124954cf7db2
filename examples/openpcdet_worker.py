"""Serve an OpenPCDet checkpoint to Askance, from OpenPCDet's own environment.

Put `askance_worker.py` beside this file (`askance lidar worker > askance_worker.py`), then:

    --model "cmd:/envs/pcdet/bin/python openpcdet_worker.py CONFIG.yaml CHECKPOINT.pth"

It has run PointPillars and SECOND in OpenPCDet 0.6 on a CPU, with stand-ins for CUDA, and never on a GPU.
"""

import argparse
import hashlib
import os
from pathlib import Path

import numpy as np
import torch
from askance_worker import serve
from pcdet.config import cfg, cfg_from_yaml_file
from pcdet.datasets import DatasetTemplate
from pcdet.models import build_network, load_data_to_gpu
from pcdet.utils.common_utils import create_logger

INTENSITY_MAX = {"KittiDataset": 1, "NuScenesDataset": 255}

parser = argparse.ArgumentParser()
parser.add_argument("config", type=Path)
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--batch-size", type=int, default=4)
arguments = parser.parse_args()
config, checkpoint = arguments.config.resolve(), arguments.checkpoint.resolve()

# Configurations name their base relative to the folder that holds `cfgs`.
os.chdir(next((folder.parent for folder in config.parents if folder.name == "cfgs"), "."))
cfg_from_yaml_file(str(config), cfg)
data, logger = cfg.DATA_CONFIG, create_logger()
preparation = DatasetTemplate(data, cfg.CLASS_NAMES, training=False, root_path=Path(), logger=logger)
model = build_network(cfg.MODEL, len(cfg.CLASS_NAMES), preparation)
# Unlike `load_params_from_file`, this refuses a checkpoint that leaves layers at their random start.
model.load_params_with_optimizer(str(checkpoint), to_cpu=True, logger=logger)
model.cuda().eval()
# OpenPCDet's Waymo reader squashes these columns before the model sees them.
squashed = (data.get("POINTS_TANH_DIM") or [3]) if data.DATASET == "WaymoDataset" else []


def prepared(points):
    points[:, squashed] = np.tanh(points[:, squashed])
    return preparation.prepare_data({"points": points})


def is_filled(frame):
    """Networks fail on a frame with nothing in range. Only voxels leave out what is too high or low."""
    return len(frame.get("voxels", frame["points"])) > 0


def detect(clouds):
    frames = [prepared(points) for points in clouds]
    filled = list(filter(is_filled, frames))
    found = []
    if filled:
        batch = preparation.collate_batch(filled)
        load_data_to_gpu(batch)
        with torch.no_grad():
            found = list(model(batch)[0])
    for frame in frames:
        if is_filled(frame):
            answer = found.pop(0)
            names = [cfg.CLASS_NAMES[label - 1] for label in answer["pred_labels"].tolist()]
            yield answer["pred_boxes"], answer["pred_scores"], names
        else:
            yield [], [], []


serve(
    detect,
    name=checkpoint.stem,
    classes=cfg.CLASS_NAMES,
    fields=[
        "time_lag" if name == "timestamp" else name for name in data.POINT_FEATURE_ENCODING.src_feature_list
    ],
    intensity_max=INTENSITY_MAX.get(data.DATASET),
    crops_to_view=data.get("FOV_POINTS_ONLY", False),
    weights_sha256=hashlib.sha256(checkpoint.read_bytes()).hexdigest(),
    runtime="cuda, float32",
    batch_size=arguments.batch_size,
)
