"""Serve an MMDetection3D checkpoint to Askance, from MMDetection3D's own environment.

Put `askance_worker.py` beside this file (`askance lidar worker > askance_worker.py`), then:

    --model "cmd:/envs/mmdet3d/bin/python mmdetection3d_worker.py CONFIG.py CHECKPOINT.pth"

`docs/command-detectors.md` says which configurations it serves, and which have been run.
"""

import argparse
import hashlib
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from askance_worker import sample_points, serve
from mmdet3d.apis import inference_detector, init_model
from mmengine.config import Config
from mmengine.runner import load_checkpoint

INTENSITY_MAX = {"KittiDataset": 1, "WaymoDataset": 1, "NuScenesDataset": 255, "LyftDataset": 255}
FIFTH_COLUMN = {"WaymoDataset": "elongation", "NuScenesDataset": "ring", "LyftDataset": "ring"}

parser = argparse.ArgumentParser()
parser.add_argument("config")
parser.add_argument("checkpoint")
parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
parser.add_argument("--sweeps", type=int, help="scans in a cloud, in place of the configuration's number")
parser.add_argument("--fields", help="the columns of your own training files, such as x,y,z,intensity,ring")
arguments = parser.parse_args()


def kind(part):
    """A part's `type`, which is a name in some configurations and a class in others."""
    return getattr(part["type"], "__name__", part["type"]).rpartition(".")[2]


def unwrapped(pipeline):
    """The steps without `MultiScaleFlipAug3D`, which stock configurations set to change nothing."""
    for step in pipeline:
        if kind(step) != "MultiScaleFlipAug3D":
            yield step
        elif step.get("flip") or step.get("pts_scale_ratio", 1) not in (1, [1]):
            sys.exit(f"{arguments.config} augments its test scans, which this worker does not do")
        else:
            yield from (inner for inner in step["transforms"] if kind(inner) != "RandomFlip3D")


def chosen(fields, use_dim):
    columns = range(use_dim) if isinstance(use_dim, int) else use_dim
    if max(columns) >= len(fields):
        sys.exit(
            f"the model reads column {max(columns) + 1} of its files; name all their columns with --fields"
        )
    return [fields[column] for column in columns]


def sampled(step, results):
    points = results["points"]
    kept = sample_points(points.tensor.numpy(), step["num_points"], step.get("sample_range"))
    return {**results, "points": points.new_point(kept)}


config = Config.fromfile(arguments.config)
data = config.test_dataloader.dataset
if any("Image" in kind(step) for step in data.pipeline):
    sys.exit(f"{arguments.config} needs camera images, and this worker is given points only")
if kind(data.pipeline[0]) != "LoadPointsFromFile" or data.get("box_type_3d", "").lower() != "lidar":
    sys.exit(f"{arguments.config} is not a detector that reads LiDAR scans and answers in their frame")

# Given an array, MMDetection3D does not choose its columns, and would zero the time of sweeps that are
# already joined. So Askance is asked for the cloud that the loading steps would have left.
steps, sweeps = list(unwrapped(data.pipeline)), None
loading, data.pipeline = steps[0], []
stored = ["x", "y", "z", "intensity", *filter(None, [FIFTH_COLUMN.get(kind(data))])]
fields = chosen(arguments.fields.split(",") if arguments.fields else stored, loading.get("use_dim", 3))
for step in steps:
    if kind(step) == "LoadPointsFromMultiSweeps":
        fields = chosen([*fields[:4], "time_lag", *fields[5:]], step.get("use_dim", [0, 1, 2, 4]))
        # `sweeps_num` does not count the key scan.
        sweeps = step.get("sweeps_num", 10) + 1
    # Two steps are random even in testing. The objects that they lose by chance would count as an attack's.
    elif kind(step) == "PointSample":
        data.pipeline.append(partial(sampled, step))
    elif kind(step) != "PointShuffle":
        data.pipeline.append(step)

voxels = config.model.get("data_preprocessor", {}).get("voxel_layer") or {}
parts = [voxels, *steps]
bounds = next((list(part["point_cloud_range"]) for part in parts if "point_cloud_range" in part), None)

model = init_model(config, arguments.checkpoint, device="cuda:0" if arguments.device == "cuda" else "cpu")
# `init_model` only logs it when a checkpoint leaves layers at their random start.
load_checkpoint(model, arguments.checkpoint, map_location="cpu", strict=True)
classes = list(model.dataset_meta["classes"])


def detect(clouds):
    for points in clouds:
        seen = points[:, :3]
        if bounds:
            seen = seen[((seen > bounds[:3]) & (seen < bounds[3:])).all(axis=1)]
        # Networks fail on a cloud with nothing in range.
        if len(seen) == 0:
            yield [], [], []
            continue
        # MMDetection3D does this for intensity itself, but for elongation only when it reads a file.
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
    intensity_max=INTENSITY_MAX.get(kind(data)),
    intensity_open_ended=kind(data) == "WaymoDataset",
    crops_to_view="velodyne_reduced" in data.get("data_prefix", {}).get("pts", ""),
    # Its Waymo converter leaves those points out.
    drops_no_label_zones=kind(data) == "WaymoDataset",
    bounds_m=bounds,
    sweeps=arguments.sweeps or sweeps,
    weights_sha256=hashlib.sha256(Path(arguments.checkpoint).read_bytes()).hexdigest(),
    runtime=f"{arguments.device}, float32",
    on_gpu=arguments.device == "cuda",
)
