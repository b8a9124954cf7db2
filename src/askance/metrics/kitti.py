"""KITTI's average precision, as its devkit and OpenPCDet define it, over all frames at once.

The devkit matches every frame again at each of 41 score thresholds. Here each prediction is given the
change that it makes to the counts as the threshold falls past it. Summing those gives the counts at any
threshold and for any weighting of frames, which is what makes exact intervals cheap.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from askance.arrays import Floats, Ints, Mask, Names
from askance.geometry.boxes2d import area_2d, pair_iou_2d, shared_area_2d
from askance.geometry.boxes3d import ious_from_footprint, shared_footprint
from askance.kernels.jit import kernel

CLASSES = ("Car", "Pedestrian", "Cyclist")
OVERLAPS = ("2d", "bev", "3d")
#: For each difficulty: minimum image height in pixels, maximum occlusion, maximum truncation.
DIFFICULTIES = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
STRICT_IOU = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
#: The lower tier, which applies to bird's-eye and 3D overlaps only.
LOOSE_IOU = {"Car": 0.5, "Pedestrian": 0.25, "Cyclist": 0.25}
RECALL_STEPS = 40
_MIN_IOU = min(LOOSE_IOU.values())
_NEIGHBOURING_CLASSES = {"car": ["Van", "van"], "pedestrian": ["Person_sitting", "person_sitting"]}
_COUNTED, _IGNORED, _OTHER = np.int8(0), np.int8(1), np.int8(-1)
# The columns of a curve's changes. Hits are the matches made when each label takes its highest-scoring
# prediction; the devkit chooses its score thresholds from them.
_TRUE, _PREDICTED, _SIMILARITY, _HIT = range(4)


@dataclass(frozen=True, eq=False)
class KittiBoxes:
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
) -> tuple[Floats, Floats]:
    """Rows of (label, prediction, 2D IoU, BEV IoU, 3D IoU) for the pairs that overlap.

    Also returns, for each prediction, the fraction of its image box that lies in a DontCare region.
    """
    pairs, in_dont_care = [(0.0, 0.0, 0.0, 0.0, 0.0)], np.zeros(len(found))
    for i, frame in enumerate(frames):
        for j in range(starts[frame], starts[frame + 1]):
            if dont_care[i]:
                shared = shared_area_2d(image_boxes[i], found_2d[j])
                if shared > 0:
                    in_dont_care[j] = max(in_dont_care[j], shared / area_2d(found_2d[j]))
                continue
            iou_2d = pair_iou_2d(image_boxes[i], found_2d[j])
            iou_bev, iou_3d = ious_from_footprint(boxes[i], found[j], shared_footprint(boxes[i], found[j]))
            if max(iou_2d, iou_bev, iou_3d) > _MIN_IOU:
                pairs.append((float(i), float(j), iou_2d, iou_bev, iou_3d))
    return np.array(pairs)[1:], in_dont_care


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
def _add_changes(
    pairs: Ints, merit: Floats, gains: Floats, ranks: Ints, scores: Floats, changes: Floats
) -> None:
    """Add what each prediction does to the sum of matched `gains` as the threshold falls past it."""
    taken, chosen = np.zeros(len(ranks), np.bool_), np.empty(len(pairs), np.int64)
    last_pairs = np.empty(len(ranks), np.int64)
    for pair in range(len(pairs)):
        last_pairs[pairs[pair, 1]] = pair
    before, start, reach = np.zeros(3), 0, 0
    for stop in range(1, len(pairs) + 1):
        # A run of pairs is matched by itself if no later pair shares a label or a prediction with it.
        reach = max(reach, last_pairs[pairs[stop - 1, 1]])
        if stop < len(pairs) and (stop <= reach or pairs[stop, 0] == pairs[stop - 1, 0]):
            continue
        local = pairs[start:stop]
        for pair in chosen[: _assign(local, scores[start:stop], ranks, len(ranks), taken, chosen)]:
            changes[local[pair, 1], _HIT] = gains[start + pair, _TRUE]
        found = _next_best(local, ranks, -1)
        while found >= 0:
            count = _assign(local, merit[start:stop], ranks, ranks[found], taken, chosen)
            for column in range(3):
                total = 0.0
                for pair in chosen[:count]:
                    total += gains[start + pair, column]
                changes[found, column] += total - before[column]
                before[column] = total
            found = _next_best(local, ranks, ranks[found])
        before[0] = before[1] = before[2] = 0
        start = stop


@kernel
def _next_best(pairs: Ints, ranks: Ints, rank: int) -> int:
    """The prediction of `pairs` that ranks next after `rank`, or -1."""
    best = -1
    for found in pairs[:, 1]:
        if ranks[found] > rank and (best < 0 or ranks[found] < ranks[best]):
            best = found
    return best


@kernel
def _threshold_hits(hit_counts: Floats, object_counts: Floats) -> Floats:
    """For each replicate and recall step, the number of hits at which the devkit sets its score threshold.

    It uses the hit whose recall is nearest to the step, and the last hit. Rows are padded with infinities.
    """
    due = np.full((len(hit_counts), RECALL_STEPS + 2), np.inf)
    for replicate, objects in enumerate(object_counts):
        hits, hit, recall = hit_counts[replicate], 0.0, 0.0
        for step in range(RECALL_STEPS + 1):
            if hit >= hits:
                break
            hit = min(max(hit + 1, np.floor(recall * objects) - 1), hits)
            while hit < hits and (hit + 1) / objects - recall < recall - hit / objects:
                hit += 1
            due[replicate, step], recall = hit, recall + 1 / RECALL_STEPS
    return due


@kernel
def _add_weighted(sums: Floats, change: Floats, weights: Ints, sign: int) -> None:
    """Add a weighted `change` to every replicate's sums. The inner loop is vectorised over replicates."""
    for column in range(len(sums)):
        amount = sign * change[column]
        if amount != 0:
            for replicate in range(len(weights)):
                sums[column, replicate] += amount * weights[replicate]


@kernel
def _sampled_precisions(
    ends: Mask, changes: Floats, units: Ints, weights: Ints, due: Floats
) -> tuple[Floats, Floats]:
    """Precision and orientation similarity at each threshold, (steps, 2, replicates), and the final sums."""
    count = weights.shape[1]
    sums, sampled = np.zeros((4, count)), np.zeros((RECALL_STEPS + 1, 2, count))
    steps, next_due, hit = np.zeros(count, np.int64), due[:, 0].copy(), False
    for index in range(len(changes)):
        _add_weighted(sums, changes[index], weights[units[index]], 1)
        hit |= changes[index, _HIT] > 0
        if not (hit and ends[index]):
            continue
        hit = False
        for replicate in range(count):
            while sums[_HIT, replicate] >= next_due[replicate]:
                step, predicted = steps[replicate], max(sums[_PREDICTED, replicate], 1)
                sampled[step, 0, replicate] = sums[_TRUE, replicate] / predicted
                sampled[step, 1, replicate] = sums[_SIMILARITY, replicate] / predicted
                steps[replicate], next_due[replicate] = step + 1, due[replicate, step + 1]
    return sampled, sums


@kernel
def _envelope_areas(ends: Mask, changes: Floats, units: Ints, weights: Ints, sums: Floats) -> Floats:
    """Each replicate's area under precision against true positives, walking back from the final `sums`."""
    areas, best = np.zeros(weights.shape[1]), np.zeros(weights.shape[1])
    for index in range(len(changes) - 1, -1, -1):
        row, gain = weights[units[index]], changes[index, _TRUE]
        if ends[index] and (gain != 0 or (index > 0 and not ends[index - 1])):
            for replicate in range(len(row)):
                precision = sums[_TRUE, replicate] / max(sums[_PREDICTED, replicate], 1.0)
                best[replicate] = max(best[replicate], precision)
        if gain != 0:
            for replicate in range(len(row)):
                areas[replicate] += best[replicate] * gain * row[replicate]
        _add_weighted(sums, changes[index], row, -1)
    return areas


@dataclass(frozen=True, eq=False)
class Curve:
    """The precision-recall curve of one class, difficulty and overlap, as changes by descending score."""

    #: Which predictions are the last with their score.
    ends: Mask
    #: (N, 4): true positives, true and false positives, orientation similarity and hits.
    changes: Floats
    frames: Ints
    object_frames: Ints

    def figures(self) -> Figures | None:
        """None if there is no object to find."""
        if len(self.object_frames) == 0:
            return None
        everything = np.zeros(max(self.frames.max(initial=0), self.object_frames.max()) + 1, np.int64)
        return Figures(*self.replicated(everything, np.ones((1, 1), np.uint8))[0].tolist())

    def replicated(self, frame_units: Ints, draws: Ints) -> Floats:
        """(replicates, 6) `Figures`, NaN without objects. A frame counts as often as its unit was drawn."""
        units, weights = frame_units[self.frames], np.ascontiguousarray(draws.T)
        hits, objects = (
            np.einsum("u,ur->r", np.bincount(counted, minlength=len(weights)).astype(float), weights)
            for counted in (units[self.changes[:, _HIT] > 0], frame_units[self.object_frames])
        )
        walk = self.ends, self.changes, units, weights
        sampled, sums = _sampled_precisions(*walk, _threshold_hits(hits, objects))
        for step in reversed(range(RECALL_STEPS)):
            np.maximum(sampled[step], sampled[step + 1], out=sampled[step])
        r11, r40, divisor = sampled[::4].mean(axis=0), sampled[1:].mean(axis=0), np.maximum(objects, 1)
        all_point = _envelope_areas(*walk, sums[:_SIMILARITY].copy()) / divisor
        figures = np.array([r11[0], r40[0], r11[1], r40[1], all_point, sums[_TRUE] / divisor])
        return np.where(objects > 0, 100 * figures, np.nan).T


class Comparison:
    """Labels against predictions. With `by_difficulty` off, every object counts at every difficulty."""

    def __init__(
        self, labels: KittiBoxes, found: KittiBoxes, frame_count: int, by_difficulty: bool = True
    ) -> None:
        self._labels, self._found, self._by_difficulty = labels, found, by_difficulty
        starts = np.searchsorted(found.frames, np.arange(frame_count + 1))
        pairs, self._in_dont_care = _overlapping_pairs(
            labels.frames, labels.boxes, labels.image_boxes, labels.names == "DontCare",
            starts, found.boxes, found.image_boxes,
        )  # fmt: skip
        self._pairs, self._overlaps = pairs[:, :2].astype(int), pairs[:, 2:]
        self._order = np.argsort(-found.scores, kind="stable")
        self._ranks = np.argsort(self._order)
        self._agreement = (1 + np.cos(labels.alpha[self._pairs[:, 0]] - found.alpha[self._pairs[:, 1]])) / 2
        self._states: dict[tuple[str, str], tuple[Ints, Ints]] = {}

    def _states_for(self, name: str, difficulty: str) -> tuple[Ints, Ints]:
        """For each label, and each prediction: is it counted, ignored, or of another class?"""
        if (name, difficulty) not in self._states:
            labels, found = self._labels, self._found
            height, occlusion, truncation = DIFFICULTIES[difficulty]
            too_hard = (labels.occlusion > occlusion) | (labels.truncation > truncation)
            too_hard |= labels.image_boxes[:, 3] - labels.image_boxes[:, 1] <= height
            too_small = np.abs(found.image_boxes[:, 3] - found.image_boxes[:, 1]) < height
            neighbours = np.isin(labels.names, _NEIGHBOURING_CLASSES.get(name.lower(), []))
            own_labels = np.where(too_hard & self._by_difficulty, _IGNORED, _COUNTED)
            by_name = np.where(found.names == name, _COUNTED, _OTHER)
            self._states[name, difficulty] = (
                np.where(labels.names == name, own_labels, np.where(neighbours, _IGNORED, _OTHER)),
                np.where(too_small & self._by_difficulty, _IGNORED, by_name),
            )
        return self._states[name, difficulty]

    def curve(self, name: str, difficulty: str, overlap: str, min_iou: float) -> Curve:
        """`min_iou` is no lower than the benchmark's lowest."""
        label_states, found_states = self._states_for(name, difficulty)
        ious = self._overlaps[:, OVERLAPS.index(overlap)]
        rows = np.flatnonzero(ious > min_iou)
        rows = rows[
            (label_states[self._pairs[rows, 0]] != _OTHER) & (found_states[self._pairs[rows, 1]] != _OTHER)
        ]
        pairs = self._pairs[rows]
        label, found = pairs.T
        counted = found_states == _COUNTED
        # A prediction is false until it is matched, so matching it takes a false positive away.
        false = counted & (self._in_dont_care <= min_iou) if overlap == "2d" else counted
        true = counted[found] & (label_states[label] == _COUNTED)
        gains = np.column_stack([true, true - 1.0 * false[found], true * self._agreement[rows]])
        merit = np.where(counted[found], ious[rows], 0.0)
        changes = np.zeros((len(counted), 4))
        changes[:, _PREDICTED] = false
        _add_changes(pairs, merit, gains, self._ranks, self._found.scores[found], changes)
        kept = self._order[((changes != 0) @ np.ones(4, bool))[self._order]]
        ends = np.diff(self._found.scores[kept], append=-np.inf) != 0
        object_frames = self._labels.frames[label_states == _COUNTED]
        return Curve(ends, changes[kept], self._found.frames[kept], object_frames)
