"""All the labels of a dataset in one table. They fit in memory, unlike its scans."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from askance.arrays import Ints
from askance.errors import InputError
from askance.execution.progress import progress_bar
from askance.lidar.boxes import Objects
from askance.lidar.classes import chosen_classes, detectable_classes
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.evaluation import frames_of
from askance.lidar.datasets.predictions import left_out_notes
from askance.lidar.scene import Scene


@dataclass(frozen=True, eq=False)
class LabelTable:
    frame_ids: tuple[str, ...]
    #: The objects of all frames, frame after frame.
    objects: Objects
    #: (frames + 1,): frame i holds the rows starts[i]:starts[i + 1].
    starts: Ints

    @classmethod
    def of(cls, frames: Mapping[str, Objects]) -> "LabelTable":
        parts = list(frames.values())
        return cls(tuple(frames), Objects.joined(parts), np.cumsum([0, *map(len, parts)]))

    @classmethod
    def of_labels(cls, dataset: Dataset, progress: bool = False) -> "LabelTable":
        if not dataset.labelled:
            raise InputError(f"{dataset.root} has no labels")
        frames = {}
        with progress_bar("Reading labels", len(dataset), progress and len(dataset) > 1000) as advance:
            for frame_id in dataset.frame_ids:
                frames[frame_id] = dataset.objects(frame_id)
                advance(1)
        return cls.of(frames)

    @cached_property
    def frames(self) -> Ints:
        """Each object's frame, as an index."""
        return frames_of(self.starts)

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        return tuple(np.unique(self.objects.labels).tolist())

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {frame_id: index for index, frame_id in enumerate(self.frame_ids)}

    def rows(self, frame_id: str) -> slice:
        index = self._indices[frame_id]
        return slice(int(self.starts[index]), int(self.starts[index + 1]))

    def frame(self, frame_id: str) -> Objects:
        return self.objects[self.rows(frame_id)]

    def classes(self, asked: Iterable[str] | None, usual: Iterable[str]) -> tuple[str, ...]:
        return chosen_classes(asked, self.class_names, usual)

    def classes_for(
        self, detector: str, known: Sequence[str] | None, asked: Iterable[str] | None, usual: Iterable[str]
    ) -> tuple[str, ...]:
        """The `classes` that a detector knows. It must know every one that was `asked` for."""
        return detectable_classes(self.classes(asked, usual), known, detector, insist=asked is not None)

    def left_out_notes(self, classes: Collection[str]) -> list[str]:
        """A note that counts the labels of other classes than `classes`, if there are any."""
        return left_out_notes(self.objects.labels, classes, "are of other classes, and are left out")


def load_scene(dataset: Dataset, frame_id: str, objects: Objects) -> Scene:
    """Read a frame's scene. Without labels, it gets the pseudo-labels `objects`, still in all sweeps."""
    scene = dataset.scene(frame_id)
    if dataset.labelled:
        return scene
    if (sweeps := scene.sweeps) is not None:
        sweeps = replace(sweeps, poses=np.tile(objects.boxes[:, [0, 1, 2, 6]], (len(sweeps.origins), 1, 1)))
    return replace(scene, objects=objects, sweeps=sweeps)
