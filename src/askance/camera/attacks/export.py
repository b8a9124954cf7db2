"""Writing attacked copies of frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from pydantic import BaseModel

from askance.camera.attacks.harness import Batch, Harness, Outcome
from askance.camera.attacks.kinds import Attack
from askance.camera.attacks.summary import AttackSummary, Matches, summarise
from askance.camera.detectors import DEFAULT_MODEL, as_detector
from askance.camera.images import encoded
from askance.camera.monitor.settings import ModelRecord
from askance.camera.recipes import RecipeSet
from askance.camera.sources import Frame, as_source
from askance.camera.sources.sequences import batches, placed
from askance.errors import InputError
from askance.execution.pool import Pool
from askance.execution.progress import progress_bar
from askance.execution.provenance import Environment
from askance.io.files import path_within
from askance.io.output import whole_folder
from askance.metrics.intervals import Resampling

MANIFEST = "manifest.json"


class WrittenFrame(BaseModel, frozen=True):
    frame: str | int
    file: str
    time_s: float | None
    #: None if the frame had nothing to attack, and was written as it is.
    outcome: Outcome | None
    #: Boxes of the target class.
    found_before: int
    found_after: int


class Manifest(BaseModel, frozen=True):
    format: str = "askance-camera-attack"
    format_version: int = 1
    source: str
    model: ModelRecord
    seed: int
    bound: int
    summary: AttackSummary
    frames: list[WrittenFrame]
    environment: Environment


@dataclass(frozen=True)
class _Result:
    entry: WrittenFrame
    unit: int
    png: bytes
    before: Matches | None
    after: Matches | None


@dataclass(frozen=True)
class _Work:
    harness: Harness
    attack: Attack

    def __call__(self, batch: Batch) -> list[_Result]:
        detector, name = self.harness.panel.detector, self.attack.goal.target
        before = self.harness.propose([frame.image for frame, _ in batch])
        clean = [found.confident(detector.min_score) for found in before]
        attacked = self.harness.run(self.attack, batch, clean)
        images = [own.attempt.image for own in attacked.values()]
        after = dict(zip(attacked, self.harness.propose(images), strict=True))
        results = []
        for index, (frame, place) in enumerate(batch):
            own, proposals = attacked.get(index), after.get(index, before[index])
            found = proposals.confident(detector.min_score)
            entry = WrittenFrame(
                frame=frame.id,
                file=_file_name(frame),
                time_s=frame.time_s,
                outcome=own.outcome(self.attack, found) if own else None,
                found_before=len(clean[index].of_class(name)),
                found_after=len(found.of_class(name)),
            )
            png = encoded(own.attempt.image if own else frame.image, ".png")
            matches = (Matches.of(boxes, frame.labels, name) for boxes in (before[index], proposals))
            results.append(_Result(entry, place.unit, png, *matches))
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
    goal: str = "hide:car",
    steps: int | None = None,
    protocol: str = "default",
    recipe: str | None = None,
    classes: Sequence[str] | None = None,
    seed: int = 0,
    limit: int | None = None,
    cache: bool = True,
    resume: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Manifest:
    """Write every frame of `source` to `out` as a PNG, attacked if it has anything to attack.

    `recipe` and `classes` describe the monitor that `adaptive` knows.
    """
    chosen, frames = Attack.parse(kind, goal, protocol, steps), as_source(source, limit)
    frames.require_end()
    panel = RecipeSet.of(as_detector(detector), [recipe or protocol], classes, seed)
    chosen.check(panel.detector)
    work = _Work(Harness.of(panel, cache=cache, resume=resume), chosen)
    items = batches(placed(frames), panel.detector.batch_size)
    kept = []
    with (
        whole_folder(Path(out), "camera attack", [*frames.paths, *panel.detector.files]) as folder,
        progress_bar(f"Attacking with {kind}", frames.count, progress) as advance,
    ):
        for results in Pool(workers, ray).map(work, items, gpu=panel.detector.on_gpu):
            kept += [(_write(result, folder), result.unit, result.before, result.after) for result in results]
            advance(len(results))
        if not kept:
            raise InputError(f"{frames.name} has no frames")
        entries, units, before, after = zip(*kept, strict=True)
        outcomes, resampling = [entry.outcome for entry in entries], Resampling(units[-1] + 1, seed)
        manifest = Manifest(
            source=frames.name,
            model=ModelRecord.of(panel.detector),
            seed=seed,
            bound=chosen.bound,
            summary=summarise(kind, str(chosen.goal), outcomes, before, after, np.array(units), resampling),
            frames=list(entries),
            environment=Environment.current(),
        )
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1), "utf-8")
    return manifest


def _write(result: _Result, folder: Path) -> WrittenFrame:
    path = path_within(folder, result.entry.file, f"the frame {result.entry.frame!r}")
    # Both a.jpg and a.png would become a.png.
    while path.exists():
        path = path.with_name(f"{path.name}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(result.png)
    return result.entry.model_copy(update={"file": path.relative_to(folder).as_posix()})
