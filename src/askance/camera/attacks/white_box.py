"""Attacks that follow the detector's gradient: C&W, PGD, a patch, tracker hijacking and an adaptive attack.

Each imports its optimiser when it runs, so that attacks can be listed and parsed without PyTorch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from askance.camera.attacks.base import Attack, Perturbed, Target
from askance.camera.attacks.goals import LARGEST_OBJECT, SHIFTED_BOX

#: The patch's width and height, as a share of its object's.
PATCH_SIDE = 0.5


def _falling_step_sizes(bound: int, steps: int) -> list[int]:
    """From a quarter of the bound down to one grey level."""
    sizes: list[int] = np.geomspace(max(bound / 4, 1), 1, steps).round().astype(int).tolist()
    return sizes


class CarliniWagner(Attack):
    """Carlini and Wagner's L∞ attack, which lowers its bound after each success."""

    needs_gradients, bound, steps = True, 8, 100

    def perturb(self, targets: Sequence[Target], detector: Any) -> list[Perturbed]:
        from askance.camera.attacks import losses, optimisers

        objective = losses.aim_objective(detector, targets, losses.hinge)
        return optimisers.carlini_wagner(objective, targets, detector.device, self.bound, self.steps)


class PGD(Attack):
    """Madry's projected gradient descent. Steps go on after success, which makes the result more robust."""

    needs_gradients, bound, steps = True, 4, 30
    #: Whether to stop at the first success instead, as `pgd:early` and `pgd:8:early` do.
    stop_early = False

    def set_options(self, options: str, protocol: str) -> None:
        bound, _, last = options.rpartition(":")
        self.stop_early = last == "early"
        super().set_options(bound if self.stop_early else options, protocol)

    def perturb(self, targets: Sequence[Target], detector: Any) -> list[Perturbed]:
        from askance.camera.attacks import losses, optimisers

        objective = losses.aim_objective(detector, targets, losses.cross_entropy)
        sizes = [max(self.bound // 4, 1)] * self.steps
        return optimisers.sign_descent(
            objective, targets, detector.device, self.bound, sizes, stop_early=self.stop_early
        )


class Patch(Attack):
    """Changes only a rectangle in the middle of the largest object."""

    needs_gradients, steps, criterion = True, 100, LARGEST_OBJECT

    def perturb(self, targets: Sequence[Target], detector: Any) -> list[Perturbed]:
        from askance.camera.attacks import losses, optimisers

        bounds = np.zeros((len(targets), 1, *targets[0].image.shape[:2]), np.uint8)
        for own, target in zip(bounds, targets, strict=True):
            box = np.asarray(target.aim.victim).reshape(2, 2)
            patch = box.mean(0) + PATCH_SIDE * (box - box.mean(0))
            left, top, right, bottom = patch.round().clip(min=0).astype(int).ravel().tolist()
            own[:, top:bottom, left:right] = self.bound
        objective = losses.aim_objective(detector, targets, losses.hinge)
        sizes = _falling_step_sizes(self.bound // 2, self.steps)
        return optimisers.sign_descent(
            objective, targets, detector.device, bounds, sizes, momentum=0.8, stop_early=True
        )


class Hijack(Attack):
    """Erases one object's box and draws it further along, as in Jia et al.'s tracker hijacking."""

    needs_gradients, bound, steps, criterion = True, 16, 100, SHIFTED_BOX

    def perturb(self, targets: Sequence[Target], detector: Any) -> list[Perturbed]:
        from askance.camera.attacks import losses, optimisers

        objective = losses.aim_objective(detector, targets, losses.hinge)
        sizes = _falling_step_sizes(self.bound, self.steps)
        return optimisers.sign_descent(
            objective, targets, detector.device, self.bound, sizes, momentum=0.5, stop_early=True
        )


class Adaptive(Attack):
    """Attacks the monitor's views too. It knows the monitor's recipe, but not its random draws."""

    needs_gradients, needs_monitor, bound, steps = True, True, 8, 100

    def perturb(self, targets: Sequence[Target], detector: Any) -> list[Perturbed]:
        from askance.camera.attacks import adaptive_loss, optimisers

        assert self.monitor is not None
        [check] = self.monitor.checks.values()
        objective = adaptive_loss.objective(detector, targets, check.views, self.monitor.classes)
        sizes = _falling_step_sizes(self.bound, self.steps)
        return optimisers.sign_descent(objective, targets, detector.device, self.bound, sizes, momentum=0.8)
