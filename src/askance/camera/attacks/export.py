"""`camera attack`: writes an attacked copy of each frame, and a manifest."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Unpack

import numpy as np
from pydantic import BaseModel

from askance.camera.attacks.base import Attack
from askance.camera.attacks.parsing import parse_attack
from askance.camera.attacks.running import AttackOutcome, Batch, run_attack
from askance.camera.attacks.summary import AttackSummary, Matches, summarise
from askance.camera.detections import Detections
from askance.camera.detectors import DEFAULT_MODEL, Detector, as_detector
from askance.camera.images import encoded
from askance.camera.label_check import LabelCheck
from askance.camera.monitor.checks import CheckSet
from askance.camera.sources import Frame, as_source
from askance.camera.sources.frames import batches
from askance.errors import InputError
from askance.execution.cache import AnswerCache
from askance.execution.options import RunArguments, run_context
from askance.execution.progress import progress_bar
from askance.execution.provenance import Provenance
from askance.io.files import path_within
from askance.io.output import output_folder
from askance.metrics.intervals import Resampling
from askance.models.contract import naming_frames
from askance.monitoring.evidence import placed
from askance.text import print_note

MANIFEST = "manifest.json"


class WrittenFrame(BaseModel, frozen=True):
    frame: str | int
    file: str
    time_s: float | None
    #: None if the frame had nothing to attack, and was written as it is.
    outcome: AttackOutcome | None
    #: Boxes of the target class.
    found_before: int
    found_after: int


class Manifest(Provenance, frozen=True):
    format: str = "askance-camera-attack"
    format_version: int = 2
    source: str
    bound: int
    summary: AttackSummary
    frames: list[WrittenFrame]


class _FrameResult(NamedTuple):
    entry: WrittenFrame
    #: The frame's unit of resampling, for the intervals.
    unit: int
    before: Matches | None
    after: Matches | None


def _attack_batch(
    attack: Attack, detector: Detector, seed: int, cache: AnswerCache, batch: Batch
) -> list[tuple[bytes, Detections, _FrameResult]]:
    """Each frame's PNG file, clean boxes and result. This is the part that workers do."""
    with naming_frames(frame.name for frame, _ in batch):
        before = detector.propose([frame.image for frame, _ in batch])
        clean = [proposals.confident(detector.min_score) for proposals in before]
        made = run_attack(attack, batch, clean, detector, seed, cache)
        after = dict(zip(made, detector.propose([own.image for _, own in made.values()]), strict=True))
    name = attack.goal.target
    results = []
    for index, (frame, place) in enumerate(batch):
        image, outcome, proposals = frame.image, None, after.get(index, before[index])
        found = proposals.confident(detector.min_score)
        if index in made:
            aim, perturbed = made[index]
            image, outcome = perturbed.image, AttackOutcome.judge(aim, frame.image, perturbed, found)
        entry = WrittenFrame(
            frame=frame.id,
            file=_file_name(frame),
            time_s=frame.time_s,
            outcome=outcome,
            found_before=len(clean[index].of_class(name)),
            found_after=len(found.of_class(name)),
        )
        matches = (Matches.of(boxes, frame, name) for boxes in (before[index], proposals))
        results.append((encoded(image, ".png"), clean[index], _FrameResult(entry, place.unit, *matches)))
    return results


def _file_name(frame: Frame) -> str:
    if isinstance(frame.id, str):
        return str(PurePosixPath(frame.id).with_suffix(".png"))
    return f"{frame.name.replace('.', '_')}.png"


def attack(
    source: Any,
    detector: Any = DEFAULT_MODEL,
    kind: str = "cw",
    *,
    out: str | Path,
    goal: str | None = None,
    steps: int | None = None,
    protocol: str = "default",
    recipe: str | None = None,
    classes: Sequence[str] | None = None,
    check: bool = True,
    seed: int = 0,
    limit: int | None = None,
    **run: Unpack[RunArguments],
) -> Manifest:
    """Write every frame of `source` to `out` as a PNG, attacked if it has anything to attack.

    `recipe` and `classes` describe the monitor that `adaptive` knows. With `check`, labels that do not fit
    the images are refused.
    """
    chosen, frames = parse_attack(kind, goal, protocol, steps), as_source(source, limit)
    frames.require_end()
    model = as_detector(detector)
    chosen.prepare(CheckSet.of(model, [recipe or protocol], classes, seed))
    with (
        run_context(run) as options,
        output_folder(Path(out), "camera attack", [*frames.paths, *model.files]) as folder,
        progress_bar(f"Attacking with {kind}", frames.count, options.progress) as advance,
    ):
        work = partial(_attack_batch, chosen, model, seed, model.open_cache(options))
        results, label_check = [], LabelCheck(model.classes, refusing=check)
        items = batches(label_check.following(placed(frames)), model.batch_size)
        for batch in options.pool.map(work, items, gpu=model.on_gpu):
            for png, clean, result in batch:
                label_check.add(clean)
                results.append(result._replace(entry=_write(png, result.entry, folder)))
            advance(len(batch))
        for note in label_check.finish():
            print_note(note)
        if not results:
            raise InputError(f"{frames.name} has no frames")
        entries, units, before, after = zip(*results, strict=True)
        outcomes, resampling = [entry.outcome for entry in entries], Resampling(units[-1] + 1, seed)
        manifest = Manifest(
            source=frames.name,
            models=[model.record()],
            seed=seed,
            bound=chosen.bound,
            summary=summarise(chosen, outcomes, before, after, np.array(units), resampling),
            frames=list(entries),
        )
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")
    return manifest


def _write(png: bytes, entry: WrittenFrame, folder: Path) -> WrittenFrame:
    """Write the file, and return `entry` with the name that the file got."""
    path = path_within(folder, entry.file, f"the frame {entry.frame!r}")
    # Both a.jpg and a.png would become a.png.
    while path.exists():
        path = path.with_name(f"{path.name}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(png)
    return entry.model_copy(update={"file": path.relative_to(folder).as_posix()})
