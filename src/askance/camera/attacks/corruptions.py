"""Attacks that need no gradient: Gaussian noise and darkening, at the least strength that succeeds."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from askance.arrays import Array
from askance.camera.attacks.base import Attack, Perturbed, Target
from askance.camera.attacks.goals import BOX_COUNT, HALF_OF_OBJECTS
from askance.camera.detectors import Detector
from askance.errors import InputError

_CRITERIA = {"halve": HALF_OF_OBJECTS, "least": BOX_COUNT}


class Corruption(Attack):
    """Tries each of `strengths` in turn, and stops at the first that meets the aim, or else at the last."""

    criterion = HALF_OF_OBJECTS
    cache_images = False
    strengths: Sequence[float]

    @abstractmethod
    def corrupter(self, target: Target) -> Callable[[float], Array]:
        """A function from a strength to the target's image, corrupted at that strength."""

    def set_options(self, options: str, protocol: str) -> None:
        variant = options or ("least" if protocol == "paper" else "halve")
        if variant not in _CRITERIA:
            raise InputError(f"{self.text!r}: write {self.name}, {self.name}:halve or {self.name}:least")
        self.criterion = _CRITERIA[variant]
        if self.criterion == BOX_COUNT:
            # The paper's procedure has no harmless images, and without them a baseline has nothing to show.
            self.baseline = None

    def perturb(self, targets: Sequence[Target], detector: Detector) -> list[Perturbed]:
        corrupt, name = [self.corrupter(target) for target in targets], self.goal.target
        results = [Perturbed(target.image) for target in targets]
        waiting = list(range(len(targets)))
        for queries, strength in enumerate(self.strengths, 1):
            images = [corrupt[index](strength) for index in waiting]
            for index, image, found in zip(waiting.copy(), images, detector(images), strict=True):
                target, harmless = targets[index], results[index].harmless
                if target.aim.is_met(found):
                    waiting.remove(index)
                elif self.baseline and len(found.of_class(name)) >= len(target.clean.of_class(name)):
                    harmless = image
                results[index] = Perturbed(image, queries, harmless)
        return results


class Noise(Corruption):
    baseline: str | None = "noise"
    #: Standard deviations in grey levels.
    strengths = (1, 2, 4, 6, 9, 13, 18, 25, 35, 50, 70, 100, 140)

    def corrupter(self, target: Target) -> Callable[[float], Array]:
        pattern = target.rng.standard_normal(target.image.shape, np.float32)
        return lambda sigma: cv2.addWeighted(target.image, 1, pattern, sigma, 0, dtype=cv2.CV_8U)


class Brightness(Corruption):
    baseline: str | None = "brightness"
    #: The share of the light that is taken away.
    strengths = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.75, 0.83, 0.89, 0.93, 0.96, 0.98)

    def corrupter(self, target: Target) -> Callable[[float], Array]:
        return lambda share: cv2.convertScaleAbs(target.image, alpha=1 - share)
