"""Runs each attack, the detector and the checks on every frame of a source. Workers do this in batches."""

import base64
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import TypeAdapter

from askance.arrays import Array
from askance.camera.attacks.base import Attack
from askance.camera.attacks.running import AttackOutcome, Batch, attack_cache, attack_key, run_attack
from askance.camera.attacks.summary import Matches
from askance.camera.auditing.outcomes import ATTACKED, CLEAN, HARMLESS, FrameResults, ImageResult, Outcomes
from askance.camera.detections import Detections
from askance.camera.images import size_of
from askance.camera.label_check import LabelCheck
from askance.camera.monitor.calibration import frame_counter
from askance.camera.monitor.checks import CheckSet
from askance.camera.monitor.drawing import thumbnail
from askance.camera.sources import Frame, Source
from askance.camera.sources.frames import batches
from askance.errors import InputError
from askance.execution.cache import AnswerCache
from askance.execution.hashing import fingerprint
from askance.execution.options import RunOptions
from askance.execution.progress import progress_bar
from askance.models.contract import naming_frames

#: One batch's results under one attack or none, by version and index in the batch.
_BatchResults = dict[str, dict[int, ImageResult]]
_STORED = TypeAdapter(_BatchResults)
_EXAMPLES_PER_ATTACK = 2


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
        cache = self.cache.with_user_code(*self.checks.code())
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
        detector, frames = self.checks.detector, [frame for frame, _ in batch]
        # Attacked images are stored apart from their scores, so that an audit of other monitors reuses them.
        attempts = run_attack(attack, batch, clean, detector, self.checks.seed, self.cache, count_reuse=False)
        perturbed = {index: result for index, (_, result) in attempts.items()}
        attacked = self._measure(batch, {index: result.image for index, result in perturbed.items()})
        harmless = {
            index: result.harmless for index, result in perturbed.items() if result.harmless is not None
        }
        results = {ATTACKED: attacked, HARMLESS: self._measure(batch, harmless)}
        # A detector whose answers vary may meet the aim with no attack at all.
        clean_again = detector([frames[index].image for index in attempts])
        pictured = False
        for (index, (aim, _)), found_again in zip(attempts.items(), clean_again, strict=True):
            result = attacked[index]
            result.outcome = AttackOutcome.judge(aim, frames[index].image, perturbed[index], result.found)
            result.succeeded_unchanged = aim.is_met(found_again)
            if result.outcome.succeeded and not pictured:
                result.pictures, pictured = self._pictures(frames[index], perturbed[index].image), True
        return results

    def _measure(self, batch: Batch, images: Mapping[int, Array]) -> dict[int, ImageResult]:
        """Run the detector and every check on `images`, which are versions of the frames at those indices."""
        inputs = self.checks.run_detector(list(images.values()), [batch[index][0].name for index in images])
        results = {}
        for index, check_input in zip(images, inputs, strict=True):
            frame = batch[index][0]
            proposals = check_input.original.transformed(size_of(frame.image))
            found = proposals.confident(self.checks.min_score)
            matches = {name: Matches.of(proposals, frame, name) for name in self._goal_classes}
            results[index] = ImageResult(
                boxes=found.boxes.tolist(),
                scores=found.scores.tolist(),
                labels=found.labels.tolist(),
                check_scores=self.checks.scores(check_input),
                matches={name: matched for name, matched in matches.items() if matched},
            )
        return results

    def _pictures(self, frame: Frame, attacked: Array) -> list[str]:
        """The paper's figure 1: both images, each followed by the first monitor's first view, if any."""
        squeezers = next(iter(self.checks.checks.values())).views[:1]
        images = []
        for image in map(self.checks.detector.shrink, (frame.image, attacked)):
            views = (squeezer(image, self.checks.view_rng(frame.name, squeezer)) for squeezer in squeezers)
            images += [image, *(view.image for view in views)]
        to_fractions, (width, height) = [1 / side for side in size_of(images[0])], size_of(frame.image)
        return [
            base64.b64encode(thumbnail(image, found.transformed(to_fractions), width / height)).decode()
            for image, found in zip(images, self.checks.detector(images), strict=True)
        ]


def measure_frames(
    source: Source,
    measurer: BatchMeasurer,
    options: RunOptions,
    label_check: LabelCheck,
    exclude: Outcomes | None = None,
) -> Outcomes:
    """Run `measurer` on each frame of `source` that is no sensor fault, no repeat, and not in `exclude`."""
    detector, counter = measurer.checks.detector, frame_counter(exclude.counter if exclude else None)
    frames: list[FrameResults] = []
    examples: Counter[str] = Counter()
    items = batches(label_check.following(counter.usable(source)), detector.batch_size)
    with progress_bar("Calibrating" if exclude else "Auditing", source.count, options.progress) as advance:
        for batch in options.pool.map(measurer, items, gpu=detector.on_gpu):
            # Every batch brings pictures. Keeping them all would take far more memory than the rest.
            for (attack, _), result in (item for frame in batch for item in frame.items()):
                examples[attack] += bool(result.pictures)
                if examples[attack] > _EXAMPLES_PER_ATTACK:
                    result.pictures = None
            for frame in batch:
                label_check.add(frame[CLEAN, CLEAN].found)
            frames += batch
            advance(len(batch))
    if not frames:
        raise InputError(" ".join([f"{source.name} has no frames that can be used.", *counter.notes]))
    return Outcomes(source.name, frames, counter, measurer.checks.seed)


def _frame_key(frame: Frame) -> str:
    labels = () if frame.labels is None else (frame.labels.boxes, frame.labels.labels)
    crowds = () if frame.stored_labels is None else (frame.stored_labels.crowds.to_json(),)
    return fingerprint(frame.name, frame.image, *labels, *crowds)


def _cached(cache: AnswerCache, key: object, frames: int, work: Callable[[], _BatchResults]) -> _BatchResults:
    entry = cache.entry(key)
    if (stored := cache.get(entry, frames)) is not None:
        return _STORED.validate_json(stored["json"].tobytes())
    results = work()
    cache.put(entry, {"json": np.frombuffer(_STORED.dump_json(results), np.uint8)})
    return results
