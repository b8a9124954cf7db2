"""Samples joined into the tensors of one step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from askance.lidar.networks.network import Clouds
from askance.lidar.training.samples import Sample


@dataclass(frozen=True)
class Batch:
    clouds: Clouds
    #: (B, M, 7), each frame's objects first and then unit cubes.
    boxes: Tensor
    #: (B, M) class indices; -1 for padding.
    labels: Tensor

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Batch":
        shape = len(samples), max(1, *(len(sample.labels) for sample in samples))
        boxes, labels = np.ones((*shape, 7), np.float32), np.full(shape, -1, np.int64)
        for frame, sample in enumerate(samples):
            boxes[frame, : len(sample.labels)], labels[frame, : len(sample.labels)] = (
                sample.boxes,
                sample.labels,
            )
        clouds = Clouds.of([sample.points for sample in samples])
        return cls(clouds, torch.from_numpy(boxes), torch.from_numpy(labels))

    def pin_memory(self) -> "Batch":
        return Batch(self.clouds.pin_memory(), self.boxes.pin_memory(), self.labels.pin_memory())

    def to(self, device: torch.device) -> "Batch":
        boxes, labels = (part.to(device, non_blocking=True) for part in (self.boxes, self.labels))
        return Batch(self.clouds.to(device), boxes, labels)
