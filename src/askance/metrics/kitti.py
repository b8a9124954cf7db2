"""KITTI's average precision, as its devkit and OpenPCDet define it, over all frames at once.

The devkit matches every frame again at each of 41 score thresholds. Here each prediction is given the
change that it makes to the counts as the threshold falls past it. Summing those gives the counts at any
threshold and for any weighting of frames, which is what makes exact intervals cheap.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints, Mask, Names
from askance.geometry.boxes2d import area_2d, pair_iou_2d, shared_area_2d
from askance.geometry.boxes3d import ious_from_footprint, shared_footprint
from askance.geometry.jit import kernel

CLASSES = ("Car", "Pedestrian", "Cyclist")
OVERLAPS = ("2d", "bev", "3d")
#: For each difficulty: the least image height in pixels, the most occlusion, the most truncation.
DIFFICULTIES = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
STRICT_IOU = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
#: The lower tier, which applies to bird's-eye and 3D overlaps only.
LOOSE_IOU = {"Car": 0.5, "Pedestrian": 0.25, "Cyclist": 0.25}
RECALL_STEPS = 40
_LOOKALIKE = {"Car": "Van", "Pedestrian": "Person_sitting"}
_COUNTED, _IGNORED, _OTHER = 0, 1, -1


@dataclass(frozen=True, eq=False)
class ViewedBoxes:
    """The labels or predictions of many frames, in ascending order of frame."""

    frames: Ints
    names: Names
    #: (N, 7) in any upright frame that labels and predictions share.
    boxes: Floats
    image_boxes: Floats
    alpha: Floats
    truncation: Floats
    occlusion: Floats
    scores: Floats


class Figures(NamedTuple):
    """Percentages for one class, difficulty and overlap."""

    r11: float
    r40: float
    orientation_r11: float
    orientation_r40: float
    all_point: float
    recall: float


@kernel
def _overlapping_pairs(
    frames: Ints,
    boxes: Floats,
    image_boxes: Floats,
    dont_care: Mask,
    starts: Ints,
    found: Floats,
    found_2d: Floats,
) -> tuple[Ints, Floats, Floats]:
    """(label, prediction) pairs that overlap, their three IoUs, and each prediction's share in a DontCare."""
    most = 0
    for frame in frames:
        most += starts[frame + 1] - starts[frame]
    pairs, overlaps, excused = np.empty((most, 2), np.int64), np.empty((most, 3)), np.zeros(len(found))
    count = 0
    for i, frame in enumerate(frames):
        for j in range(starts[frame], starts[frame + 1]):
            if dont_care[i]:
                shared = shared_area_2d(image_boxes[i], found_2d[j])
                if shared > 0:
                    excused[j] = max(excused[j], shared / area_2d(found_2d[j]))
                continue
            image = pair_iou_2d(image_boxes[i], found_2d[j])
            flat, solid = ious_from_footprint(boxes[i], found[j], shared_footprint(boxes[i], found[j]))
            if image > 0 or flat > 0:
                pairs[count, 0], pairs[count, 1] = i, j
                overlaps[count, 0], overlaps[count, 1], overlaps[count, 2] = image, flat, solid
                count += 1
    return pairs[:count], overlaps[:count], excused


@kernel
def _assign(pairs: Ints, merit: Floats, ranks: Ints, last_rank: int, taken: Mask, chosen: Ints) -> int:
    """Give each label in turn its best free prediction up to `last_rank`. Returns how many `chosen` pairs."""
    count, best = 0, -1
    for pair in range(len(pairs)):
        found = pairs[pair, 1]
        if ranks[found] <= last_rank and not taken[found] and (best < 0 or merit[pair] > merit[best]):
            best = pair
        if best >= 0 and (pair + 1 == len(pairs) or pairs[pair + 1, 0] != pairs[pair, 0]):
            taken[pairs[best, 1]], chosen[count] = True, best
            count, best = count + 1, -1
    for pair in chosen[:count]:
        taken[pairs[pair, 1]] = False
    return count


@kernel
def _changes(
    pairs: Ints, frames: Ints, merit: Floats, scores: Floats, gains: Floats, ranks: Ints
) -> tuple[Floats, Mask]:
    """What each prediction adds to the sum of `gains` over matched pairs, as the threshold falls past it.

    Also which predictions are true positives when labels take the highest score: those set the thresholds.
    """
    changes, hits = np.zeros((len(ranks), 3)), np.zeros(len(ranks), np.bool_)
    taken, seen = np.zeros(len(ranks), np.bool_), np.zeros(len(ranks), np.bool_)
    chosen = np.empty(len(pairs), np.int64)
    before, start = np.zeros(3), 0
    for stop in range(1, len(pairs) + 1):
        if stop < len(pairs) and frames[stop] == frames[start]:
            continue
        local = pairs[start:stop]
        for pair in chosen[: _assign(local, scores[start:stop], ranks, len(ranks), taken, chosen)]:
            hits[local[pair, 1]] = gains[start + pair, 0] > 0
        for _ in range(len(local)):
            found = -1
            for candidate in local[:, 1]:
                if not seen[candidate] and (found < 0 or ranks[candidate] < ranks[found]):
                    found = candidate
            if found < 0:
                break
            seen[found] = True
            count = _assign(local, merit[start:stop], ranks, ranks[found], taken, chosen)
            for column in range(3):
                total = 0.0
                for pair in chosen[:count]:
                    total += gains[start + pair, column]
                changes[found, column], before[column] = total - before[column], total
        before[0] = before[1] = before[2] = 0
        start = stop
    return changes, hits


@kernel
def _figures(
    scores: Floats, changes: Floats, hits: Mask, units: Ints, weights: Ints, objects: int, out: Floats
) -> None:
    """Add `Figures` to `out`, from predictions by descending score, each taken `weights[unit]` times."""
    hit_count = 0
    for index in range(len(scores)):
        hit_count += hits[index] * weights[units[index]]
    sampled = np.zeros((RECALL_STEPS + 1, 2))
    gained, precisions = np.empty(len(scores)), np.empty(len(scores))
    true = false = similarity = counted = recall_step = 0.0
    rank = ranked = steps = points = 0
    for index in range(len(scores)):
        weight = weights[units[index]]
        true += weight * changes[index, 0]
        false += weight * changes[index, 1]
        similarity += weight * changes[index, 2]
        rank += weight * hits[index]
        if true + false == 0 or (index + 1 < len(scores) and scores[index + 1] == scores[index]):
            continue
        if true > counted:
            gained[points], precisions[points], counted = true - counted, true / (true + false), true
            points += 1
        # The devkit takes a threshold at the hit whose recall is nearest each step, and at the last hit.
        while ranked < rank and steps <= RECALL_STEPS:
            ranked += 1
            if ranked == hit_count or (ranked + 1) / objects - recall_step >= recall_step - ranked / objects:
                sampled[steps, 0], sampled[steps, 1] = true / (true + false), similarity / (true + false)
                steps, recall_step = steps + 1, recall_step + 1 / RECALL_STEPS
    area = best = 0.0
    for point in range(points - 1, -1, -1):
        best = max(best, precisions[point])
        area += best * gained[point]
    out[4], out[5] = 100 * area / objects, 100 * true / objects
    for column in range(2):
        best = 0.0
        for step in range(RECALL_STEPS, -1, -1):
            best = max(best, sampled[step, column])
            out[2 * column] += best * (step % 4 == 0)
            out[2 * column + 1] += best * (step > 0)
        out[2 * column] *= 100 / 11
        out[2 * column + 1] *= 100 / RECALL_STEPS


@kernel
def _replicated(
    scores: Floats, changes: Floats, hits: Mask, units: Ints, draws: Ints, object_units: Ints
) -> Floats:
    figures = np.zeros((len(draws), 6))
    for replicate, weights in enumerate(draws):
        objects = 0
        for unit in object_units:
            objects += weights[unit]
        if objects:
            _figures(scores, changes, hits, units, weights, objects, figures[replicate])
        else:
            figures[replicate, :] = math.nan
    return figures


@dataclass(frozen=True, eq=False)
class Curve:
    """The precision-recall curve of one class, difficulty and overlap, as changes by descending score."""

    scores: Floats
    #: (N, 3): true positives, false positives and orientation similarity.
    changes: Floats
    hits: Mask
    frames: Ints
    object_frames: Ints

    def figures(self) -> Figures | None:
        """None if there is no object to find."""
        if len(self.object_frames) == 0:
            return None
        everything = np.zeros(max(self.frames.max(initial=0), self.object_frames.max()) + 1, np.int64)
        return Figures(*self.replicated(everything, np.ones((1, 1), np.uint8))[0].tolist())

    def replicated(self, frame_units: Ints, draws: Ints) -> Floats:
        """(replicates, 6) `Figures`, where each frame counts as often as its unit was drawn."""
        units, object_units = frame_units[self.frames], frame_units[self.object_frames]
        return _replicated(self.scores, self.changes, self.hits, units, draws, object_units)


class Comparison:
    """Labels against predictions. With `graded` off, every object counts at every difficulty."""

    def __init__(
        self, labels: ViewedBoxes, found: ViewedBoxes, frame_count: int, graded: bool = True
    ) -> None:
        self._labels, self._found, self._graded = labels, found, graded
        starts = np.searchsorted(found.frames, np.arange(frame_count + 1))
        self._pairs, self._overlaps, self._excused = _overlapping_pairs(
            labels.frames, labels.boxes, labels.image_boxes, labels.names == "DontCare",
            starts, found.boxes, found.image_boxes,
        )  # fmt: skip
        self._order = np.argsort(-found.scores, kind="stable")
        self._ranks = np.argsort(self._order)
        self._agreement = (1 + np.cos(labels.alpha[self._pairs[:, 0]] - found.alpha[self._pairs[:, 1]])) / 2
        self._states: dict[tuple[str, str], tuple[Ints, Ints]] = {}

    def _states_for(self, name: str, difficulty: str) -> tuple[Ints, Ints]:
        if (name, difficulty) not in self._states:
            labels, found = self._labels, self._found
            height, occlusion, truncation = DIFFICULTIES[difficulty]
            too_hard = (labels.occlusion > occlusion) | (labels.truncation > truncation)
            too_hard |= labels.image_boxes[:, 3] - labels.image_boxes[:, 1] <= height
            too_small = np.abs(found.image_boxes[:, 3] - found.image_boxes[:, 1]) < height
            others = np.where(labels.names == _LOOKALIKE.get(name, name), _IGNORED, _OTHER)
            self._states[name, difficulty] = (
                np.where(labels.names == name, np.where(too_hard & self._graded, _IGNORED, _COUNTED), others),
                np.where(too_small & self._graded, _IGNORED, np.where(found.names == name, _COUNTED, _OTHER)),
            )
        return self._states[name, difficulty]

    def curve(self, name: str, difficulty: str, overlap: str, least_iou: float) -> Curve:
        label_states, found_states = self._states_for(name, difficulty)
        ious = self._overlaps[:, OVERLAPS.index(overlap)]
        rows = np.flatnonzero(ious > least_iou)
        rows = rows[
            (label_states[self._pairs[rows, 0]] != _OTHER) & (found_states[self._pairs[rows, 1]] != _OTHER)
        ]
        pairs = self._pairs[rows]
        label, found = pairs.T
        counted = found_states == _COUNTED
        # A prediction is false until it is matched, so matching it takes a false positive away.
        false = counted & (self._excused <= least_iou) if overlap == "2d" else counted
        true = counted[found] & (label_states[label] == _COUNTED)
        gains = np.column_stack([true, -1.0 * false[found], true * self._agreement[rows]])
        merit = np.where(counted[found], ious[rows], 0.0)
        scores = self._found.scores
        changes, hits = _changes(pairs, self._labels.frames[label], merit, scores[found], gains, self._ranks)
        changes[:, 1] += false
        kept = self._order[
            ((changes[:, 0] != 0) | (changes[:, 1] != 0) | (changes[:, 2] != 0) | hits)[self._order]
        ]
        object_frames = self._labels.frames[label_states == _COUNTED]
        return Curve(scores[kept], changes[kept], hits[kept], self._found.frames[kept], object_frames)
