"""Runs each attack, the detector and the checks on a batch of frames. This is the part that workers do."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import BaseModel, TypeAdapter

from askance.arrays import Array
from askance.camera.attacks.base import Attack
from askance.camera.attacks.running import Batch, Outcome, attack_cache, attack_key, run_attack
from askance.camera.attacks.summary import Matches
from askance.camera.detections import Detections
from askance.camera.images import size_of
from askance.camera.monitor.checks import CheckSet
from askance.camera.monitor.drawing import thumbnail
from askance.camera.sources import Frame
from askance.execution.answers import AnswerCache
from askance.execution.hashing import fingerprint
from askance.models.metadata import naming_frames

#: The versions of a frame. A harmless one has an attack's change at a strength that loses no object.
CLEAN, ATTACKED, HARMLESS = "clean", "attacked", "harmless"


class ImageResult(BaseModel):
    """What the detector and the checks gave on one version of one frame."""

    boxes: list[list[float]]
    scores: list[float]
    labels: list[str]
    check_scores: dict[str, float]
    #: The boxes of each attacked class against the labels. Empty for a frame without labels.
    matches: dict[str, Matches]
    #: This field and those below are set for attacked images only.
    outcome: Outcome | None = None
    #: Whether a second answer on the clean frame would count as a success too.
    succeeded_unchanged: bool = False
    #: JPEGs in base 64 for the report: the clean image, its view, the attacked image, its view.
    pictures: list[str] | None = None

    @property
    def found(self) -> Detections:
        return Detections.checked(self.boxes, self.scores, self.labels)


#: One frame's results, by attack and version. The clean frame's key is (CLEAN, CLEAN).
FrameResults = dict[tuple[str, str], ImageResult]
#: One batch's results under one attack or none, by version and index in the batch.
_BatchResults = dict[str, dict[int, ImageResult]]
_STORED = TypeAdapter(_BatchResults)


@dataclass(frozen=True)
class BatchMeasurer:
    """Call it on a batch to get each frame's results. Workers get a pickled copy."""

    checks: CheckSet
    attacks: Sequence[Attack]
    cache: AnswerCache

    def __call__(self, batch: Batch) -> list[FrameResults]:
        images = {index: frame.image for index, (frame, _) in enumerate(batch)}
        frames = [(_frame_key(frame), place.position) for frame, place in batch]
        key = frames, list(self.checks.checks), self.checks.classes, self.checks.seed, self._goal_classes
        cache = self.cache.involving(*self.checks.code())
        with naming_frames(frame.name for frame, _ in batch):
            clean = _cached(cache, key, len(batch), lambda: {CLEAN: self._measure(batch, images)})[CLEAN]
            results = [{(CLEAN, CLEAN): result} for result in clean.values()]
            for attack in self.attacks:
                work = partial(self._attack, attack, batch, [result.found for result in clean.values()])
                versions = _cached(attack_cache(cache, attack), (key, attack_key(attack)), len(batch), work)
                for version, by_index in versions.items():
                    for index, result in by_index.items():
                        results[index][attack.text, version] = result
        return results

    @property
    def _goal_classes(self) -> list[str]:
        return sorted({attack.goal.target for attack in self.attacks})

    def _attack(self, attack: Attack, batch: Batch, clean: Sequence[Detections]) -> _BatchResults:
        # Attacked images are stored apart from their scores, so that an audit of other monitors reuses them.
        made = run_attack(attack, batch, clean, self.checks.detector, self.checks.seed, self.cache, answers=0)
        attacked = self._measure(batch, {index: own.image for index, (_, own) in made.items()})
        harmless = self._measure(
            batch, {index: own.harmless for index, (_, own) in made.items() if own.harmless is not None}
        )
        # A detector whose answers vary may meet the aim with no attack at all.
        second_answers = self.checks.detector([batch[index][0].image for index in made])
        pictured = False
        for (index, (aim, perturbed)), unchanged in zip(made.items(), second_answers, strict=True):
            frame, result = batch[index][0], attacked[index]
            result.outcome = Outcome.judge(aim, frame.image, perturbed, result.found)
            result.succeeded_unchanged = aim.is_met(unchanged)
            if result.outcome.succeeded and not pictured:
                result.pictures, pictured = self._pictures(frame, perturbed.image), True
        return {ATTACKED: attacked, HARMLESS: harmless}

    def _measure(self, batch: Batch, images: Mapping[int, Array]) -> dict[int, ImageResult]:
        """Run the detector and every check on `images`, which are versions of the frames at those indices."""
        inputs = self.checks.detect(list(images.values()), [batch[index][0].name for index in images])
        results = {}
        for index, check_input in zip(images, inputs, strict=True):
            frame = batch[index][0]
            proposals = check_input.original.moved(size_of(frame.image))
            found = proposals.confident(self.checks.min_score)
            matches = {name: Matches.of(proposals, frame.labels, name) for name in self._goal_classes}
            results[index] = ImageResult(
                boxes=found.boxes.tolist(),
                scores=found.scores.tolist(),
                labels=found.labels.tolist(),
                check_scores=self.checks.scores(check_input),
                matches={name: own for name, own in matches.items() if own},
            )
        return results

    def _pictures(self, frame: Frame, attacked: Array) -> list[str]:
        """The paper's figure 1: both images, each followed by the first monitor's first view, if any."""
        squeezers = next(iter(self.checks.checks.values())).views[:1]
        images = []
        for image in map(self.checks.detector.shrink, (frame.image, attacked)):
            images += [image, *(own(image, self.checks.view_rng(frame.name, own)).image for own in squeezers)]
        to_fractions, (width, height) = [1 / side for side in size_of(images[0])], size_of(frame.image)
        return [
            base64.b64encode(thumbnail(image, found.moved(to_fractions), width / height)).decode()
            for image, found in zip(images, self.checks.detector(images), strict=True)
        ]


def _frame_key(frame: Frame) -> str:
    labels = () if frame.labels is None else (frame.labels.boxes, frame.labels.labels)
    return fingerprint(frame.name, frame.image, *labels)


def _cached(cache: AnswerCache, key: object, frames: int, work: Callable[[], _BatchResults]) -> _BatchResults:
    entry = cache.entry(key)
    if (stored := cache.get(entry, frames)) is not None:
        return _STORED.validate_json(stored["json"].tobytes())
    results = work()
    cache.put(entry, {"json": np.frombuffer(_STORED.dump_json(results), np.uint8)})
    return results
