"""Turns aims into differentiable losses on the boxes that a network gives before thresholding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from askance.camera.attacks.base import Target
from askance.camera.attacks.goals import VICTIM_IOU, WANTED_IOU, Aim
from askance.camera.detectors.network import Candidates, NetworkDetector
from askance.camera.images import size_of

# An aim counts as reached once every score is this far past the threshold, in log-odds. The margin
# helps the attack to hold in another batch, number format or resizing routine.
_SCORE_MARGIN = 0.25
# The weight of IoU with a wanted box against log-odds, and the IoU above which no more is asked for.
_OVERLAP_WEIGHT, _GOOD_OVERLAP = 12.0, 0.7
# IoUs must clear the limits in `Aim.is_met` by this much.
_OVERLAP_MARGIN = 0.05

#: From the log-odds by which a score is on the wrong side of the threshold, its loss.
Penalty = Callable[[Tensor], Tensor]
#: From images and their indices in the whole batch, each one's loss and whether its aim is reached.
Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def hinge(excess: Tensor) -> Tensor:
    """Carlini and Wagner's loss, with a confidence of 1 in log-odds."""
    return (excess + 1).relu()


def cross_entropy(excess: Tensor) -> Tensor:
    return torch.nn.functional.softplus(excess)


def log_odds(scores: Tensor) -> Tensor:
    return (scores + 1e-30).log() - (1 - scores + 1e-7).log()


def overlaps(a: Tensor, b: Tensor) -> Tensor:
    """IoU of (batch, N, 4) and (batch, M, 4) boxes as (batch, N, M), with a gradient."""
    a, b = a[:, :, None], b[:, None]
    sides = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    shared, both = _area(sides), _area(a[..., 2:] - a[..., :2]) + _area(b[..., 2:] - b[..., :2])
    return shared / (both - shared).clamp(min=1e-12)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]


@dataclass(frozen=True)
class AimBatch:
    """The aims of a batch, which share their classes, with boxes in fractions of the image."""

    threshold: float
    erase: list[int]
    draw: list[int]
    #: (batch, 1, 4)
    victims: Tensor | None
    #: (batch, K, 4), padded with empty boxes.
    wanted: Tensor

    @classmethod
    def of(cls, aims: Sequence[Aim], size: tuple[int, int], detector: NetworkDetector) -> "AimBatch":
        wanted = np.zeros((len(aims), max(len(aim.wanted) for aim in aims), 4))
        for rows, aim in zip(wanted, aims, strict=True):
            rows[: len(aim.wanted)] = aim.wanted

        def as_fractions(boxes: object) -> Tensor:
            return torch.tensor(
                np.array(boxes) / np.tile(size, 2), dtype=torch.float32, device=detector.device
            )

        first = aims[0]
        return cls(
            float(np.log(detector.min_score / (1 - detector.min_score))),
            detector.class_indices(first.erase) if first.erase else [],
            detector.class_indices(first.draw) if first.draw else [],
            None if first.victim is None else as_fractions([aim.victim for aim in aims])[:, None],
            as_fractions(wanted),
        )

    def __getitem__(self, rows: Tensor) -> "AimBatch":
        return replace(
            self, victims=None if self.victims is None else self.victims[rows], wanted=self.wanted[rows]
        )

    def loss(self, found: Candidates, penalty: Penalty) -> tuple[Tensor, Tensor]:
        """Each image's loss, and whether its aim is reached."""
        loss = torch.zeros(len(found.boxes), device=found.boxes.device)
        reached = torch.ones_like(loss, dtype=torch.bool)
        for wanted, term in ((self.erase, self._erasing), (self.draw, self._drawing)):
            if wanted:
                excess = log_odds(found.scores[..., wanted].amax(-1)) - self.threshold
                own_loss, own_reached = term(found.boxes, excess, penalty)
                loss, reached = loss + own_loss, reached & own_reached
        return loss, reached

    def _erasing(self, boxes: Tensor, excess: Tensor, penalty: Penalty) -> tuple[Tensor, Tensor]:
        if self.victims is not None:
            on_victim = overlaps(boxes.detach(), self.victims)[..., 0] + _OVERLAP_MARGIN
            spared = (on_victim < VICTIM_IOU) | (
                overlaps(boxes.detach(), self.wanted) > on_victim[..., None]
            ).any(-1)
            excess = excess.masked_fill(spared, -100)
        return penalty(excess).sum(1), excess.amax(1) < -_SCORE_MARGIN

    def _drawing(self, boxes: Tensor, excess: Tensor, penalty: Penalty) -> tuple[Tensor, Tensor]:
        """For each wanted box, raises the score of the most promising candidate and moves it there."""
        sides = self.wanted[..., 2:] - self.wanted[..., :2]
        real = sides[..., 0] > 0
        overlap = overlaps(boxes, self.wanted)
        # Unlike overlap, this has a gradient for boxes that are still apart.
        gap = (
            (boxes[:, :, None] - self.wanted[:, None]).abs() / sides.repeat(1, 1, 2).clamp(min=1e-3)[:, None]
        ).mean(-1)
        misplaced = _OVERLAP_WEIGHT * ((_GOOD_OVERLAP - overlap).relu() + gap * (overlap < WANTED_IOU))
        best = (misplaced + penalty(-excess)[..., None]).amin(1)
        drawn = ((overlap > WANTED_IOU + _OVERLAP_MARGIN) & (excess > _SCORE_MARGIN)[..., None]).any(1)
        return (best * real).sum(1), (drawn | ~real).all(1)


def aim_objective(detector: NetworkDetector, targets: Sequence[Target], penalty: Penalty) -> Objective:
    aims = AimBatch.of([target.aim for target in targets], size_of(targets[0].image), detector)
    return lambda images, rows: aims[rows].loss(detector.candidates(detector.shrink_batch(images)), penalty)
