"""The two optimisers of the white-box attacks: Carlini and Wagner's, and sign descent.

They work on the full frame in grey levels, and evaluate every step after rounding to 8 bits. An image
leaves the batch as soon as it is done.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from askance.arrays import Array
from askance.camera.attacks.base import Perturbed, Target
from askance.camera.attacks.losses import Objective
from askance.camera.detectors.network import as_batch, as_images
from askance.errors import InputError
from askance.models.devices import true_float32

# Keeps the gradients of a float16 network from underflowing.
_LOSS_SCALE = 16.0
# Adam's rate in grey levels, which is Carlini and Wagner's at mid grey.
_CW_RATE, _CW_BETAS = 0.6, (0.9, 0.999)
# The loss's weight doubles after this many steps without progress, and only so many times.
_CW_PATIENCE, _CW_DOUBLINGS = 10, 3


def _gradient(loss: Tensor, images: Tensor) -> Tensor:
    """The gradient of log(loss). It has the direction of the loss's own, but does not vanish with it."""
    if not loss.requires_grad:
        raise InputError("the model's candidates() gives no gradient; it must not detach, or use no_grad")
    with true_float32():
        [gradient] = torch.autograd.grad(_LOSS_SCALE * (loss + 1e-30).log().sum(), images)
    return gradient.nan_to_num_(0, 0, 0)


def _per_image(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _results(images: Tensor, steps: Tensor) -> list[Perturbed]:
    return list(map(Perturbed, as_images(images), steps.tolist()))


@torch.enable_grad()
def carlini_wagner(
    objective: Objective, targets: Sequence[Target], device: torch.device, bound: int, steps: int
) -> list[Perturbed]:
    """Minimise c × loss + Σ max(|δ| − τ, 0) with Adam, and shrink τ below each success.

    τ starts at `bound` and moves in whole grey levels. c doubles while no success comes.
    """
    clean = as_batch([target.image for target in targets], device).float()
    best, rows = clean.clone(), torch.arange(len(clean), device=clean.device)
    used, stalled = torch.zeros_like(rows), torch.zeros_like(rows)
    tau = torch.full_like(rows, bound, dtype=torch.float32)
    best_size = tau + 1
    change, mean, square = (torch.zeros_like(clean) for _ in range(3))
    for step in range(steps + 1):
        images = (clean + change).round_().clamp_(0, 255).requires_grad_()
        loss, reached = objective(images, rows)
        size = (images.detach() - clean).abs_().amax((1, 2, 3))
        better, no_success_yet = reached & (size < best_size), best_size > bound
        # Until something succeeds, the latest image within the bound is the best there is.
        keep = better | (no_success_yet & (size <= bound) & (step == steps))
        best[rows[keep]], used[rows] = images.detach()[keep], step
        best_size = torch.where(better, size, best_size)
        tau = torch.where(better, torch.minimum(size - 1, (0.9 * size).floor()), tau)
        stalled = torch.where(better, 0, stalled + 1)
        doublings = (stalled // _CW_PATIENCE).clamp(max=_CW_DOUBLINGS + 1)
        active = (tau >= 1) & (no_success_yet | (doublings <= _CW_DOUBLINGS))
        if step == steps or not active.any():
            break
        gradient = _gradient(loss, images)
        if not active.all():
            state = rows, clean, change, mean, square, gradient, tau, best_size, stalled, doublings, loss
            rows, clean, change, mean, square, gradient, tau, best_size, stalled, doublings, loss = (
                part[active] for part in state
            )
        # Back to the gradient of the loss itself, for pixels that run from 0 to 1 as in the paper.
        gradient *= _per_image(loss.detach() * 255 / _LOSS_SCALE)
        _adam_step(change, gradient, mean, square, step + 1, _per_image(tau), _per_image(2.0**doublings))
    return _results(best, used)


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
    targets: Sequence[Target],
    device: torch.device,
    bound: int | Array,
    step_sizes: Sequence[int],
    *,
    momentum: float = 0,
    stop_early: bool = False,
) -> list[Perturbed]:
    """Step against the gradient's sign, in whole grey levels, and return the best image of all steps.

    `bound` is one number, or a (batch, 1, height, width) uint8 array with one for each pixel.
    """
    clean = as_batch([target.image for target in targets], device)
    limit = torch.as_tensor(bound, dtype=torch.uint8, device=device)
    # Images stay in 8 bits between steps: moving full frames of floats costs as much as a small network.
    low, high = clean - clean.clamp(max=limit), clean + (255 - clean).clamp_(max=limit)
    current, best = clean, clean.clone()
    rows = torch.arange(len(clean), device=clean.device)
    used, least = torch.zeros_like(rows), torch.full_like(rows, torch.inf, dtype=torch.float32)
    velocity = torch.zeros(len(clean), 1, 1, 1, device=clean.device)
    for step, size in enumerate([*step_sizes, 0]):
        images = current.float().requires_grad_(size > 0)
        loss, reached = objective(images, rows)
        # Any image that reaches its aim beats any that does not.
        rank = torch.where(reached, -1 / (loss.detach() + 1e-30), loss.detach())
        better = rank < least[rows]
        for own, row in zip(better.nonzero()[:, 0].tolist(), rows[better].tolist(), strict=True):
            best[row] = current[own]
        least[rows[better]], used[rows] = rank[better], step
        if not size or (stop_early and reached.all()):
            break
        gradient = _gradient(loss, images)
        if momentum:
            gradient /= gradient.abs().mean((1, 2, 3), keepdim=True) + 1e-30
            velocity = gradient.add_(velocity, alpha=momentum).clone()
        moved = torch.sub(images.detach(), gradient.sign_(), alpha=size, out=gradient)
        current = moved.clamp_(0, 255).to(torch.uint8).clamp_(low, high)
        if stop_early and reached.any():
            rows, current, low, high, velocity = (
                part[~reached] for part in (rows, current, low, high, velocity)
            )
    return _results(best, used)
