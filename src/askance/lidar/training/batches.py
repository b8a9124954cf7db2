"""Collates samples into the tensors of one step, and loads them ahead of the loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from askance.errors import InputError
from askance.lidar.networks.network import Clouds
from askance.lidar.training.samples import Sample, Samples


@dataclass(frozen=True)
class Batch:
    clouds: Clouds
    #: (B, M, 7), each frame's objects, padded with unit cubes.
    boxes: Tensor
    #: (B, M) class indices; -1 for padding.
    labels: Tensor
    #: The sum of the samples' checksums.
    checksum: int = 0

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Batch":
        shape = len(samples), max(1, *(len(sample.labels) for sample in samples))
        boxes, labels = np.ones((*shape, 7), np.float32), np.full(shape, -1, np.int64)
        for frame, sample in enumerate(samples):
            count = len(sample.labels)
            boxes[frame, :count], labels[frame, :count] = sample.boxes, sample.labels
        clouds = Clouds.of([sample.points for sample in samples])
        checksum = sum(sample.checksum for sample in samples)
        return cls(clouds, torch.from_numpy(boxes), torch.from_numpy(labels), checksum)

    def pin_memory(self) -> "Batch":
        return Batch(
            self.clouds.pin_memory(), self.boxes.pin_memory(), self.labels.pin_memory(), self.checksum
        )

    def to(self, device: torch.device) -> "Batch":
        boxes, labels = (part.to(device, non_blocking=True) for part in (self.boxes, self.labels))
        return Batch(self.clouds.to(device), boxes, labels, self.checksum)


@dataclass(frozen=True)
class Batches(Dataset[Batch | InputError]):
    """One process's share of each step's frames."""

    samples: Samples
    batch_size: int
    share: range

    def __getitem__(self, step: int) -> Batch | InputError:
        try:
            return Batch.of([self.samples[step * self.batch_size + frame] for frame in self.share])
        except (InputError, OSError) as error:
            # Raised in a loader, it would reach the user wrapped in a traceback.
            return InputError(str(error))

    def loaded(self, steps: range, loaders: int, device: torch.device) -> Iterator[Batch]:
        pinned = device.type == "cuda"
        for batch in DataLoader(self, None, sampler=steps, num_workers=loaders, pin_memory=pinned):
            if isinstance(batch, InputError):
                raise batch
            yield batch.to(device)
