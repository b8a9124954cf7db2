"""What a user would write without Askance, in NumPy, eager PyTorch and OpenCV.

Each does only the bare work of its command: no checks, intervals, manifests or reports.
"""

from pathlib import Path

import cv2
import numpy as np
import torch

from askance.lidar.networks import load_network
from askance.lidar.networks.network import Clouds


def read_rows(paths):
    """The numbers in KITTI label or prediction files."""
    tables = []
    for path in paths:
        with open(path) as file:  # noqa: PTH123
            tables.append([[float(cell) for cell in line.split()[1:]] for line in file])
    return tables


def scale_box_by_box(points, boxes, factor):
    """For each box: test every point, move those inside, and drop what the grown box covers."""

    def inside(box, size):
        offsets = points[:, :3] - box[:3].astype(np.float32)
        cos, sin = np.float32(np.cos(box[6])), np.float32(np.sin(box[6]))
        along, across = offsets[:, 0] * cos + offsets[:, 1] * sin, offsets[:, 1] * cos - offsets[:, 0] * sin
        half = (size / 2).astype(np.float32)
        return (np.abs(along) <= half[0]) & (np.abs(across) <= half[1]) & (np.abs(offsets[:, 2]) <= half[2])

    moved, taken = [], np.zeros(len(points), bool)
    for box in boxes:
        own = inside(box, box[3:6])
        cloud = points[own]
        cloud[:, :3] = (cloud[:, :3] - box[:3]) * factor + box[:3]
        moved.append(cloud)
        taken |= inside(box, box[3:6] * factor) if factor > 1 else own
    return np.concatenate([*moved, points[~taken]])


def read_scan(path):
    return np.fromfile(path, np.float32).reshape(-1, 4)


def write_scaled(scans, boxes, factors, out):
    Path(out).mkdir()
    for path, own in zip(scans, boxes, strict=True):
        points = read_scan(path)
        for factor in factors:
            scale_box_by_box(points, own, factor).tofile(f"{out}/{path.stem}-{factor}.bin")


def eager_backbone_and_head(network, canvas):
    features, head = network.backbone_2d(canvas), network.dense_head
    return head.conv_cls(features), head.conv_box(features), head.conv_dir_cls(features)


class EagerPillars:
    """PointPillars' 2D backbone and head alone. Dense layers take the same time on any frame."""

    @torch.no_grad()
    def __init__(self, weights, points):
        self._network = load_network(weights)
        self._canvas = self._network.encode(Clouds.of([points])).bird_view().contiguous()

    @torch.no_grad()
    def __call__(self, points):
        return eager_backbone_and_head(self._network, self._canvas)


class OpenCvYolo:
    """A Darknet model in OpenCV's DNN module, which OpenCV 4 has."""

    def __init__(self, weights, size):
        self._model = cv2.dnn.DetectionModel(str(weights.with_suffix(".cfg")), str(weights))
        self._model.setInputParams(1 / 255, size, swapRB=True)

    def __call__(self, image):
        return self._model.detect(image, 0.3, 0.45)


def video_frames(path):
    video = cv2.VideoCapture(str(path))
    while (frame := video.read()[1]) is not None:
        yield frame


def noisy_versions(frames, count, out):
    """`count` images in all: each frame under growing noise. Its last version is saved as a PNG."""
    frames, rng = list(frames), np.random.default_rng(0)
    for number, (frame, own) in enumerate(
        zip(frames, np.array_split(range(count), len(frames)), strict=True)
    ):
        pattern = rng.standard_normal(frame.shape, np.float32)
        for sigma in range(len(own)):
            yield (image := (frame + sigma * pattern).clip(0, 255).astype(np.uint8))
        cv2.imwrite(f"{out}-{number}.png", image)
