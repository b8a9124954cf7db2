"""`train`: checks the request, prepares the network and the samples, and runs the training loop."""

import copy
import os
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from askance.errors import InputError
from askance.execution.hashing import fingerprint
from askance.io.documents import validated
from askance.io.output import output_file
from askance.lidar.boxes import Objects
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_check import check_labels
from askance.lidar.datasets.options import ORIGIN, parse_numbers
from askance.lidar.detectors.network import NetworkDetector, load_network_detector
from askance.lidar.hardening.sizes import training_labels
from askance.lidar.networks import load_network
from askance.lidar.networks.checkpoints.files import check_suffix
from askance.lidar.networks.network import Network
from askance.lidar.networks.settings import NetworkSettings
from askance.lidar.training.database import ObjectDatabase
from askance.lidar.training.held_out import frames_to_score
from askance.lidar.training.launching import run_in_processes
from askance.lidar.training.loop import Job, run_job
from askance.lidar.training.preparing import fresh_network, learnt_labels, samples_for
from askance.lidar.training.recipe import Recipe
from askance.lidar.training.resuming import SavedState
from askance.lidar.training.samples import Samples
from askance.lidar.training.scoring import Validation, validate
from askance.models.devices import Runtime, has_bfloat16, resolve_device
from askance.models.specs import ModelSpec
from askance.text import as_list, print_note

_MAX_LOADERS = 8
# A run is scored on as many frames as it trained on, within these bounds.
_SCORED_FRAMES = (20, 200)


@dataclass(frozen=True)
class Training:
    """A finished run."""

    path: Path
    settings: NetworkSettings
    #: One for each step.
    losses: list[float]
    #: The steps that an earlier, interrupted run had done.
    resumed_at: int
    runtime: str
    seconds: float
    attacks: tuple[str, ...] = ()
    #: The scores on held-out frames. None if they were turned off, and outside the main process.
    validation: Validation | None = None

    @property
    def is_main_process(self) -> bool:
        """False in all but one of the processes that `accelerate launch` or `torchrun` started."""
        return _is_main_process()


def _is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _runtime(device: str | None, precision: str | None, settings: NetworkSettings) -> Runtime:
    place = resolve_device(device)
    # The compact detector is too small to gain from the extra conversions.
    reduced = place.type == "cuda" and has_bfloat16(place) and settings.architecture != "compact"
    return Runtime.resolve(device, precision or ("bfloat16" if reduced else "float32"))


def _saved_state(out: Path, samples: Samples, labels: Objects, *options: object) -> SavedState:
    """The state beside `out`, which only a run with the same labels, objects and `options` may resume."""
    dataset, attacks, job = samples.dataset, samples.attacks, [labels.boxes, labels.labels]
    if (database := samples.database) is not None:
        job += [database.objects.boxes, database.objects.labels, database.point_counts]
    extra = [] if attacks is None else [attacks.names, attacks.clean_share, attacks.notes]
    # Version 1 left out what askance.json states: the origin, and the range unless it was an option too.
    read = [dataset.options]
    if dataset.options.origin in (None, parse_numbers(dataset.settings.origin, ORIGIN, "origin")):
        read.append(replace(dataset.options, origin=None))
    if dataset.options.intensity_max == dataset.settings.intensity_max:
        read.append(replace(read[-1], intensity_max=None))
    now, *earlier = (fingerprint(dataset.frame_ids, each, *job, *options, *extra) for each in read)
    path = out.with_name(f"{out.name}.unfinished")
    return SavedState(path, now, () if attacks is None else attacks.names, tuple(earlier))


def _validation(
    job: Job, labels: Objects, start: Network | None, out: Path, held_out: Dataset | None, frames: int
) -> Validation:
    samples, device = job.samples, str(job.runtime.device)
    if samples.attacks is not None:
        samples = replace(samples, attacks=replace(samples.attacks, clean_share=0))
    learnt = Objects.joined([labels, *([samples.database.objects] if samples.database else [])])
    hardens = samples.attacks is not None or samples.scaling is not None
    try:
        before = [] if start is None else [NetworkDetector(start, "the checkpoint", Runtime.resolve(device))]
        return validate(
            frames_to_score(samples.dataset, held_out, learnt, frames),
            [*before, load_network_detector(out, device=device)],
            (lambda scene, rng: samples.hardened(scene, rng, rng)) if hardens else None,
            job.progress,
        )
    except (InputError, OSError) as error:
        # The weights are written by now, and a broken validation frame says nothing against them.
        return Validation(0, False, [], [], [f"The network could not be scored: {error}"])


def _default_loaders(runtime: Runtime, workers: int) -> int:
    spare = (os.cpu_count() or 1) // workers - 1
    return 0 if runtime.device.type == "cpu" else max(min(spare, _MAX_LOADERS), 0)


def train(
    dataset: Dataset,
    out: Path | str,
    *,
    arch: str | Path | NetworkSettings | None = None,
    init: Path | str | None = None,
    classes: Iterable[str] | None = None,
    objects: Path | str | ObjectDatabase | None = None,
    held_out: Dataset | None = None,
    held_out_frames: int | None = None,
    device: str | None = None,
    precision: str | None = None,
    workers: int | None = None,
    loaders: int | None = None,
    save_every_s: float = 60,
    check: bool = True,
    progress: bool = False,
    on_losses: Callable[[list[float], int], None] | None = None,
    **recipe: Any,
) -> Training:
    """Train a detector and write it to `out`. Called again after an interruption, it carries on.

    The weights are written even if they are worse than those of `init`: see `Training.validation.verdict`.

    Args:
        arch: An architecture's name, an OpenPCDet YAML file, or settings, to train from scratch.
        init: A checkpoint to fine-tune instead, as `WEIGHTS[@CONFIG]`.
        classes: The classes to scale and, where `arch` is a name, to learn.
        objects: An OpenPCDet object database to paste from.
        held_out: Labelled frames to score the result on. By default, the dataset's validation split.
        held_out_frames: The most frames to score, or 0 for none. By default 20 to 200, by the run's length.
        precision: By default bfloat16 for OpenPCDet's architectures on a GPU, otherwise float32.
        workers: Processes that share each batch, one for each GPU. On a CPU they divide the threads.
        loaders: Processes that prepare the frames of each worker. By default none on a CPU.
        check: First refuse labels that do not fit their scans.
        on_losses: Called every 20 steps with the losses so far, and the number of steps in the run.
        recipe: The fields of `Recipe`, such as `scar=0.4`, `attacks=["weather"]`, `epochs` and `seed`.
    """
    started, out, plan = time.monotonic(), Path(out), validated(Recipe, recipe, "training options")
    if (arch is None) == (init is None):
        raise InputError("give either an architecture (--arch) or a checkpoint to start from (--init)")
    source = None if init is None else ModelSpec.parse(init)
    if source is not None and source.kind != "file":
        raise InputError(f"only a weights file can be fine-tuned, not {init}")
    if held_out is not None and not held_out.labelled:
        raise InputError(f"{held_out.root} has no labels, so it cannot be held out to score the result")
    if held_out_frames is not None and held_out_frames < 0:
        raise InputError(f"the number of held-out frames must be 0 or more, not {held_out_frames}")
    check_suffix(out)
    if check:
        check_labels(dataset)
    asked = None if classes is None else as_list(classes)

    inputs = [] if source is None else [source.target]
    with output_file(out, "lidar train", inputs) if _is_main_process() else nullcontext(out) as partial:
        table = training_labels(dataset, progress)
        labels = table.objects
        if source is None:
            network = fresh_network(arch or "", dataset, labels, asked, plan.seed)
        else:
            network = load_network(Path(source.target), source.config)
        if dataset.sweep_count and network.settings.sweeps and dataset.options.sweeps is None:
            dataset = dataset.with_sweeps(network.settings.sweeps)
        # The saved network states what it was trained on.
        network.settings = network.settings.changed(sweeps=dataset.sweep_count)
        runtime = _runtime(device, precision, network.settings)
        database = ObjectDatabase.open(objects) if isinstance(objects, Path | str) else objects
        samples = samples_for(dataset, labels, network.settings, database, plan, asked)
        if _is_main_process():
            notes = table.left_out_notes(learnt_labels(labels, network.settings, dataset.root))
            for note in (*notes, *(samples.attacks.notes if samples.attacks else ())):
                print_note(note)
        schedule = plan.schedule(network.settings.architecture, len(dataset), fine_tuning=source is not None)
        schedule.share(1 if workers is None else workers)
        start = copy.deepcopy(network) if source else None
        weights = [] if start is None else [value.numpy() for value in start.state_dict().values()]
        state = _saved_state(
            out, samples, labels, *weights, network.settings, plan, schedule, asked, runtime.dtype
        )
        state = state.at_rate_share(plan.rate_share(schedule.steps, fine_tuning=source is not None))
        schedule = schedule._replace(peak_learning_rate=schedule.peak_learning_rate * state.rate_share)
        resumed_at = state.steps_done()
        loaders = _default_loaders(runtime, workers or 1) if loaders is None else loaders
        record = plan.model_dump(mode="json") | {
            "attacks": state.attacks,
            "steps": schedule.steps,
            "learning_rate": schedule.peak_learning_rate,
        }
        job = Job(
            network,
            samples,
            schedule,
            runtime,
            partial,
            state,
            save_every_s,
            loaders,
            progress,
            on_losses,
            record,
        )
        losses = run_in_processes(job, workers) if workers and workers > 1 else run_job(job)
    validation = None
    if _is_main_process():
        # Only once the weights are in place, so that a kill at any moment loses nothing.
        state.path.unlink(missing_ok=True)
        if held_out_frames != 0:
            frames = held_out_frames or int(np.clip(schedule.steps * schedule.batch_size, *_SCORED_FRAMES))
            validation = _validation(job, labels, start, out, held_out, frames)
            if validation.losses:
                print_note(f"{out} is worse than {init}: {'; '.join(validation.losses)}.")
    seconds = time.monotonic() - started
    return Training(
        out, network.settings, losses, resumed_at, str(runtime), seconds, state.attacks, validation
    )
