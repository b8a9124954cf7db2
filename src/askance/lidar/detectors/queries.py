"""Asking a detector about scenes: in batches, never twice, and in the dataset's terms."""

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from askance.arrays import Array, Floats
from askance.execution.cache import Cache
from askance.execution.hashing import fingerprint
from askance.execution.reuse import DetectorCache
from askance.lidar.boxes import Detections
from askance.lidar.classes import find_class
from askance.lidar.detectors.inputs import cloud_for
from askance.lidar.detectors.protocol import Detector
from askance.lidar.scene import Scene

_Answers = dict[str, Detections]
_class_among = functools.lru_cache(maxsize=1024)(find_class)


def _packed(answers: _Answers) -> dict[str, Array]:
    found = list(answers.values())
    moving = [part.velocities is not None for part in found]
    velocities = [np.zeros((len(part), 2)) if part.velocities is None else part.velocities for part in found]
    joined = Detections.joined(found)
    return {
        "index": np.array(list(zip(answers, map(len, found), moving, strict=True)), "S64, i8, ?"),
        "numbers": np.column_stack([joined.boxes, joined.scores, np.concatenate(velocities)]),
        "labels": joined.labels,
    }


def _unpacked(entry: dict[str, Array]) -> _Answers:
    answers, start = {}, 0
    for key, count, moving in entry["index"].tolist():
        numbers, labels = entry["numbers"][start : start + count], entry["labels"][start : start + count]
        answers[key.decode()] = Detections(
            numbers[:, :7].copy(), numbers[:, 7].copy(), labels, numbers[:, 8:].copy() if moving else None
        )
        start += count
    return answers


@dataclass(frozen=True)
class DetectorRunner:
    """A detector with its cache. All answers about one frame, however scaled, share a cache entry."""

    detector: Detector
    #: The dataset's class names, into which the detector's are put where that is plain.
    class_names: tuple[str, ...]
    cache: DetectorCache | None

    @classmethod
    def of(
        cls, detector: Detector, class_names: Sequence[str], *, cache: bool, resume: bool, label: str = ""
    ) -> "DetectorRunner":
        """`label` tells apart detectors that have neither a fingerprint nor a name of their own."""
        if not cache:
            return cls(detector, tuple(class_names), None)
        card, store = detector.card, Cache.named("lidar-detections")
        name = repr((getattr(detector, "model", None), card.name, label, Path.cwd()))
        answers = DetectorCache(store, name, card.fingerprint, card.surroundings, resume=resume)
        return cls(detector, tuple(class_names), answers)

    @property
    def on_gpu(self) -> bool:
        return self.detector.card.on_gpu

    def batches(self, frame_ids: Sequence[str]) -> Iterator[Sequence[str]]:
        """The groups in which frames are worked on. They are the same however many workers there are."""
        size = max(self.detector.card.batch_size, 1)
        return (frame_ids[start : start + size] for start in range(0, len(frame_ids), size))

    @contextmanager
    def session(self, scenes: Sequence[Scene]) -> Iterator["FrameQueries"]:
        """Ask about `scenes` and changed versions of them. Answers are saved even if the block fails."""
        if self.cache is None:
            yield FrameQueries(self, {scene.frame_id: {} for scene in scenes})
            return
        entries = {scene.frame_id: self.cache.entry(scene.frame_id, scene.points) for scene in scenes}
        stored = {frame_id: self.cache.get(entry) for frame_id, entry in entries.items()}
        answers = {frame_id: _unpacked(entry) if entry else {} for frame_id, entry in stored.items()}
        counts = {frame_id: len(known) for frame_id, known in answers.items()}
        try:
            yield FrameQueries(self, answers)
        finally:
            for frame_id, known in answers.items():
                if len(known) > counts[frame_id]:
                    self.cache.put(entries[frame_id], _packed(known))


class FrameQueries:
    def __init__(self, oracle: DetectorRunner, answers: dict[str, _Answers]) -> None:
        self._oracle, self._answers = oracle, answers
        #: Time spent inside the detector.
        self.seconds = 0.0

    def ask(self, scenes: Sequence[Scene], attempt: int = 0) -> list[Detections]:
        """Each scene's detections within its labelled view. Another `attempt` asks the detector afresh."""
        card = self._oracle.detector.card
        keys, unknown = [], {}
        for scene in scenes:
            cloud = cloud_for(scene, card)
            keys.append(fingerprint(cloud, attempt))
            if keys[-1] not in self._answers[scene.frame_id]:
                unknown[scene.frame_id, keys[-1]] = cloud
        self._detect(unknown)
        return [
            self._for_dataset(self._answers[scene.frame_id][key], scene)
            for scene, key in zip(scenes, keys, strict=True)
        ]

    def _detect(self, clouds: dict[tuple[str, str], Floats]) -> None:
        detector, cache, waiting = self._oracle.detector, self._oracle.cache, list(clouds)
        size = max(detector.card.batch_size, 1)
        for start in range(0, len(waiting), size):
            batch, began = waiting[start : start + size], time.perf_counter()
            with nullcontext() if cache is None else cache.watching():
                answers = detector([clouds[place] for place in batch])
            self.seconds += time.perf_counter() - began
            for (frame_id, key), found in zip(batch, answers, strict=True):
                # In the types that the cache gives back, so that a resumed run computes the same.
                numbers = {"boxes": found.boxes.astype(float), "scores": found.scores.astype(float)}
                self._answers[frame_id][key] = replace(found, **numbers)

    def _for_dataset(self, found: Detections, scene: Scene) -> Detections:
        if scene.view is not None:
            found = found[scene.view.touches_boxes(found.boxes)]
        return renamed(found, self._oracle.class_names)


def renamed(found: Detections, class_names: tuple[str, ...]) -> Detections:
    """The detections with labels in the spelling of `class_names`, where they plainly mean one of those."""
    labels = [_class_among(label, class_names) or label for label in found.labels.tolist()]
    return replace(found, labels=np.array(labels, str))
