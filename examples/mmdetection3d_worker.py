"""Serve an MMDetection3D checkpoint to Askance, from MMDetection3D's own environment.

Put `askance_worker.py` beside this file (`askance lidar worker > askance_worker.py`), then:

    --model "cmd:/envs/mmdet3d/bin/python mmdetection3d_worker.py CONFIG.py CHECKPOINT.pth"

Written against the source of MMDetection3D 1.4, for LiDAR-only models. It has not been run there.
"""

import argparse
import hashlib
from pathlib import Path

import numpy as np
import torch
from askance_worker import serve
from mmdet3d.apis import inference_detector, init_model

INTENSITY_MAX = {"KittiDataset": 1, "NuScenesDataset": 255}

parser = argparse.ArgumentParser()
parser.add_argument("config")
parser.add_argument("checkpoint")
arguments = parser.parse_args()
model = init_model(arguments.config, arguments.checkpoint)
classes, data = list(model.dataset_meta["classes"]), model.cfg.test_dataloader.dataset


def chosen(fields, use_dim):
    return fields[:use_dim] if isinstance(use_dim, int) else [fields[column] for column in use_dim]


# Given an array, MMDetection3D does not choose its columns, and would zero the time of sweeps that are
# already joined. So Askance is asked for the columns that the loading steps would have left.
loading = data.pipeline[0]
sweeps = [step for step in data.pipeline if step["type"] == "LoadPointsFromMultiSweeps"]
data.pipeline = [step for step in data.pipeline if step["type"] != "LoadPointsFromMultiSweeps"]
stored = ["x", "y", "z", "intensity", "elongation" if data.type == "WaymoDataset" else "time_lag"]
fields = chosen(stored, loading.get("use_dim", 3))
if sweeps:
    fields = chosen(fields, sweeps[0].get("use_dim", [0, 1, 2, 4]))


def detect(clouds):
    for points in clouds:
        if len(points) == 0:
            yield [], [], []
            continue
        if loading.get("norm_elongation"):
            points[:, 4] = np.tanh(points[:, 4])
        found = inference_detector(model, points)[0].pred_instances_3d
        # Its boxes are placed by their bottom face.
        boxes = torch.cat([found.bboxes_3d.gravity_center, found.bboxes_3d.tensor[:, 3:]], dim=1)
        yield boxes, found.scores_3d, [classes[label] for label in found.labels_3d.tolist()]


serve(
    detect,
    name=Path(arguments.checkpoint).stem,
    classes=classes,
    fields=fields,
    intensity_max=INTENSITY_MAX.get(data.type),
    crops_to_view="velodyne_reduced" in data.get("data_prefix", {}).get("pts", ""),
    weights_sha256=hashlib.sha256(Path(arguments.checkpoint).read_bytes()).hexdigest(),
    runtime="cuda, float32",
)
