"""Runs one attack on a batch of frames, caches its images, and judges them by the detector's answer."""

from collections.abc import Sequence
from types import SimpleNamespace

import cv2
import numpy as np
from pydantic import BaseModel

from askance.arrays import Array
from askance.camera.attacks.base import Attack, Perturbed, Target
from askance.camera.attacks.goals import Aim
from askance.camera.detections import Detections
from askance.camera.detectors import Detector
from askance.camera.images import size_of
from askance.camera.sources import Frame
from askance.errors import InputError
from askance.execution.cache import AnswerCache
from askance.execution.seeds import rng_for
from askance.monitoring.evidence import FramePosition

Batch = Sequence[tuple[Frame, FramePosition]]


class AttackOutcome(BaseModel, frozen=True):
    """How one attack did on one frame."""

    succeeded: bool
    #: The largest change of a pixel and the root mean square of the changes, in grey levels.
    linf: int
    rms: float
    #: Gradient steps or, for noise and brightness, queries.
    steps: int

    @classmethod
    def judge(cls, aim: Aim, clean: Array, attacked: Perturbed, found: Detections) -> "AttackOutcome":
        """`found` is what the detector finds in the attacked 8-bit image."""
        linf = int(cv2.norm(clean, attacked.image, cv2.NORM_INF))
        return cls(
            # A detector that answers differently on an unchanged image has not been attacked.
            succeeded=linf > 0 and aim.is_met(found),
            linf=linf,
            rms=cv2.norm(clean, attacked.image, cv2.NORM_L2) / np.sqrt(clean.size),
            steps=attacked.steps,
        )


def attack_cache(cache: AnswerCache, attack: Attack) -> AnswerCache:
    """The part of the detector's cache that holds this attack's work."""
    # The cache would take a user's own instance of a built-in class for built-in code.
    code = attack if attack.built_in else SimpleNamespace(fingerprint=attack.fingerprint)
    return cache.with_user_code(code, *(attack.monitor.code() if attack.monitor else ()))


def attack_key(attack: Attack) -> tuple[object, ...]:
    """The settings that an attack's images depend on."""
    monitor = attack.monitor and (list(attack.monitor.checks), attack.monitor.classes)
    settings = attack.goal, attack.criterion, attack.bound, attack.steps
    return attack.text, type(attack).__name__, *settings, monitor


def run_attack(
    attack: Attack,
    batch: Batch,
    clean: Sequence[Detections],
    detector: Detector,
    seed: int,
    cache: AnswerCache,
    *,
    count_reuse: bool = True,
) -> dict[int, tuple[Aim, Perturbed]]:
    """The aim and the attacked image of each frame that has something to attack, by its index in `batch`.

    With `count_reuse`, images from the cache count when the run says how many answers it reused.
    """
    targets, keys, results, cache = {}, {}, {}, attack_cache(cache, attack)
    for index, ((frame, place), found) in enumerate(zip(batch, clean, strict=True)):
        rng = rng_for(seed, attack.name, frame.name)
        if aim := attack.criterion.aim(attack.goal, found, size_of(frame.image), place.position, rng):
            targets[index] = Target(frame.image.copy(), found, aim, rng)
        if aim and attack.cache_images:
            boxes = np.append(aim.wanted, [] if aim.victim is None else aim.victim).round(1)
            keys[index] = cache.entry(attack_key(attack), seed, frame.name, frame.image, boxes)
            if entry := cache.get(keys[index], int(count_reuse)):
                image, *harmless = frame.image + entry["changes"]
                results[index] = Perturbed(image, int(entry["steps"]), *harmless)
    missing = [index for index in targets if index not in results]
    # On a CPU a batch is no faster, and would take a finished image through one more backward pass.
    one_by_one = attack.needs_gradients and not detector.on_gpu
    for group in filter(None, [[index] for index in missing] if one_by_one else [missing]):
        made = _perturb(attack, [targets[index] for index in group], detector)
        for index, result in zip(group, made, strict=True):
            original = batch[index][0].image
            images = [result.image] if result.harmless is None else [result.image, result.harmless]
            _check_images(attack, images, original)
            results[index] = result
            if attack.cache_images:
                # The difference wraps around in uint8, and compresses far better than the image.
                changes = np.stack(images) - original
                cache.put(keys[index], {"changes": changes, "steps": np.array(result.steps)})
    return {index: (target.aim, results[index]) for index, target in targets.items()}


def _perturb(attack: Attack, targets: Sequence[Target], detector: Detector) -> Sequence[Perturbed]:
    try:
        made = list(attack.perturb(targets, detector))
    except Exception as error:
        if isinstance(error, InputError) or attack.built_in:
            raise
        raise InputError(
            f"the attack {attack.text} failed: {type(error).__name__}: {error} "
            "(ASKANCE_DEBUG=1 shows the traceback)"
        ) from error
    if len(made) != len(targets) or not all(isinstance(result, Perturbed) for result in made):
        raise InputError(f"the attack {attack.text} must return one Perturbed(image) for each target")
    return made


def _check_images(attack: Attack, images: Sequence[Array], original: Array) -> None:
    for image in images:
        if not isinstance(image, np.ndarray) or image.shape != original.shape or image.dtype != np.uint8:
            given = f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
            raise InputError(
                f"the attack {attack.text} must return uint8 arrays of shape {original.shape}, not {given}"
            )
        # Counting such an image as a failure would make the detector look robust.
        if (linf := cv2.norm(original, image, cv2.NORM_INF)) > attack.bound:
            raise InputError(
                f"the attack {attack.text} changed a pixel by {linf:g} grey levels, "
                f"and its bound is {attack.bound}"
            )
