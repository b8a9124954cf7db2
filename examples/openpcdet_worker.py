"""Serve an OpenPCDet checkpoint to Askance, from OpenPCDet's own environment.

Put `askance_worker.py` beside this file (`askance lidar worker > askance_worker.py`), then:

    --model "cmd:/envs/pcdet/bin/python openpcdet_worker.py CONFIG.yaml CHECKPOINT.pth"

`docs/command-detectors.md` says which configurations it serves, and which have been run.
"""

import argparse
import hashlib
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from askance_worker import sample_points, serve
from pcdet.config import cfg, cfg_from_yaml_file
from pcdet.datasets import DatasetTemplate
from pcdet.models import build_network, load_data_to_gpu
from pcdet.utils.common_utils import create_logger

INTENSITY_MAX = {
    **dict.fromkeys(["KittiDataset", "WaymoDataset", "PandasetDataset"], 1),
    **dict.fromkeys(["NuScenesDataset", "LyftDataset", "Argo2Dataset"], 255),
}
# OpenPCDet's `sample_points` keeps every point from this range on.
FAR_M = 40

parser = argparse.ArgumentParser()
parser.add_argument("config", type=Path)
parser.add_argument("checkpoint", type=Path)
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--sweeps", type=int, help="scans in a cloud, in place of the configuration's number")
arguments = parser.parse_args()
config, checkpoint = arguments.config.resolve(), arguments.checkpoint.resolve()

# Configurations name their base relative to the folder that holds `cfgs`, or else to their own.
os.chdir(next((folder.parent for folder in config.parents if folder.name == "cfgs"), "."))
try:
    cfg_from_yaml_file(str(config), cfg)
except FileNotFoundError:
    os.chdir(config.parent)
    cfg_from_yaml_file(str(config), cfg)
data, logger = cfg.DATA_CONFIG, create_logger()

if "images" in data.get("GET_ITEM_LIST", []) or data.get("CAMERA_CONFIG", {}).get("USE_CAMERA"):
    sys.exit(f"{config.name} needs camera images, and this worker is given points only")
if data.get("USE_PREDBOX") or cfg.MODEL.NAME == "MPPNetE2E":
    sys.exit(
        f"{config.name} needs the poses and boxes of earlier frames, and this worker is given points only"
    )
sweeps = data.get("MAX_SWEEPS")
if data.get("SEQUENCE_CONFIG", {}).get("ENABLED"):
    first, last = data.SEQUENCE_CONFIG.SAMPLE_OFFSET
    sweeps = last - first + 1


def sampled(count, data_dict):
    return {**data_dict, "points": sample_points(data_dict["points"], count, FAR_M)}


# Two steps are random even in testing. The objects that they lose by chance would count as an attack's.
data.DATA_PROCESSOR = [step for step in data.DATA_PROCESSOR if step["NAME"] != "shuffle_points"]
preparation = DatasetTemplate(data, cfg.CLASS_NAMES, training=False, root_path=Path(), logger=logger)
for index, step in enumerate(data.DATA_PROCESSOR):
    if step["NAME"] == "sample_points" and step["NUM_POINTS"]["test"] != -1:
        preparation.data_processor.data_processor_queue[index] = partial(sampled, step["NUM_POINTS"]["test"])

model = build_network(cfg.MODEL, len(cfg.CLASS_NAMES), preparation)
# Unlike `load_params_from_file`, this refuses a checkpoint that leaves layers at their random start.
model.load_params_with_optimizer(str(checkpoint), to_cpu=True, logger=logger)
model.cuda().eval()
is_waymo, bounds = data.DATASET == "WaymoDataset", np.array(data.POINT_CLOUD_RANGE, np.float32)
# OpenPCDet's Waymo reader squashes these columns before the model sees them.
squashed = [3] if data.get("POINTS_TANH_DIM") is None else data.POINTS_TANH_DIM


def prepared(points):
    if is_waymo:
        points[:, squashed] = np.tanh(points[:, squashed])
    return preparation.prepare_data({"points": points})


def detect(clouds):
    # Networks fail on a cloud with nothing in range.
    filled = [
        ((points[:, :3] >= bounds[:3]) & (points[:, :3] < bounds[3:])).all(1).any() for points in clouds
    ]
    found = []
    if any(filled):
        batch = preparation.collate_batch([prepared(clouds[index]) for index in np.flatnonzero(filled)])
        load_data_to_gpu(batch)
        with torch.no_grad():
            found = list(model(batch)[0])
    for is_filled in filled:
        if is_filled:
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
    intensity_open_ended=is_waymo,
    crops_to_view=data.get("FOV_POINTS_ONLY", False),
    drops_no_label_zones=is_waymo and not data.get("DISABLE_NLZ_FLAG_ON_POINTS", False),
    bounds_m=data.POINT_CLOUD_RANGE,
    sweeps=arguments.sweeps or sweeps,
    weights_sha256=hashlib.sha256(checkpoint.read_bytes()).hexdigest(),
    runtime="cuda, float32",
    on_gpu=True,
    batch_size=arguments.batch_size,
)
