"""Running a detector over a dataset."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Unpack

from askance.execution.options import RunArguments, RunOptions, run_context
from askance.execution.progress import progress_bar
from askance.io.output import output_folder
from askance.lidar.boxes import Detections
from askance.lidar.datasets import Dataset
from askance.lidar.detectors.inputs import with_needed_sweeps
from askance.lidar.detectors.loading import AnyDetector, as_detector, weight_files
from askance.lidar.detectors.runner import DetectorRunner
from askance.lidar.repair import RepairedDetector


def _detect_batch(dataset: Dataset, runner: DetectorRunner, ids: Sequence[str]) -> dict[str, Detections]:
    scenes = [dataset.scene(frame_id) for frame_id in ids]
    with runner.session(scenes) as session:
        return dict(zip(ids, session.detect(scenes), strict=True))


def detections(dataset: Dataset, runner: DetectorRunner, run: RunOptions) -> Iterator[tuple[str, Detections]]:
    """Each frame's id and detections."""
    work = partial(_detect_batch, dataset, runner)
    with progress_bar(f"Detecting with {runner.detector.card.name}", len(dataset), run.progress) as advance:
        for batch in run.pool.map(work, runner.batches(dataset.frame_ids), gpu=runner.on_gpu):
            yield from batch.items()
            advance(len(batch))


def detect(
    dataset: Dataset,
    detector: AnyDetector,
    out: Path | str | None = None,
    *,
    repair: bool = False,
    **run: Unpack[RunArguments],
) -> dict[str, Detections]:
    """Each frame's detections. With `out`, they are also written there in the dataset's own format."""
    plain = as_detector(detector)
    dataset = with_needed_sweeps(dataset, plain.card)
    model = RepairedDetector(plain) if repair else plain
    inputs = [dataset.root, *weight_files(plain)]
    # The folder is locked first, so that a refused second run leaves the first one's stored answers alone.
    with (
        run_context(run) as options,
        nullcontext() if out is None else output_folder(Path(out), "lidar detect", inputs) as folder,
    ):
        runner = DetectorRunner.cached(model, dataset.usual_classes, options)
        found = dict(detections(dataset, runner, options))
        if folder is not None:
            dataset.write_predictions(folder, found.items())
    return found
