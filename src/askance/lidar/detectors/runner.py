"""Runs a detector on scenes: in batches, through the cache, and with the dataset's class names."""

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from askance.arrays import Array, Floats
from askance.execution.cache import AnswerCache
from askance.execution.hashing import fingerprint
from askance.execution.options import RunOptions
from askance.execution.reuse_count import ReuseCount, add_to_count
from askance.lidar.boxes import Detections
from askance.lidar.classes import find_class
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.detectors.protocol import Detector
from askance.lidar.scene import Scene
from askance.models.contract import naming_frames

_class_among = functools.lru_cache(maxsize=1024)(find_class)


class _Answer(NamedTuple):
    found: Detections
    #: The run that computed it.
    run_id: str


#: One frame's answers, by the hash of the cloud that the detector was given.
_Answers = dict[str, _Answer]


def _packed(answers: _Answers) -> dict[str, Array]:
    found, run_ids = zip(*answers.values(), strict=True)
    has_velocities = [part.velocities is not None for part in found]
    velocities = [np.zeros((len(part), 2)) if part.velocities is None else part.velocities for part in found]
    joined = Detections.joined(found)
    return {
        "index": np.array(
            list(zip(answers, map(len, found), has_velocities, run_ids, strict=True)), "S64, i8, ?, S16"
        ),
        "numbers": np.column_stack([joined.boxes, joined.scores, np.concatenate(velocities)]),
        "labels": joined.labels,
    }


def _unpacked(entry: dict[str, Array]) -> _Answers:
    answers, start = {}, 0
    for key, count, has_velocities, run_id in entry["index"].tolist():
        numbers, labels = entry["numbers"][start : start + count], entry["labels"][start : start + count]
        velocities = numbers[:, 8:].copy() if has_velocities else None
        found = Detections(numbers[:, :7].copy(), numbers[:, 7].copy(), labels, velocities)
        answers[key.decode()] = _Answer(found, run_id.decode())
        start += count
    return answers


@dataclass(frozen=True)
class DetectorRunner:
    """A detector with its cache. All answers about one frame, however perturbed, share a cache entry."""

    detector: Detector
    #: The dataset's class names. The detector's labels are respelt as these where they mean the same.
    class_names: tuple[str, ...]
    #: None neither reads nor stores anything.
    cache: AnswerCache | None = None

    @classmethod
    def cached(
        cls, detector: Detector, class_names: Sequence[str], options: RunOptions, label: str = ""
    ) -> "DetectorRunner":
        """`label` tells apart detectors that have neither a fingerprint nor a name of their own."""
        card = detector.card
        name = getattr(detector, "spec", None), card.name, card.weights_sha256, label
        cache = AnswerCache.open("lidar-detections", name, card.fingerprint, options)
        return cls(detector, tuple(class_names), cache)

    @property
    def on_gpu(self) -> bool:
        return self.detector.card.on_gpu

    def batches(self, frame_ids: Sequence[str]) -> Iterator[Sequence[str]]:
        """The groups in which frames are worked on. They are the same however many workers there are."""
        size = max(self.detector.card.batch_size, 1)
        return (frame_ids[start : start + size] for start in range(0, len(frame_ids), size))

    @contextmanager
    def session(self, scenes: Sequence[Scene]) -> Iterator["DetectorSession"]:
        """Query `scenes` and perturbed copies of them. Answers are saved even if the block fails."""
        if self.cache is None:
            yield DetectorSession(self, {scene.frame_id: {} for scene in scenes})
            return
        entries = {scene.frame_id: self.cache.entry(scene.frame_id, scene.points) for scene in scenes}
        stored = {frame_id: self.cache.get(entry, counts_as=0) for frame_id, entry in entries.items()}
        answers = {frame_id: _unpacked(entry) if entry else {} for frame_id, entry in stored.items()}
        counts = {frame_id: len(known) for frame_id, known in answers.items()}
        try:
            yield DetectorSession(self, answers)
        finally:
            for frame_id, known in answers.items():
                if len(known) > counts[frame_id]:
                    self.cache.put(entries[frame_id], _packed(known))


class DetectorSession:
    """Asks the detector about the frames of one session, and keeps its answers."""

    def __init__(self, runner: DetectorRunner, answers: dict[str, _Answers]) -> None:
        self._runner, self._answers = runner, answers
        self._run_id = runner.cache.run_id if runner.cache else ""
        #: Time spent inside the detector.
        self.seconds = 0.0

    def detect(self, scenes: Sequence[Scene], attempt: int = 0) -> list[Detections]:
        """Run the detector on each scene that has no stored answer. Gives the boxes in the labelled view.

        Each `attempt` has answers of its own, so a second one shows whether the detector repeats itself.
        """
        card = self._runner.detector.card
        keys, unknown = [], {}
        for scene in scenes:
            cloud = cloud_for(scene, card)
            keys.append(fingerprint(cloud, attempt))
            if keys[-1] not in self._answers[scene.frame_id]:
                unknown[scene.frame_id, keys[-1]] = cloud
        self._run_detector(unknown)
        answers = [self._answers[scene.frame_id][key] for scene, key in zip(scenes, keys, strict=True)]
        add_to_count(ReuseCount(len(answers), sum(answer.run_id != self._run_id for answer in answers)))
        return [self._for_dataset(answer.found, scene) for answer, scene in zip(answers, scenes, strict=True)]

    def _run_detector(self, clouds: dict[tuple[str, str], Floats]) -> None:
        detector, waiting = self._runner.detector, list(clouds)
        size = max(detector.card.batch_size, 1)
        for start in range(0, len(waiting), size):
            batch, began = waiting[start : start + size], time.perf_counter()
            with naming_frames(frame_id for frame_id, _ in batch):
                answers = detector([clouds[place] for place in batch])
            self.seconds += time.perf_counter() - began
            for (frame_id, key), found in zip(batch, answers, strict=True):
                # In the types that the cache gives back, so that a resumed run computes the same.
                numbers = {"boxes": found.boxes.astype(float), "scores": found.scores.astype(float)}
                self._answers[frame_id][key] = _Answer(replace(found, **numbers), self._run_id)

    def _for_dataset(self, found: Detections, scene: Scene) -> Detections:
        if scene.view is not None:
            found = found[scene.view.touches_boxes(found.boxes)]
        return renamed(found, self._runner.class_names)


def renamed(found: Detections, class_names: tuple[str, ...]) -> Detections:
    """The detections with labels in the spelling of `class_names`, where they plainly mean one of those."""
    labels = [_class_among(label, class_names) or label for label in found.labels.tolist()]
    return replace(found, labels=np.array(labels, str))
