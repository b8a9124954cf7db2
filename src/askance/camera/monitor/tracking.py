"""A Kalman tracker with SORT's model of a box, which can coast through frames that are not trusted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from askance.arrays import Array, Floats, Ints, Mask, Names
from askance.camera.detections import Detections
from askance.geometry import iou_2d
from askance.geometry.matching import best_pairs

# The state is centre, area and aspect ratio, then the rates of the first three. The noises are SORT's.
_MOTION = np.eye(7) + np.eye(7, k=4)
_MOTION_NOISE = np.diag([1, 1, 1, 1, 0.01, 0.01, 0.0001])
_MEASUREMENT_NOISE = np.diag([1.0, 1, 10, 10])
_FIRST_COVARIANCE = np.diag([10.0, 10, 10, 10, 1e4, 1e4, 1e4])
_ROUNDING_S = 1e-6


class TrackerSettings(BaseModel, frozen=True, extra="forbid"):
    #: Detections in a row that confirm a track.
    min_hits: int = Field(default=3, ge=1)
    #: Missed frames that a track survives. With 2, it takes the paper's R = 3 misses to drop it.
    max_age: int = Field(default=2, ge=0)
    min_iou: float = Field(default=0.3, gt=0, lt=1)
    #: Frames for which a track coasts without ageing.
    max_coast: int = Field(default=50, ge=0)
    #: Seconds without a detection after which a track is dropped, however few frames that is.
    max_coast_s: float = Field(default=2.0, ge=0, allow_inf_nan=False)


@dataclass(frozen=True, eq=False)
class Tracks:
    """Columns of confirmed tracks."""

    ids: Ints
    boxes: Floats
    labels: Names
    #: Whether a box is a prediction, with no detection behind it in this frame.
    coasting: Mask

    def __len__(self) -> int:
        return len(self.ids)

    def to_json(self) -> list[dict[str, Any]]:
        columns = self.ids, self.boxes.round(1), self.labels, self.coasting
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [dict(zip(("id", "box", "label", "coasting"), row, strict=True)) for row in rows]


_TRACK = np.dtype(
    [
        ("id", int), ("label", object), ("state", float, 7), ("covariance", float, (7, 7)),
        ("streak", int), ("misses", int), ("unseen_s", float), ("confirmed", bool),
    ]
)  # fmt: skip


class Tracker:
    """Boxes are paired with tracks by overlap alone, so a car taken for a truck keeps its track.

    `elapsed_s` is the time since the frame before. Without it, only the limits in frames apply.
    """

    def __init__(self, settings: TrackerSettings | None = None) -> None:
        self.settings = settings or TrackerSettings()
        self._tracks: Array = np.zeros(0, _TRACK)
        self._frames = self._coasted = self._last_id = 0

    def update(self, found: Detections, elapsed_s: float = 0.0) -> Tracks:
        """Advance by one frame, in which the detector found these boxes."""
        self._coasted = 0
        return self._observe(found[found.areas > 0], elapsed_s)

    def coast(self, elapsed_s: float = 0.0) -> Tracks:
        """Advance on predictions alone, for a frame that cannot be trusted."""
        self._coasted += 1
        if self._coasted > self.settings.max_coast:
            return self._observe(Detections.empty(), elapsed_s)
        self._predict()
        return self.wait(elapsed_s, coasting=True)

    def wait(self, elapsed_s: float, *, coasting: bool) -> Tracks:
        """Let time pass without a new frame. Tracks stay where they are, until they are too old."""
        self._tracks["unseen_s"] += elapsed_s
        self._drop_expired()
        return self._confirmed(all_coasting=coasting)

    def drop_all(self) -> None:
        """Start afresh, as when the picture changes size. No id is given out twice."""
        self._tracks, self._frames = self._tracks[:0], 0

    def _drop_expired(self) -> None:
        in_time = self._tracks["unseen_s"] <= self.settings.max_coast_s + _ROUNDING_S
        self._tracks = self._tracks[in_time & (self._tracks["misses"] <= self.settings.max_age)]

    def _observe(self, found: Detections, elapsed_s: float) -> Tracks:
        self._frames += 1
        self._predict()
        tracks, measured = self._tracks, _measurements(found.boxes)
        rows, columns = best_pairs(iou_2d(_boxes(tracks["state"]), found.boxes), self.settings.min_iou)
        self._correct(rows, measured[columns])
        tracks["label"][rows] = found.labels[columns].tolist()
        tracks["misses"] += 1
        tracks["unseen_s"] += elapsed_s
        tracks["misses"][rows] = tracks["unseen_s"][rows] = 0
        tracks["streak"] = np.where(tracks["misses"] == 0, tracks["streak"] + 1, 0)
        unpaired = np.ones(len(found), bool)
        unpaired[columns] = False
        self._drop_expired()
        if unpaired.any():
            self._start_tracks(measured[unpaired], found.labels[unpaired])
        # At the start there has been no time for a streak, so all are confirmed at once, as in SORT.
        starting = self._frames <= self.settings.min_hits
        self._tracks["confirmed"] |= (self._tracks["streak"] >= self.settings.min_hits) | starting
        return self._confirmed(all_coasting=False)

    def _predict(self) -> None:
        state = self._tracks["state"]
        state[state[:, 2] + state[:, 6] <= 0, 6] = 0
        self._tracks["state"] = state @ _MOTION.T
        self._tracks["covariance"] = _MOTION @ self._tracks["covariance"] @ _MOTION.T + _MOTION_NOISE

    def _correct(self, rows: Ints, measured: Floats) -> None:
        state, covariance = self._tracks["state"][rows], self._tracks["covariance"][rows]
        gain = covariance[:, :, :4] @ np.linalg.inv(covariance[:, :4, :4] + _MEASUREMENT_NOISE)
        self._tracks["state"][rows] = state + (gain @ (measured - state[:, :4])[..., None])[..., 0]
        self._tracks["covariance"][rows] = covariance - gain @ covariance[:, :4]

    def _start_tracks(self, measured: Floats, labels: Names) -> None:
        new = np.zeros(len(labels), _TRACK)
        new["id"], new["label"] = self._last_id + 1 + np.arange(len(new)), labels.tolist()
        new["state"][:, :4], new["covariance"] = measured, _FIRST_COVARIANCE
        self._last_id += len(new)
        self._tracks = np.concatenate([self._tracks, new])

    def _confirmed(self, *, all_coasting: bool) -> Tracks:
        tracks = self._tracks[self._tracks["confirmed"]]
        labels = np.array(tracks["label"].tolist(), np.str_)
        return Tracks(tracks["id"], _boxes(tracks["state"]), labels, (tracks["misses"] > 0) | all_coasting)


def _measurements(boxes: Floats) -> Floats:
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    return np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, width * height, width / height])


def _boxes(state: Floats) -> Floats:
    area, aspect = np.maximum(state[:, 2:4], 1e-9).T
    half = np.sqrt(np.column_stack([area * aspect, area / aspect])) / 2
    return np.hstack([state[:, :2] - half, state[:, :2] + half])
