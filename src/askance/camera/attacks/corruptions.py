"""Attacks that need no gradient: Gaussian noise and darkening, at the least strength that has an effect."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from askance.arrays import Array
from askance.camera.attacks.task import Attempt, Target
from askance.camera.detections import Detections
from askance.camera.detectors import Detector

#: From an image and a generator, a function that corrupts that image at a given strength.
Corruption = Callable[[Array, np.random.Generator], Callable[[float], Array]]
#: Whether a corrupted image's boxes show the effect sought, given the clean boxes and the target class.
Effect = Callable[[Detections, Detections, str], bool]

#: Standard deviations in grey levels.
NOISE_STRENGTHS = (1, 2, 4, 6, 9, 13, 18, 25, 35, 50, 70, 100, 140)
#: The share of the light that is taken away.
DARKENING_STRENGTHS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.75, 0.83, 0.89, 0.93, 0.96, 0.98)


def noise(image: Array, rng: np.random.Generator) -> Callable[[float], Array]:
    pattern = rng.standard_normal(image.shape, np.float32)
    return lambda sigma: cv2.addWeighted(image, 1, pattern, sigma, 0, dtype=cv2.CV_8U)


def darkening(image: Array, _: np.random.Generator) -> Callable[[float], Array]:
    return lambda share: cv2.convertScaleAbs(image, alpha=1 - share)


def halves(clean: Detections, found: Detections, name: str) -> bool:
    return 2 * len(found.of_class(name)) <= len(clean.of_class(name))


def changes_count(clean: Detections, found: Detections, _: str) -> bool:
    return len(found) != len(clean)


def weakest(
    detector: Detector,
    targets: Sequence[Target],
    corruption: Corruption,
    strengths: Sequence[float],
    effect: Effect,
) -> list[Attempt]:
    """Each image at the first of `strengths` that has the effect, or else at the last."""
    corrupt = [corruption(target.image, target.rng) for target in targets]
    attempts = [Attempt(target.image, 0) for target in targets]
    waiting = list(range(len(targets)))
    for queries, strength in enumerate(strengths, 1):
        images = [corrupt[index](strength) for index in waiting]
        for index, image, found in zip(waiting.copy(), images, detector(images), strict=True):
            clean, name = targets[index].clean, str(targets[index].aim.erase)
            done = effect(clean, found, name)
            lost_none = not done and len(found.of_class(name)) >= len(clean.of_class(name))
            attempts[index] = Attempt(image, queries, image if lost_none else attempts[index].harmless)
            if done:
                waiting.remove(index)
    return attempts
