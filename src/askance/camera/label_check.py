"""Refuses labels that do not fit their images, and names the likely cause by trying each.

It uses the boxes that a run finds on its clean frames anyway, so it never asks the detector.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from askance.arrays import Floats, Names
from askance.camera.detections import Detections, plain_class
from askance.camera.images import size_of
from askance.camera.labels import Labels, Layout
from askance.camera.sources import Frame
from askance.errors import InputError
from askance.geometry import iou_2d
from askance.text import counted

_MIN_IOU = 0.5
# The numbers of frames at which a run is judged before its end. Later frames are not looked at.
_JUDGED_AT = (16, 64, 256)
# Of the boxes that could meet a label, fewer than the first share is a misfit. Another reading must reach the
# second share, and pair this many times as many boxes as the labels do as they stand.
_LEAST_SHARE, _CAUSE_SHARE, _CAUSE_GAIN = 0.1, 0.5, 3
# In fewer frames than this, a model may miss every label or mistake every class, and some scale will fit.
_FEWEST_FRAMES = 3
# A run is stopped early only on the evidence of this many boxes.
_FEWEST_BOXES_EARLY = 30
_LAYOUTS: dict[Layout, str] = {
    "xyxy": "two corners",
    "xywh": "a corner, a width and a height",
    "cxcywh": "a centre, a width and a height",
}

Extra = TypeVar("Extra")
#: Gives the boxes that labels would have if they were read in another way.
_Reading = Callable[[Labels], Floats]


class _Sample(NamedTuple):
    found: Detections
    labels: Labels


class LabelCheck:
    """Checks one run. `classes` are the model's, if it states them. Unless `refusing`, it only counts.

    Pass the frames through `following`, give `add` the boxes found in each, in order, and then `finish`.
    """

    def __init__(self, classes: Sequence[str] | None, *, refusing: bool = True) -> None:
        self._classes, self._refusing = classes, refusing
        self._waiting: deque[Labels | None] = deque()
        # Images that were turned or resized are judged apart, since the others' labels may be right.
        self._groups: dict[tuple[bool, bool], list[_Sample]] = {}
        self._label_counts: Counter[str] = Counter()
        self._found_classes: set[str] = set()
        self._frames = self._unlabelled = self._found_in_empty = 0

    def following(self, frames: Iterable[tuple[Frame, Extra]]) -> Iterator[tuple[Frame, Extra]]:
        for frame, extra in frames:
            labels = frame.stored_labels
            if labels is None and frame.labels is not None:
                labels = Labels.checked(frame.labels.boxes, frame.labels.labels, frame.name)
                labels = replace(labels, image_size=size_of(frame.image))
            self._waiting.append(labels)
            yield frame, extra

    def add(self, found: Detections) -> None:
        labels, self._frames = self._waiting.popleft(), self._frames + 1
        if labels is None:
            self._unlabelled += 1
            return
        self._label_counts.update(labels.names[~labels.is_crowd].tolist())
        self._found_classes.update(found.labels.tolist())
        self._found_in_empty += len(found) > 0 and not len(labels.names)
        resized = labels.stated_size not in (None, labels.image_size)
        group = self._groups.setdefault((labels.image_turned, resized), [])
        if self._refusing and len(found) and len(labels.names) and len(group) < _JUDGED_AT[-1]:
            group.append(_Sample(found, labels))
            if len(group) in _JUDGED_AT:
                _judge(group, _FEWEST_BOXES_EARLY, need_cause=len(group) < _JUDGED_AT[-1])

    def finish(self) -> list[str]:
        """Judge the labels a last time, and give notes on those that count for nothing."""
        # A few odd images among many are refused only for a cause that explains them.
        for group in self._groups.values():
            _judge(group, 1, need_cause=group is not max(self._groups.values(), key=len))
        notes = []
        known = set(map(plain_class, self._classes or self._found_classes))
        unknown = [own for own in self._label_counts.most_common() if plain_class(own[0]) not in known]
        if unknown:
            listed = ", ".join(f"{name} ({count:,})" for name, count in unknown[:10])
            total, all_labels = sum(count for _, count in unknown), self._label_counts.total()
            notes.append(
                f"The model {'does not know' if self._classes else 'never found'} the class of "
                f"{counted(total, 'label')} out of {all_labels:,}: {listed}{', ...' * (len(unknown) > 10)}."
            )
        if 0 < self._unlabelled < self._frames:
            notes.append(f"The AP leaves out {counted(self._unlabelled, 'frame')} without labels.")
        if self._found_in_empty:
            notes.append(
                f"The labels give no object in {counted(self._found_in_empty, 'frame')} where the model "
                "finds some. If those were never labelled, the AP is too low."
            )
        return notes


def _judge(samples: Sequence[_Sample], fewest: int, *, need_cause: bool) -> None:
    """Refuse on the evidence of `fewest` boxes. With `need_cause`, only if another reading fits."""
    met = sum(_count_met(sample, sample.labels.boxes, by_class=True) for sample in samples)
    possible = sum(min(len(found), len(labels.names)) for found, labels in samples)
    needed = max(_CAUSE_GAIN * met, _CAUSE_SHARE * possible, fewest)
    if needed > possible:
        return
    cause, count = _best_cause(samples)
    if count < needed and (need_cause or not _meet_too_few(samples, met, fewest)):
        return
    # A weak model pairs fewer than half of its boxes with any labels, and the cause is still worth naming.
    if count >= min(needed, max(_CAUSE_GAIN * met, _CAUSE_SHARE * possible / 2, _FEWEST_FRAMES)):
        advice = f"{count:,} would if {cause}. Correct the labels"
    else:
        advice = "no other reading of them fits. Check that they are these images' labels, and the model"
    detections = sum(len(own.found) for own in samples)
    raise InputError(
        f"the labels do not fit the images: of {counted(detections, 'detection')} "
        f"in {counted(len(samples), 'frame')}, {met:,} meet a label, and {advice}. "
        "To go on regardless, pass --no-check (check=False in Python)"
    )


def _best_cause(samples: Sequence[_Sample]) -> tuple[str, int]:
    """A cause, and how many boxes meet a label once it is undone."""
    tried = [
        (cause, sum(_count_met(own, read(own.labels)) for own in samples)) for cause, read in _causes(samples)
    ]
    # Of causes that explain nearly as much, the first is the plainest.
    most = max(count for _, count in tried)
    return next((cause, count) for cause, count in tried if count >= 0.9 * most)


def _meet_too_few(samples: Sequence[_Sample], met: int, fewest: int) -> bool:
    """Whether `met` is too small a share of the boxes that have a label of their class in their frame."""
    comparable = sum((_classes(found.labels) & _classes(own.names)).total() for found, own in samples)
    enough = len(samples) >= _FEWEST_FRAMES and comparable >= max(fewest, _FEWEST_FRAMES)
    return enough and met < _LEAST_SHARE * comparable and not _ignores_the_picture(samples)


def _ignores_the_picture(samples: Sequence[_Sample]) -> bool:
    """Whether the model's boxes stay put while the labels move. Its misses then say nothing of the labels."""
    answers = {sample.found.boxes.tobytes() for sample in samples}
    return len(answers) == 1 < len({sample.labels.boxes.tobytes() for sample in samples})


def _plain(names: Names) -> Names:
    return np.array([plain_class(name) for name in names.tolist()], np.str_)


def _classes(names: Names) -> Counter[str]:
    return Counter(_plain(names).tolist())


def _count_met(sample: _Sample, boxes: Floats, *, by_class: bool = False) -> int:
    """How many detections pair with one of `boxes`, which are the sample's labels in some reading."""
    meets = iou_2d(sample.found.boxes, boxes) >= _MIN_IOU
    if by_class:
        meets &= _plain(sample.found.labels)[:, None] == _plain(sample.labels.names)
    return int(min(meets.any(axis=0).sum(), meets.any(axis=1).sum()))


def _causes(samples: Sequence[_Sample]) -> Iterator[tuple[str, _Reading]]:
    """Each possible cause, in words that follow "they would meet if", and the reading that undoes it."""
    first = samples[0].labels
    if len(samples) >= _FEWEST_FRAMES:
        yield _class_cause(samples), lambda labels: labels.boxes
    for swap, *mirror in list(product((False, True), repeat=3))[1:]:
        if first.image_turned:
            cause = "the labels were turned too: the images carry a turn in their EXIF tags"
        elif swap and not any(mirror):
            cause = "x and y were exchanged"
        elif not swap and sum(mirror) == 1:
            cause = f"the labels were mirrored {'left to right' if mirror[0] else 'top to bottom'}"
        else:
            cause = f"the labels were turned by {90 if swap else 180} degrees"
        yield cause, partial(_turned, swap=swap, mirror=mirror)
    for normalised, layout in product(dict.fromkeys([first.normalised, True]), _LAYOUTS):
        changes = [_LAYOUTS[layout]] * (layout != first.layout)
        changes += ["normalised to the image's size"] * (normalised != first.normalised)
        if changes:
            yield f"the numbers were read as {', '.join(changes)}", partial(_reread, layout, normalised)
    if first.stated_size not in (None, first.image_size):
        yield (
            "the labels were scaled: their file states {:g} × {:g}, and the image is {} × {}".format(
                *first.stated_size, *first.image_size
            ),
            lambda labels: labels.boxes * np.tile(np.divide(labels.image_size, labels.stated_size or 1), 2),
        )
    if len(samples) >= _FEWEST_FRAMES and (scale := _commonest_scale(samples)) is not None:
        size = "{:.0f} × {:.0f}".format(*first.image_size / scale[:2])
        yield (
            f"the labels were scaled: they seem made for images of about {size}",
            lambda own: own.boxes * scale,
        )


def _class_cause(samples: Sequence[_Sample]) -> str:
    pairs: Counter[tuple[str, str]] = Counter()
    for found, labels in samples:
        rows, columns = np.nonzero(iou_2d(found.boxes, labels.boxes) >= _MIN_IOU)
        pairs.update(zip(labels.names[columns].tolist(), found.labels[rows].tolist(), strict=True))
    named = ", ".join(f"{ours!r} is found as {theirs!r}" for (ours, theirs), _ in pairs.most_common(2))
    return f"the class names agreed: {named} (YOLO's come from data.yaml or classes.txt)"


def _turned(labels: Labels, *, swap: bool, mirror: Sequence[bool]) -> Floats:
    boxes = replace(labels, numbers=labels.numbers[:, [1, 0, 3, 2]]).boxes if swap else labels.boxes
    corners = boxes.reshape(-1, 2, 2)
    return np.sort(np.where(mirror, labels.image_size - corners, corners), axis=1).reshape(-1, 4)


def _reread(layout: Layout, normalised: bool, labels: Labels) -> Floats:
    return replace(labels, layout=layout, normalised=normalised).boxes


def _commonest_scale(samples: Sequence[_Sample]) -> Floats | None:
    """The factors for x1, y1, x2 and y2 that most often take a label's centre to a detection of its shape."""
    votes = []
    for found, labels in samples[: _JUDGED_AT[1]]:
        ours, theirs = labels.boxes[:100].reshape(1, -1, 2, 2), found.boxes[:100].reshape(-1, 1, 2, 2)
        with np.errstate(all="ignore"):
            scales = np.log(theirs.sum(axis=2) / ours.sum(axis=2))
            sides = np.log(np.ptp(theirs, axis=2) / np.ptp(ours, axis=2))
            votes.append(scales[(np.abs(sides - scales) < 0.15).all(axis=2)])
    logs = np.concatenate(votes)[:1000]
    if not len(logs):
        return None
    near = (np.abs(logs[:, None] - logs) < 0.02).all(axis=2)
    return np.tile(np.exp(np.median(logs[near[near.sum(axis=1).argmax()]], axis=0)), 2)
