"""The training loop, as each process of a run executes it."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import nn

from askance.errors import InputError
from askance.execution.progress import progress_bar
from askance.execution.seeds import rng_for
from askance.lidar.networks import save_network
from askance.lidar.networks.network import Network
from askance.lidar.training.batches import Batches
from askance.lidar.training.distributed import global_mean, global_sum, use_global_batch
from askance.lidar.training.losses import loss_for
from askance.lidar.training.optimisers import optimiser_for
from askance.lidar.training.recipe import Schedule
from askance.lidar.training.resuming import SavedState
from askance.lidar.training.samples import Samples
from askance.models.devices import Runtime

_SECOND_BETA, _MAX_GRADIENT_NORM = 0.99, 10.0
# Reading a loss makes the host wait for a GPU, so on a GPU losses are read together.
_STEPS_BETWEEN_READS = 20
_MIXED_PRECISION = {torch.float32: "no", torch.bfloat16: "bf16", torch.float16: "fp16"}


@dataclass(frozen=True, eq=False)
class Job:
    network: Network
    samples: Samples
    schedule: Schedule
    runtime: Runtime
    out: Path
    state: SavedState
    save_every_s: float
    loaders: int
    progress: bool
    on_losses: Callable[[list[float], int], None] | None
    #: The run's options, which the weights file keeps.
    record: dict[str, object]

    @property
    def epoch_steps(self) -> int:
        return math.ceil(len(self.samples.dataset) / self.schedule.batch_size)


@contextmanager
def _accelerator(runtime: Runtime) -> Iterator[Accelerator]:
    """An Accelerator for one run. Accelerate would otherwise keep its settings until the process ends."""
    AcceleratorState._reset_state(reset_partial_state=True)
    pinned = "LOCAL_RANK" not in os.environ and "ACCELERATE_TORCH_DEVICE" not in os.environ
    if pinned:
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(runtime.device)
    try:
        accelerator = Accelerator(
            cpu=runtime.device.type == "cpu", mixed_precision=_MIXED_PRECISION[runtime.dtype]
        )
        on_gpu = accelerator.device.type == "cuda"
        with (
            torch.random.fork_rng([accelerator.device] * on_gpu),
            torch.cuda.device(accelerator.device if on_gpu else -1),
        ):
            yield accelerator
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
        if pinned:
            del os.environ["ACCELERATE_TORCH_DEVICE"]


def _batches(job: Job, accelerator: Accelerator) -> Batches:
    each, rank = job.schedule.share(accelerator.num_processes), accelerator.process_index
    return Batches(job.samples, job.schedule.batch_size, range(each * rank, each * (rank + 1)))


def _checksum_of_done_steps(
    job: Job, batches: Batches, steps: int, device: torch.device, is_main: bool
) -> int:
    """Read the samples of the first `steps` steps again, to tell whether the scans have changed."""
    checksum = 0
    with progress_bar("Checking the scans", steps, job.progress and is_main and steps > 0) as advance:
        for batch in batches.loaded(range(steps), job.loaders if steps else 0, device):
            checksum += batch.checksum
            advance(1)
    return checksum


def _seed_step(seed: int, step: int, device: torch.device) -> None:
    on_gpu = device.type == "cuda"
    generator = (
        torch.cuda.default_generators[torch.cuda.current_device()] if on_gpu else torch.default_generator
    )
    generator.manual_seed(int(rng_for(seed, "step", step).integers(2**63)))


def _read_losses(pending: list[torch.Tensor], done: int) -> list[float]:
    losses: list[float] = global_mean(torch.stack(pending)).tolist()
    if not all(map(math.isfinite, losses)):
        raise InputError(
            f"training diverged by step {done + len(losses)}; try a lower --learning-rate, "
            "or --precision float32"
        )
    return losses


def _prepared_network(job: Job, device: torch.device) -> Network:
    network = job.network.to(device).train()
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            # With OpenPCDet's momentum of 0.01, a short run's statistics would lag far behind its weights.
            # A short fine-tune hardly moves its weights, so a few batches would only add noise.
            quick = min(20 / job.schedule.steps, 0.1) * job.state.rate_share
            layer.momentum = max(layer.momentum or 0, quick)
    return network


def run_job(job: Job) -> list[float]:
    """Train from the last saved step, write the weights, and return the loss of every step."""
    with _accelerator(job.runtime) as accelerator:
        device, is_main, steps = accelerator.device, accelerator.is_main_process, job.schedule.steps
        network, batches = _prepared_network(job, device), _batches(job, accelerator)
        loss_module = use_global_batch(loss_for(network), device)
        weights, adam = list(loss_module.parameters()), optimiser_for(network)
        losses, pending = job.state.restore(network, adam, accelerator.scaler), []
        checksum = _checksum_of_done_steps(job, batches, min(len(losses), job.epoch_steps), device, is_main)
        job.state.check_scans(global_sum(checksum, device))
        loss_module, optimizer = accelerator.prepare(loss_module, adam)
        saved_at, remaining = time.monotonic(), range(len(losses), steps)
        with progress_bar("Training", len(remaining), job.progress and is_main) as advance:
            for step, batch in zip(remaining, batches.loaded(remaining, job.loaders, device), strict=True):
                rate, beta = job.schedule.at(step)
                adam.param_groups[0].update(lr=rate, betas=(beta, _SECOND_BETA))
                _seed_step(job.samples.seed, step, device)
                loss = loss_module(batch)
                accelerator.backward(loss)
                accelerator.clip_grad_norm_(weights, _MAX_GRADIENT_NORM)
                optimizer.step()
                optimizer.zero_grad()
                pending.append(loss.detach())
                checksum += batch.checksum if step < job.epoch_steps else 0
                advance(1)
                report_due = (step + 1) % _STEPS_BETWEEN_READS == 0 or step + 1 == steps
                if report_due or device.type == "cpu":
                    losses += _read_losses(pending, len(losses))
                    pending, scans = [], global_sum(checksum, device)
                    if is_main and time.monotonic() - saved_at >= job.save_every_s:
                        job.state.save(network, adam, accelerator.scaler, losses, scans)
                        saved_at = time.monotonic()
                if report_due and is_main and job.on_losses is not None:
                    job.on_losses(list(losses), steps)
        if is_main:
            save_network(network, job.out, training=job.record)
    return losses
