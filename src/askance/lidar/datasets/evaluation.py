"""The arguments and results of scoring, which every format shares."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from askance.arrays import Array, Floats, Ints
from askance.lidar.boxes import Detections
from askance.metrics.intervals import Interval, Resampling, resample_units

_STRETCHES = 10


class ReplicatedInterval(tuple[float, float]):
    """An interval that keeps its figure's replicates, so that two models' figures can be paired."""

    replicates: Floats
    #: How many resampling units hold an object that counts in the figure.
    unit_count: int


@dataclass(frozen=True)
class Evaluation:
    """A dataset's own benchmark figures."""

    #: The JSON document, in percentages.
    figures: dict[str, Any]
    #: The same for people: a header, then rows of text.
    table: list[list[str]]
    #: What the one figure per class in `headlines` is, such as "3D AP, moderate, R40".
    headline_name: str
    headlines: dict[str, float | None]
    headline_intervals: dict[str, ReplicatedInterval] = field(default_factory=dict)
    #: A note about a single class begins with its name and a colon.
    notes: list[str] = field(default_factory=list)

    def narrowed(self, classes: Container[str]) -> "Evaluation":
        """The same figures, with a table and notes that leave the other classes out."""
        others = {name for name in self.headlines if name not in classes}
        table = [row for row in self.table if row[0] not in others]
        notes = [note for note in self.notes if note.partition(":")[0] not in others]
        return replace(self, table=table, notes=notes)


def percent_cell(value: float | None, interval: Interval | None = None) -> str:
    """A figure as it stands in an Evaluation's table."""
    if value is None:
        return "-"
    return f"{value:.2f}" if interval is None else f"{value:.2f} ({interval[0]:.0f}-{interval[1]:.0f})"


@dataclass(frozen=True)
class FrameResampling:
    """A resampling of drives or frames, with the unit of each of a dataset's `frame_ids`."""

    resampling: Resampling
    frame_units: Ints
    #: What is resampled, and how many of those the frames make.
    unit: Literal["drive", "stretch", "frame"] = "frame"
    count: int = 0

    @classmethod
    def of(cls, drives: Sequence[str | None], seed: int) -> "FrameResampling":
        """Given each frame's drive, resample whole drives, since one car appears in many frames.

        A single drive is cut into stretches of consecutive frames. Without drives, single frames are used.
        """
        unit: Literal["drive", "stretch", "frame"]
        names: Array = np.arange(len(drives))
        if None in drives:
            unit = "frame"
        elif len(set(drives)) > 1:
            unit, names = "drive", np.array(drives, str)
        else:
            unit, names = "stretch", names * _STRETCHES // len(drives)
        resampling, units, count = resample_units(names, seed)
        return cls(resampling, units, unit, count)

    def percent_interval(self, replicated: Floats, value: float, object_frames: Ints) -> ReplicatedInterval:
        """The 95% interval of a percentage, given the frame of each object that it counts."""
        unit_count = int(np.count_nonzero(np.bincount(self.frame_units[object_frames])))
        low, high = self.resampling.interval(replicated, value, unit_count)
        interval = ReplicatedInterval((max(low, 0.0), min(high, 100.0)))
        interval.replicates, interval.unit_count = replicated.astype(np.float32), unit_count
        return interval


#: Scores the joined detections of all frames, of which frame i has the rows starts[i]:starts[i + 1].
#: The last argument is None, or other boxes for the objects of all frames.
Scorer: TypeAlias = Callable[[Detections, Ints, Floats | None], Evaluation]


def frames_of(starts: Ints) -> Ints:
    """The frame of each row, where frame i has the rows starts[i]:starts[i + 1]."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
