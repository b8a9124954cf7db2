"""The check that labels fit their scans, made on a sample of frames before any work that relies on them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import numpy as np

from askance.arrays import Floats, Ints
from askance.errors import InputError
from askance.io.receipts import written_by
from askance.lidar.boxes import Objects
from askance.lidar.datasets import Dataset, mixups
from askance.lidar.datasets.adapted import AdaptedDataset
from askance.lidar.datasets.kitti import KittiDataset
from askance.lidar.datasets.label_readings import (
    CLEAR_GAIN,
    GOOD_FIT,
    MANY_LABELS,
    LabelledScan,
    Reading,
    ReadingSearch,
)
from askance.lidar.datasets.mixups import NONE, Mixup, listed_causes, undone
from askance.models.class_names import canonical_class
from askance.text import counted

# The sample ends at whichever of these it reaches first.
_FRAMES_TRIED, _FRAMES, _POINTS, _LABELS = 64, 32, 2_000_000, 120
# The nearest of a frame's labels are used, since far ones are often without points.
_LABELS_A_FRAME = 24
# A scan with fewer points is as good as empty.
_MIN_POINTS = 16
# How much better, on average, another frame's labels must fit a scan.
_FRAME_GAIN = 0.05
_VEHICLES, _PEOPLE = {"car", "van", "truck", "bus", "tram", "vehicle"}, {"person"}


def _nearest(boxes: Floats) -> Ints:
    return np.argsort(np.hypot(*boxes[:, :2].T))[:_LABELS_A_FRAME]


def _labelled_scan(dataset: Dataset, frame_id: str, objects: Objects) -> LabelledScan:
    points, stored, read = np.empty((0, 3), np.float32), objects.boxes, NONE.undo
    with suppress(InputError, OSError):
        points = dataset.scene(frame_id).points
    if isinstance(dataset, KittiDataset):
        stored, read = dataset.stored_boxes(frame_id)
    nearest = _nearest(objects.boxes)
    return LabelledScan(frame_id, points, stored[nearest], objects.labels[nearest], read)


def _frames_to_try(dataset: Dataset) -> list[str]:
    frame_ids = [each for each in dataset.frame_ids if each not in dataset._without_scan] or dataset.frame_ids
    if dataset.format == "Waymo v2":
        # Its scans are streamed, so a frame costs as much as all that precede it in its drive.
        drives = groupby(frame_ids, dataset.drive_id)
        ranked = sorted((rank, each) for _, drive in drives for rank, each in enumerate(drive))
        return [frame_id for _, frame_id in ranked[:_FRAMES_TRIED]]
    return [
        frame_ids[index] for index in np.random.default_rng(0).permutation(len(frame_ids))[:_FRAMES_TRIED]
    ]


def _sample(dataset: Dataset) -> list[LabelledScan]:
    # In older sweeps, moving objects were elsewhere.
    dataset = dataset.with_sweeps(1) if dataset.sweep_count else dataset
    frames: list[LabelledScan] = []
    for frame_id in _frames_to_try(dataset):
        # A faulty file is refused when its own frame is used.
        with suppress(InputError):
            if objects := dataset.objects(frame_id):
                frames.append(_labelled_scan(dataset, frame_id, objects))
        labels, points = sum(len(each.names) for each in frames), sum(len(each.points) for each in frames)
        if len(frames) >= _FRAMES or labels >= _LABELS or points >= _POINTS:
            break
    return frames


def _boxes_of(frames: Sequence[LabelledScan], words: set[str]) -> Floats:
    """The stored boxes whose class has one of these words in its name."""
    names = (canonical_class(name) for frame in frames for name in frame.names.tolist())
    stored = np.concatenate([frame.stored for frame in frames])
    return stored[[not words.isdisjoint(name.split()) for name in names]]


def _impossible_sizes(frames: Sequence[LabelledScan]) -> dict[Mixup, str]:
    """The mix-ups that the labels' sizes show even without scans, each with what shows it."""
    found, sides = {}, _boxes_of(frames, _VEHICLES)[:, 3:6]
    shortest = np.median(np.concatenate([frame.stored[:, 3:6].min(axis=1) for frame in frames]))
    if shortest > 25:
        unit = mixups.MILLIMETRES if shortest > 350 else mixups.CENTIMETRES
        found[unit] = f"the shortest side of a typical box is {shortest:,.0f} m"
    for side, word, mixup in ((1, "wider", mixups.WIDTH_FIRST), (2, "taller", mixups.HEIGHT_FIRST)):
        odd = int(((sides.argmax(axis=1) == side) & (sides[:, side] > 1.2 * sides[:, 0])).sum())
        if odd > 0.6 * len(sides):
            found[mixup] = f"{odd} of {counted(len(sides), 'vehicle')} are {word} than they are long"
    # A car is about as wide as it is tall, so only people show this exchange.
    people = undone(_boxes_of(frames, _PEOPLE), found)
    if (odd := int((people[:, 4] > 1.5 * people[:, 5]).sum())) > max(2, 0.6 * len(people)):
        found[mixups.WIDTH_LAST] = f"{odd} of {len(people)} pedestrians are wider than they are tall"
    return found


def _misplaced(search: ReadingSearch, fits: Floats) -> bool:
    """Whether the labels fit little better than chance. Far and hidden ones lower both figures alike."""
    if len(fits) < MANY_LABELS:
        return len(fits) >= 3 and not fits.any()
    return fits.mean() < GOOD_FIT and not search.beats_chance(Reading())


def _shifted(dataset: Dataset, frames: Sequence[LabelledScan], search: ReadingSearch) -> str | None:
    """The fault, if the scans are fitted better by the labels of the frames before or after them."""

    def mean_fits(step: int) -> Floats:
        boxes: list[Floats] = [np.empty((0, 7))] * len(frames)
        for row, frame in enumerate(frames):
            if 0 <= (place := dataset.frame_ids.index(frame.frame_id) + step) < len(dataset):
                with suppress(InputError):
                    every = dataset.objects(dataset.frame_ids[place]).boxes
                    boxes[row] = every[_nearest(every)]
        return search.mean_fits(boxes)

    own = mean_fits(0)
    for step, neighbour in ((1, "next"), (-1, "previous")):
        gains = mean_fits(step) - own
        wins, losses = (gains > _FRAME_GAIN).sum(), (gains < -_FRAME_GAIN).sum()
        if wins >= max(3, len(frames) / 2) + 3 * losses:
            return (
                f"{wins} of {len(frames)} scans fit the {neighbour} frame's labels better than their own. "
                "Likely cause: numbering: the labels are one frame out, as if one side counted from 1"
            )
    return None


def _described(fits: Floats, frames: int) -> str:
    sample = f"of {counted(len(fits), 'label')} in {counted(frames, 'frame')}"
    if not fits.any():
        return f"{sample}, none holds a point"
    empty, poor = (fits == 0).sum(), ((fits > 0) & (fits < 1 - CLEAR_GAIN)).sum()
    return f"{sample}, {empty} hold no point and {poor} fit their points poorly"


def _fault_without_scans(frames: Sequence[LabelledScan], sizes: dict[Mixup, str]) -> str | None:
    yaws = np.abs(np.concatenate([frame.stored[:, 6] for frame in frames]))
    # Unwrapped radians may pass a turn or two. With scans, the points tell the two apart.
    in_degrees = np.quantile(yaws, 0.75) > 30 and yaws.max() <= 360
    signs = sizes | ({mixups.DEGREES: f"yaw reaches {yaws.max():.0f}"} if in_degrees else {})
    causes = listed_causes(mixup.cause for mixup in signs)
    return f"{', and '.join(signs.values())}. Likely cause: {causes}" if signs else None


def _fault(dataset: Dataset, frames: Sequence[LabelledScan]) -> str | None:
    # An attack may give objects any shape, and take all their points.
    writer = written_by(dataset.root)
    attacked, resized = writer == "lidar attack", writer in ("lidar attack", "lidar harden")
    sizes = {} if attacked else _impossible_sizes(frames)
    if not (scanned := [frame for frame in frames if len(frame.points) >= _MIN_POINTS]):
        return _fault_without_scans(frames, sizes)
    search, signs, base = ReadingSearch(scanned), list(sizes.values()), Reading(tuple(sizes))
    if not resized and (fault := _shifted(dataset, scanned, search)):
        return fault
    lengths_m = undone(_boxes_of(frames, _VEHICLES), sizes)[:, 3]
    halved = len(lengths_m) and np.median(lengths_m) < 3 and not resized
    scales = [mixups.FEET, mixups.HALF_SIDES] if halved else [mixups.FEET]
    other_frame = mixups.LIDAR_FRAME if isinstance(dataset, KittiDataset) else mixups.CAMERA_FRAME
    fits, best = search.fits(Reading()), search.best(base, scales, other_frame)
    length_m, width_m = np.median(search.boxes(base)[:, 3:5], axis=0)
    if best.yaw is mixups.QUARTER_YAW and width_m > length_m:
        # Both give the same boxes, and most things are longer than they are wide.
        best = replace(best, sizes=(*best.sizes, mixups.WIDTH_FIRST), yaw=NONE)
    if not best.causes and (attacked or not _misplaced(search, fits)):
        return None
    gains = int((search.fits(best) > fits + CLEAR_GAIN).sum())
    if gains or not signs:
        signs.append(_described(fits, len(scanned)))
    if not best.causes:
        return (
            f"{signs[0]}. No usual mix-up of frame, axes, box origin, yaw or units explains it. Check that "
            "each label file belongs to its scan, and that both are in one frame of reference and in metres"
        )
    gain = f". With that put right, {gains} fit clearly better" if gains else ""
    return f"{', and '.join(signs)}. Likely cause: {listed_causes(best.causes)}{gain}"


def label_fault(dataset: Dataset) -> str | None:
    """What is wrong with the labels, and the likely cause. None if they fit, or if there are none."""
    # Points and labels go through a transform together, and the mix-ups are those of the files.
    dataset = dataset.source if isinstance(dataset, AdaptedDataset) else dataset
    if dataset.labelled and (frames := _sample(dataset)) and (fault := _fault(dataset, frames)):
        return f"the labels of {dataset.root} seem wrong: {fault}"
    return None


def check_labels(dataset: Dataset) -> None:
    """Raise an InputError that names the likely cause if the labels do not fit their scans."""
    if fault := label_fault(dataset):
        raise InputError(f"{fault}. To use them as they are, pass --no-check")
