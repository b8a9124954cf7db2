"""The loss of the adaptive attack, which covers the frame and the monitor's views of it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from askance.camera.attacks.base import Target
from askance.camera.attacks.losses import AimBatch, Objective, cross_entropy, overlaps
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
from askance.camera.squeezers import Squeezer, View, squeeze_all

# The strongest candidates of each image that are compared between the frame and its views.
_COMPARED = 40
_AGREEMENT_WEIGHT = 2.0


def objective(
    detector: NetworkDetector,
    targets: Sequence[Target],
    squeezers: Sequence[Squeezer],
    classes: Sequence[str] | None,
) -> Objective:
    """Low when the aim is met in the frame and in every view, and they agree about all other objects.

    Each call draws new views, so momentum averages over the draws (expectation over transformation).
    The forward pass uses the real views, and the backward pass a smooth approximation of them (BPDA).
    """
    aims = AimBatch.of([target.aim for target in targets], size_of(targets[0].image), detector)
    wanted = {plain_class(name) for name in classes or detector.classes}
    watched = [index for index, name in enumerate(detector.classes) if plain_class(name) in wanted]

    def evaluate(images: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        frames = detector.shrink_batch(images)
        exact = list(zip(as_images(frames), rows.tolist(), strict=True))
        drawn = [squeeze_all([(own, frame, targets[row].rng) for frame, row in exact]) for own in squeezers]
        everything = detector.candidates(
            torch.cat([frames, *(_with_gradient(views, frames) for views in drawn)])
        )
        original, *in_views = map(Candidates, *(torch.split(part, len(frames)) for part in everything))
        loss, reached = aims[rows].loss(original, cross_entropy)
        for views, found in zip(drawn, in_views, strict=True):
            scale, offset = (part.repeat(1, 2)[:, None] for part in _placements(views, frames.device))
            ends = torch.unflatten((found.boxes - offset) / scale, -1, (2, 2))
            found = Candidates(torch.cat([ends.amin(-2), ends.amax(-2)], -1), found.scores)
            disagreement = _unsupported(found, original, watched) + _unsupported(original, found, watched)
            loss = loss + aims[rows].loss(found, cross_entropy)[0] + _AGREEMENT_WEIGHT * disagreement
        return loss, reached

    return evaluate


def _placements(views: Sequence[View], device: torch.device) -> tuple[Tensor, Tensor]:
    """Each view's scale, and its offset in fractions of the image, as (batch, 2)."""
    scale, offset = (
        torch.tensor(rows, device=device).float()
        for rows in zip(*((v.scale, v.offset) for v in views), strict=True)
    )
    return scale, offset / torch.tensor(size_of(views[0].image), device=device)


def _with_gradient(views: Sequence[View], frames: Tensor) -> Tensor:
    """The views' real pixels, with the gradient of a slight blur followed by each view's scale and shift."""
    scale, offset = _placements(views, frames.device)
    # Where each pixel of a view comes from, in coordinates that run from −1 to 1.
    source = torch.cat([torch.diag_embed(1 / scale), ((1 - 2 * offset) / scale - 1)[..., None]], dim=-1)
    grid = functional.affine_grid(source, list(frames.shape), align_corners=False)
    softened = torch.lerp(frames, functional.avg_pool2d(frames.contiguous(), 3, 1, 1), 0.6)
    smooth = functional.grid_sample(softened, grid, align_corners=False)
    return passing_gradient(as_batch([view.image for view in views], frames.device), smooth)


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
