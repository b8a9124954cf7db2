"""The part of an audit that needs the detector: each frame, clean and attacked, under every monitor."""

import base64
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from pydantic import BaseModel

from askance.arrays import Array
from askance.camera.attacks.harness import Attacked, Batch, Harness, Outcome
from askance.camera.attacks.kinds import Attack
from askance.camera.attacks.summary import Matches
from askance.camera.detections import Detections
from askance.camera.images import size_of
from askance.camera.monitor.drawing import thumbnail
from askance.camera.recipes import ViewDetections
from askance.camera.sources import Frame
from askance.execution.hashing import fingerprint

#: Rivals that never ask the detector, by the attack that each suits.
METERS = {"brightness": "brightness-meter", "noise": "noise-meter"}


class Observation(BaseModel, frozen=True):
    """One image: what the detector found, and what each monitor made of it."""

    distances: dict[str, float]
    boxes: list[list[float]]
    scores: list[float]
    labels: list[str]
    matches: Matches | None

    @property
    def found(self) -> Detections:
        return Detections.from_arrays(self.boxes, self.scores, self.labels)


class Trial(BaseModel, frozen=True):
    """One attack on one frame."""

    outcome: Outcome
    attacked: Observation
    #: Whether the attack would count as a success on the clean frame, asked about again.
    succeeded_unchanged: bool
    #: The same noise or darkening, mild enough to lose no object. A monitor must stay quiet on it.
    harmless: Observation | None = None
    #: JPEGs in base 64: clean, its view, attacked, its view.
    pictures: list[str] | None = None


class _Entry(BaseModel):
    """What the cache holds for a batch, under no attack or under one."""

    clean: list[Observation] = []
    trials: dict[int, Trial] = {}


def _frame_key(frame: Frame) -> str:
    labels = () if frame.labels is None else (frame.labels.boxes, frame.labels.labels)
    return fingerprint(frame.name, frame.image, *labels)


@dataclass(frozen=True)
class Observer:
    harness: Harness
    attacks: Sequence[Attack]
    #: The class whose AP is measured.
    target: str

    def __call__(self, batch: Batch) -> list[tuple[Observation, list[Trial | None]]]:
        """For each frame, its clean observation and a trial for each attack that had something to attack."""
        frames = [frame for frame, _ in batch]
        content = [(_frame_key(frame), place.position) for frame, place in batch]
        images = [frame.image for frame in frames]
        clean = self._cached(content, lambda: _Entry(clean=self._observe(frames, images))).clean
        found = [observation.found for observation in clean]
        trials = [
            self._cached((content, attack), partial(self._try, attack, batch, found)).trials
            for attack in self.attacks
        ]
        return [(observation, [own.get(index) for own in trials]) for index, observation in enumerate(clean)]

    def _cached(self, subject: object, work: Callable[[], _Entry]) -> _Entry:
        panel, cache = self.harness.panel, self.harness.cache
        if cache is None:
            return work()
        monitors = list(panel.recipes), self.harness.recipe_keys, panel.classes
        key = cache.entry(subject, monitors, panel.seed, self.target)
        if (kept := cache.get(key)) is not None:
            return _Entry.model_validate_json(kept["json"].tobytes())
        entry = work()
        cache.put(key, {"json": np.frombuffer(entry.model_dump_json().encode(), np.uint8)})
        return entry

    def _observe(self, frames: Sequence[Frame], images: Sequence[Array]) -> list[Observation]:
        panel = self.harness.panel
        working = [panel.detector.shrink(image) for image in images]
        with self.harness.watching():
            sights = panel.look(working, [frame.name for frame in frames])
        return list(map(self._observation, frames, working, sights))

    def _observation(self, frame: Frame, working: Array, sight: ViewDetections) -> Observation:
        panel, proposals = self.harness.panel, sight.original.moved(size_of(frame.image))
        found = proposals.confident(panel.detector.min_score)
        meters = {
            METERS["brightness"]: 1 - sum(cv2.mean(working)) / 765,
            METERS["noise"]: sight.noise,
        }
        return Observation(
            distances=panel.measure(sight) | meters,
            boxes=found.boxes.tolist(),
            scores=found.scores.tolist(),
            labels=found.labels.tolist(),
            matches=Matches.of(proposals, frame.labels, self.target),
        )

    def _try(self, attack: Attack, batch: Batch, clean: Sequence[Detections]) -> _Entry:
        attacked = self.harness.run(attack, batch, clean)

        def observe(images: dict[int, Array]) -> dict[int, Observation]:
            frames = [batch[index][0] for index in images]
            return dict(zip(images, self._observe(frames, list(images.values())), strict=True))

        seen = observe({index: own.attempt.image for index, own in attacked.items()})
        mild = {index: own.attempt.harmless for index, own in attacked.items() if attack.variant == "halve"}
        harmless = observe({index: image for index, image in mild.items() if image is not None})
        outcomes = {index: own.outcome(attack, seen[index].found) for index, own in attacked.items()}
        again = dict(zip(attacked, self.harness.detect([batch[i][0].image for i in attacked]), strict=True))
        shown = next((index for index, outcome in outcomes.items() if outcome.succeeded), None)
        trials = {
            index: Trial(
                outcome=outcomes[index],
                attacked=seen[index],
                succeeded_unchanged=attack.succeeded(own.target, again[index]),
                harmless=harmless.get(index),
                pictures=self._pictures(batch[index][0], own) if index == shown else None,
            )
            for index, own in attacked.items()
        }
        return _Entry(trials=trials)

    def _pictures(self, frame: Frame, attacked: Attacked) -> list[str]:
        """As in the paper's figure 1, with the first view of the first monitor."""
        panel = self.harness.panel
        squeezer = next(iter(panel.recipes.values())).views[0]
        images = []
        for image in map(panel.detector.shrink, (frame.image, attacked.attempt.image)):
            images += [image, squeezer(image, panel.draws(frame.name, squeezer)).image]
        to_fractions, (width, height) = [1 / side for side in size_of(images[0])], size_of(frame.image)
        return [
            base64.b64encode(thumbnail(image, found.moved(to_fractions), width / height)).decode()
            for image, found in zip(images, self.harness.detect(images), strict=True)
        ]
