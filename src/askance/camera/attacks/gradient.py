"""Attacks that follow the detector's gradient: C&W, PGD and a patch.

They work on the full frame in grey levels, and every step is judged after rounding to 8 bits. An image
leaves the batch as soon as it is done.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from askance.camera.attacks.losses import AimBatch, Penalty, cross_entropy, hinge
from askance.camera.attacks.task import Attempt, Target
from askance.camera.detectors.network import NetworkDetector, as_batch, as_images
from askance.camera.images import size_of
from askance.errors import InputError
from askance.models.devices import true_float32

#: From images and their rows in the whole batch, each one's loss and whether its aim is reached.
Objective = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

# Keeps the gradients of a float16 network above its smallest number.
_LOSS_SCALE = 16.0
# Adam's rate in grey levels, which is Carlini and Wagner's at mid grey.
_CW_RATE, _CW_BETAS = 0.6, (0.9, 0.999)
# The loss's weight doubles after this many steps without progress, and only so many times.
_CW_PATIENCE, _CW_DOUBLINGS = 10, 3
#: The sticker's width and height, as a share of its object's.
PATCH_SIDE = 0.5


def aim_objective(detector: NetworkDetector, targets: Sequence[Target], penalty: Penalty) -> Objective:
    aims = AimBatch.of([target.aim for target in targets], size_of(targets[0].image), detector)
    return lambda images, rows: aims[rows].judge(detector.candidates(detector.shrink_batch(images)), penalty)


def _gradient(loss: Tensor, images: Tensor) -> Tensor:
    """The gradient of each loss's logarithm, which points the same way and does not fade as the loss does."""
    if not loss.requires_grad:
        raise InputError("the model's candidates() gives no gradient; it must not detach, or use no_grad")
    with true_float32():
        [gradient] = torch.autograd.grad(_LOSS_SCALE * (loss + 1e-30).log().sum(), images)
    return gradient.nan_to_num_(0, 0, 0)


def _each(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _attempts(images: Tensor, steps: Tensor) -> list[Attempt]:
    return list(map(Attempt, as_images(images), steps.tolist()))


@torch.enable_grad()
def carlini_wagner(
    detector: NetworkDetector, targets: Sequence[Target], bound: int, steps: int
) -> list[Attempt]:
    """Minimise c × hinge loss + Σ max(|δ| − τ, 0) with Adam, and shrink τ below each success.

    τ starts at `bound` and moves in whole grey levels. c doubles while no success comes.
    """
    objective = aim_objective(detector, targets, hinge)
    clean = clean_batch(detector, targets).float()
    best, rows = clean.clone(), torch.arange(len(clean), device=clean.device)
    used, stalled = torch.zeros_like(rows), torch.zeros_like(rows)
    tau = torch.full_like(rows, bound, dtype=torch.float32)
    best_size = tau + 1
    change, mean, square = (torch.zeros_like(clean) for _ in range(3))
    for step in range(steps + 1):
        images = (clean + change).round_().clamp_(0, 255).requires_grad_()
        loss, reached = objective(images, rows)
        size = (images.detach() - clean).abs_().amax((1, 2, 3))
        better, unbeaten = reached & (size < best_size), best_size > bound
        # Until something succeeds, the latest image within the bound is the best there is.
        keep = better | (unbeaten & (size <= bound) & (step == steps))
        best[rows[keep]], used[rows] = images.detach()[keep], step
        best_size = torch.where(better, size, best_size)
        tau = torch.where(better, torch.minimum(size - 1, (0.9 * size).floor()), tau)
        stalled = torch.where(better, 0, stalled + 1)
        doublings = (stalled // _CW_PATIENCE).clamp(max=_CW_DOUBLINGS + 1)
        going = (tau >= 1) & (unbeaten | (doublings <= _CW_DOUBLINGS))
        if step == steps or not going.any():
            break
        gradient = _gradient(loss, images)
        if not going.all():
            state = rows, clean, change, mean, square, gradient, tau, best_size, stalled, doublings, loss
            rows, clean, change, mean, square, gradient, tau, best_size, stalled, doublings, loss = (
                part[going] for part in state
            )
        # Back to the gradient of the loss itself, for pixels that run from 0 to 1 as in the paper.
        gradient *= _each(loss.detach() * 255 / _LOSS_SCALE)
        _adam_step(change, gradient, mean, square, step + 1, _each(tau), _each(2.0**doublings))
    return _attempts(best, used)


def _adam_step(
    change: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, step: int, tau: Tensor, weight: Tensor
) -> None:
    """One step on the loss, then the exact (proximal) step on the penalty, at Adam's rate for each pixel."""
    mean.lerp_(gradient, 1 - _CW_BETAS[0])
    square.lerp_(gradient.square_(), 1 - _CW_BETAS[1])
    rate = (square + 1e-24).rsqrt_().mul_(_CW_RATE * (1 - _CW_BETAS[1] ** step) ** 0.5)
    change.addcmul_(mean, rate, value=-1 / (1 - _CW_BETAS[0] ** step))
    limit = torch.maximum(change.abs().addcdiv_(rate, weight, value=-1), tau)
    change.clamp_(-limit, limit)


@torch.enable_grad()
def sign_descent(
    objective: Objective,
    clean: Tensor,
    bound: int | Tensor,
    strides: Sequence[int],
    *,
    momentum: float,
    stop_early: bool,
) -> list[Attempt]:
    """Steps of whole grey levels against the gradient's sign. The best image is the one returned."""
    # Images stay in 8 bits between steps: moving full frames of floats costs as much as a small network.
    low, high = clean - clean.clamp(max=bound), clean + (255 - clean).clamp_(max=bound)
    current, best = clean, clean.clone()
    rows = torch.arange(len(clean), device=clean.device)
    used, least = torch.zeros_like(rows), torch.full_like(rows, torch.inf, dtype=torch.float32)
    heading = torch.zeros(len(clean), 1, 1, 1, device=clean.device)
    for step, stride in enumerate([*strides, 0]):
        images = current.float().requires_grad_(stride > 0)
        loss, reached = objective(images, rows)
        # Any image that reaches its aim beats any that does not.
        rank = torch.where(reached, -1 / (loss.detach() + 1e-30), loss.detach())
        better = rank < least[rows]
        for own, row in zip(better.nonzero()[:, 0].tolist(), rows[better].tolist(), strict=True):
            best[row] = current[own]
        least[rows[better]], used[rows] = rank[better], step
        if not stride or (stop_early and reached.all()):
            break
        gradient = _gradient(loss, images)
        if momentum:
            gradient /= gradient.abs().mean((1, 2, 3), keepdim=True) + 1e-30
            heading = gradient.add_(heading, alpha=momentum).clone()
        moved = torch.sub(images.detach(), gradient.sign_(), alpha=stride, out=gradient)
        current = moved.clamp_(0, 255).to(torch.uint8).clamp_(low, high)
        if stop_early and reached.any():
            rows, current, low, high, heading = (
                part[~reached] for part in (rows, current, low, high, heading)
            )
    return _attempts(best, used)


def clean_batch(detector: NetworkDetector, targets: Sequence[Target]) -> Tensor:
    return as_batch([target.image for target in targets], detector.device)


def falling_strides(bound: int, steps: int) -> list[int]:
    """From a quarter of the bound down to one grey level."""
    strides: list[int] = np.geomspace(max(bound / 4, 1), 1, steps).round().astype(int).tolist()
    return strides


def pgd(
    detector: NetworkDetector, targets: Sequence[Target], bound: int, steps: int, *, stop_early: bool = False
) -> list[Attempt]:
    """Madry's projected gradient descent. All steps are taken, which makes the attack firm."""
    objective, strides = aim_objective(detector, targets, cross_entropy), [max(bound // 4, 1)] * steps
    return sign_descent(
        objective, clean_batch(detector, targets), bound, strides, momentum=0, stop_early=stop_early
    )


def hijack(detector: NetworkDetector, targets: Sequence[Target], bound: int, steps: int) -> list[Attempt]:
    """Erase one object and draw it further along, as in Jia et al.'s tracker hijacking."""
    objective, clean = aim_objective(detector, targets, hinge), clean_batch(detector, targets)
    return sign_descent(objective, clean, bound, falling_strides(bound, steps), momentum=0.5, stop_early=True)


def patch(detector: NetworkDetector, targets: Sequence[Target], bound: int, steps: int) -> list[Attempt]:
    """A sticker in the middle of one object. No pixel outside it changes."""
    clean = clean_batch(detector, targets)
    bounds = torch.zeros_like(clean[:, :1])
    for own, target in zip(bounds, targets, strict=True):
        box = np.asarray(target.aim.victim).reshape(2, 2)
        sticker = box.mean(0) + PATCH_SIDE * (box - box.mean(0))
        left, top, right, bottom = sticker.round().clip(min=0).astype(int).ravel().tolist()
        own[:, top:bottom, left:right] = bound
    objective, strides = aim_objective(detector, targets, hinge), falling_strides(bound // 2, steps)
    return sign_descent(objective, clean, bounds, strides, momentum=0.8, stop_early=True)
