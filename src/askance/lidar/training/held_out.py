"""Chooses the frames on which a run is scored: ones that training has not seen, nor their drives."""

import copy
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import scipy

from askance.errors import InputError
from askance.lidar.boxes import Objects
from askance.lidar.datasets import Dataset, open_dataset

# A copy of a label keeps its x, y and yaw to this many metres and radians, even if it was scaled.
_SAME_POSE = 0.015
_POSE = [0, 1, 6]
_NAME_SOME = "Name other labelled frames with --held-out."


class ScoredFrames(NamedTuple):
    dataset: Dataset
    #: If not, they are training frames, which can show that a model got worse but not that it is good.
    held_out: bool
    notes: list[str]


def _validation_split(trained: Dataset) -> Dataset | None:
    usual: dict[str, Any] = {"split": None, "usual_split": "val", "limit": None, "every": 1, "sample": None}
    try:
        opened = open_dataset(trained.root, **asdict(trained.options) | usual)
    except InputError:
        # A download of the training split alone has the other's list, but none of its frames.
        return None
    return opened if opened.labelled and opened.split not in (None, trained.split) else None


def _part(dataset: Dataset, frame_ids: list[str], most: int) -> Dataset:
    part = copy.copy(dataset)
    part.frame_ids = tuple(frame_ids)
    if len(part) > most:
        part.keep_sample(most)
    return part


def _unseen(offered: Dataset, trained: Dataset, learnt: Objects, most: int) -> tuple[Dataset, int]:
    """At most `most` frames, and the number that were turned down."""
    drives = set(map(trained.drive_id, trained.frame_ids)) - {None}
    same = set(trained.frame_ids) if offered.root.resolve() == trained.root.resolve() else set()
    apart = [name for name in offered.frame_ids if name not in same and offered.drive_id(name) not in drives]
    sample, poses = _part(offered, apart, most), scipy.spatial.KDTree(learnt.boxes[:, _POSE])

    def copied(frame_id: str) -> bool:
        """Whether most of its labels are in the training data, as in a copy or an object database."""
        distances, _ = poses.query(sample.objects(frame_id).boxes[:, _POSE], distance_upper_bound=_SAME_POSE)
        return bool(2 * np.isfinite(distances).sum() > len(distances))

    unseen = [frame_id for frame_id in sample.frame_ids if not copied(frame_id)]
    return _part(sample, unseen, most), len(offered) - len(apart) + len(sample) - len(unseen)


def frames_to_score(trained: Dataset, given: Dataset | None, learnt: Objects, most: int) -> ScoredFrames:
    """From `given`, or else the validation split. `learnt` holds training's labels and pasted objects."""
    if (offered := given or _validation_split(trained)) is None:
        note = f"No frames are held out: {trained.root} has no other split for validation. {_NAME_SOME}"
    else:
        if offered.sweep_count and trained.sweep_count:
            offered = offered.with_sweeps(trained.sweep_count)
        unseen, seen = _unseen(offered, trained, learnt, most)
        note = f"{seen:,} of {len(offered):,} validation frames share a drive or their objects with training"
        if len(unseen):
            notes = [f"{note}, and are not scored."] if seen else []
            if None in map(unseen.drive_id, unseen.frame_ids):
                notes.append("The drives of the held-out frames are unknown, so training may have seen them.")
            return ScoredFrames(unseen, True, notes)
        note = f"No frames are held out: {note}. {_NAME_SOME}"
    return ScoredFrames(_part(trained, list(trained.frame_ids), most), False, [note])
