"""The nuScenes detection benchmark: AP by centre distance, the five error terms, and NDS.

There is no Numba here: loading it takes ten times as long as scoring the mini release.
"""

import math
from dataclasses import dataclass, fields

import numpy as np

from askance.arrays import Array, Floats, Ints

#: The ten classes, each with the distance from the vehicle within which it is scored.
RANGES_M = {
    **dict.fromkeys(["car", "truck", "bus", "trailer", "construction_vehicle"], 50),
    **dict.fromkeys(["pedestrian", "motorcycle", "bicycle"], 40),
    **dict.fromkeys(["traffic_cone", "barrier"], 30),
}
CLASSES = tuple(RANGES_M)
DISTANCES_M = (0.5, 1.0, 2.0, 4.0)
ERRORS = ("translation", "scale", "orientation", "velocity", "attribute")
NO_ATTRIBUTE = -1

_ERROR_DISTANCE_M = 2.0
_UNDEFINED_ERRORS = {"traffic_cone": ERRORS[2:], "barrier": ERRORS[3:]}
_RECALLS = np.linspace(0, 1, 101)[11:]
_MIN_PRECISION = 0.1
# Replicates read a curve at this many of its true positives, so their cost does not grow with the boxes.
_REPLICATED_HITS = 200


@dataclass(frozen=True, eq=False)
class WorldBoxes:
    """The labels or predictions of many frames, in the world's frame."""

    frames: Ints
    #: Indices into CLASSES; higher for what is none of them.
    classes: Ints
    boxes: Floats
    #: (N, 2), NaN where unknown.
    velocities: Floats
    #: Any numbering that labels and predictions share, or NO_ATTRIBUTE.
    attributes: Ints
    scores: Floats

    def __getitem__(self, rows: Array | slice) -> "WorldBoxes":
        return WorldBoxes(*(getattr(self, field.name)[rows] for field in fields(self)))


def _near_pairs(labels: WorldBoxes, found: WorldBoxes) -> tuple[Ints, Ints, Floats]:
    """The predictions and labels that may match, and their distance: by prediction, then nearest first."""
    counts = np.bincount(labels.frames, minlength=found.frames.max(initial=0) + 1)
    starts, counts = (counts.cumsum() - counts)[found.frames], counts[found.frames]
    rows = np.repeat(np.arange(len(counts)), counts)
    others = np.arange(len(rows)) + np.repeat(starts - (counts.cumsum() - counts), counts)
    squared = sum(
        (np.repeat(found.boxes[:, axis], counts) - labels.boxes[:, axis].take(others)) ** 2 for axis in (0, 1)
    )
    near = np.flatnonzero(squared < max(DISTANCES_M) ** 2)
    distances = np.sqrt(np.take(squared, near))
    order = np.lexsort((distances, rows[near]))
    return rows[near[order]], others[near[order]], distances[order]


def _match(rows: Ints, labels: Ints, count: int) -> Ints:
    """Each of `count` predictions in turn takes the first free label of its pairs, or -1."""
    matched_by: dict[int, int] = {}
    last = -1
    for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
        if label not in matched_by and row != last:
            matched_by[label] = last = row
    matches = np.full(count, -1)
    matches[list(matched_by.values())] = list(matched_by)
    return matches


def _average_precisions(true: Floats, predicted: Floats, objects: Floats) -> Floats:
    """AP in percent for each row of running counts down a ranking.

    As in the devkit, precision is read off the raw curve at each recall, by linear interpolation.
    """
    recalls, precisions = true / np.maximum(objects, 1)[:, None], true / np.maximum(predicted, 1)
    # Each curve is shifted along the recall axis, so that one call interpolates them all.
    apart = 2 * np.arange(len(true))[:, None]
    read = np.interp(
        np.maximum(_RECALLS, recalls[:, :1]) + apart, (recalls + apart).ravel(), precisions.ravel()
    )
    credit = np.maximum(read - _MIN_PRECISION, 0) * (recalls[:, -1:] >= _RECALLS)
    return np.asarray(100 * np.minimum(credit.mean(axis=1) / (1 - _MIN_PRECISION), 1))


def _match_errors(labels: WorldBoxes, found: WorldBoxes, period: float) -> dict[str, Floats]:
    shared = np.minimum(labels.boxes[:, 3:6], found.boxes[:, 3:6]).prod(axis=1)
    union = labels.boxes[:, 3:6].prod(axis=1) + found.boxes[:, 3:6].prod(axis=1) - shared
    return {
        "translation": np.hypot(*(labels.boxes[:, :2] - found.boxes[:, :2]).T),
        "scale": 1 - shared / union,
        "orientation": np.abs((labels.boxes[:, 6] - found.boxes[:, 6] + period / 2) % period - period / 2),
        "velocity": np.hypot(*(labels.velocities - found.velocities).T),
        "attribute": np.where(
            labels.attributes == NO_ATTRIBUTE, np.nan, labels.attributes != found.attributes
        ),
    }


class ClassComparison:
    """One class's predictions against its labels. Labels come in ascending order of frame."""

    def __init__(self, name: str, labels: WorldBoxes, found: WorldBoxes) -> None:
        self.name, index = name, CLASSES.index(name)
        self.labels = labels[labels.classes == index]
        own = np.flatnonzero(found.classes == index)
        # Of equal scores, the devkit takes the later one first.
        self._found = found[own[np.argsort(found.scores[own], kind="stable")[::-1]]]
        rows, near, distances = _near_pairs(self.labels, self._found)
        self._matches = {
            within: _match(rows[distances < within], near[distances < within], len(self._found.frames))
            for within in DISTANCES_M
        }

    def average_precision(self, distance_m: float) -> float:
        hits = self._matches[distance_m] >= 0
        if not hits.any():
            return 0.0
        counts = hits.cumsum(dtype=float)[None], np.arange(1.0, len(hits) + 1)[None]
        return float(_average_precisions(*counts, np.array([len(self.labels.frames)], float))[0])

    def errors(self) -> dict[str, float | None]:
        """Each term's mean over the recalls from 10% up: 1 if that is not reached, None if not defined."""
        terms: dict[str, float | None] = dict.fromkeys(ERRORS, 1.0)
        matches = self._matches[_ERROR_DISTANCE_M]
        if (hits := matches >= 0).any():
            recalls = hits.cumsum() / len(self.labels.frames)
            thresholds = np.trim_zeros(np.interp(_RECALLS, recalls, self._found.scores, right=0), "b")
            found, period = self._found[hits], math.pi if self.name == "barrier" else math.tau
            for term, values in _match_errors(self.labels[matches[hits]], found, period).items():
                if len(thresholds) and (known := ~np.isnan(values)).any():
                    running = np.nancumsum(values) / np.maximum(known.cumsum(), 1)
                    terms[term] = float(np.interp(thresholds, found.scores[::-1], running[::-1]).mean())
        return terms | dict.fromkeys(_UNDEFINED_ERRORS.get(self.name, ()))

    def replicated(self, frame_units: Ints, draws: Ints) -> Floats:
        """Each replicate's mean AP, NaN without objects. A frame counts as often as its unit was drawn."""
        # The first replicate is the data itself. It measures the error of sampling fewer points of the curve.
        weights: Floats = np.vstack([np.ones(draws.shape[1]), draws])
        objects: Floats = weights @ np.bincount(frame_units[self.labels.frames], minlength=draws.shape[1])
        units, total = frame_units[self._found.frames], np.zeros(len(weights))
        for distance, matches in self._matches.items():
            if len(ranks := np.flatnonzero(matches >= 0)) == 0:
                continue
            read = ranks[np.linspace(0, len(ranks) - 1, _REPLICATED_HITS).astype(int)]
            stops = np.union1d(np.maximum(read, 1), read + 1)
            cells = units * (len(stops) + 1) + np.searchsorted(stops, np.arange(len(units)), side="right")
            true, predicted = (
                weights @ _running_counts(counted, draws.shape[1], len(stops))
                for counted in (cells[ranks], cells)
            )
            figures = _average_precisions(true, predicted, objects)
            total += figures + self.average_precision(distance) - figures[0]
        return np.where(objects > 0, total / len(DISTANCES_M), np.nan)[1:]


def _running_counts(cells: Ints, unit_count: int, stop_count: int) -> Floats:
    counts = np.bincount(cells, minlength=unit_count * (stop_count + 1)).reshape(unit_count, -1)
    return counts[:, :-1].cumsum(axis=1, dtype=float)


def detection_score(mean_ap: float, errors: dict[str, float]) -> float:
    """NDS in percent, from mAP in percent and the mean error terms."""
    return (5 * mean_ap + sum(100 * max(1 - error, 0) for error in errors.values())) / (5 + len(errors))
