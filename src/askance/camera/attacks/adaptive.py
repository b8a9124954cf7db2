"""An attack that knows the monitor: all of its recipe, and none of its secret draws."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from askance.camera.attacks.gradient import clean_batch, falling_strides, sign_descent
from askance.camera.attacks.losses import AimBatch, cross_entropy, overlaps
from askance.camera.attacks.task import Attempt, Target
from askance.camera.detections import plain_class
from askance.camera.detectors.network import (
    Candidates,
    NetworkDetector,
    as_batch,
    as_images,
    passing_gradient,
)
from askance.camera.distances import SAME_OBJECT_IOU
from askance.camera.images import size_of
from askance.camera.recipes import Recipe
from askance.camera.squeezers import View, squeeze_all

# The strongest candidates of each image that are compared between the frame and its views.
_COMPARED = 40
_AGREEMENT_WEIGHT = 2.0


def adaptive(
    detector: NetworkDetector,
    targets: Sequence[Target],
    bound: int,
    steps: int,
    recipe: Recipe,
    classes: Sequence[str] | None,
) -> list[Attempt]:
    """Reach the aim in the frame and in every view, and keep the views agreeing about everything else.

    Each step draws new views, and momentum averages over the draws (expectation over transformation).
    The views are the monitor's own going forward, and a smooth stand-in going back (BPDA).
    """
    aims = AimBatch.of([target.aim for target in targets], size_of(targets[0].image), detector)
    wanted = {plain_class(name) for name in classes or detector.class_names}
    watched = [index for index, name in enumerate(detector.class_names) if plain_class(name) in wanted]

    def objective(images: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        frames = detector.shrink_batch(images)
        exact = list(zip(as_images(frames), rows.tolist(), strict=True))
        drawn = [
            squeeze_all([(own, frame, targets[row].rng) for frame, row in exact]) for own in recipe.views
        ]
        everything = detector.candidates(
            torch.cat([frames, *(_with_gradient(views, frames) for views in drawn)])
        )
        original, *in_views = map(Candidates, *(torch.split(part, len(frames)) for part in everything))
        loss, reached = aims[rows].judge(original, cross_entropy)
        for views, found in zip(drawn, in_views, strict=True):
            scale, offset = (part.repeat(1, 2)[:, None] for part in _placements(views, frames.device))
            ends = torch.unflatten((found.boxes - offset) / scale, -1, (2, 2))
            found = Candidates(torch.cat([ends.amin(-2), ends.amax(-2)], -1), found.scores)
            disagreement = _unsupported(found, original, watched) + _unsupported(original, found, watched)
            loss = loss + aims[rows].judge(found, cross_entropy)[0] + _AGREEMENT_WEIGHT * disagreement
        return loss, reached

    strides = falling_strides(bound, steps)
    return sign_descent(
        objective, clean_batch(detector, targets), bound, strides, momentum=0.8, stop_early=False
    )


def _placements(views: Sequence[View], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each view's scale, and its offset in fractions of the image, as (batch, 2)."""
    scale, offset = (
        torch.tensor(rows, device=device).float()
        for rows in zip(*((v.scale, v.offset) for v in views), strict=True)
    )
    return scale, offset / torch.tensor(size_of(views[0].image), device=device)


def _with_gradient(views: Sequence[View], frames: Tensor) -> Tensor:
    """The views' true pixels, with the gradient of a slight blur and of their change of place."""
    scale, offset = _placements(views, frames.device)
    # Where each pixel of a view comes from, in coordinates that run from −1 to 1.
    source = torch.cat([torch.diag_embed(1 / scale), ((1 - 2 * offset) / scale - 1)[..., None]], dim=-1)
    grid = functional.affine_grid(source, list(frames.shape), align_corners=False)
    softened = torch.lerp(frames, functional.avg_pool2d(frames.contiguous(), 3, 1, 1), 0.6)
    stand_in = functional.grid_sample(softened, grid, align_corners=False)
    return passing_gradient(as_batch([view.image for view in views], frames.device), stand_in)


def _unsupported(found: Candidates, other: Candidates, watched: list[int]) -> Tensor:
    """By how much the strongest boxes in `found` outscore the same objects in `other`."""
    scores = found.scores[..., watched].flatten(1)
    strongest, places = scores.topk(min(_COMPARED, scores.shape[1]))
    batch = torch.arange(len(scores), device=scores.device)[:, None]
    same = (
        overlaps(found.boxes[batch, places // len(watched)].detach(), other.boxes.detach()) > SAME_OBJECT_IOU
    )
    support = (other.scores[..., watched].transpose(1, 2)[batch, places % len(watched)] * same).amax(-1)
    return ((strongest - support).relu() * strongest.detach()).sum(1)
