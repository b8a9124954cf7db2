"""Running a detector over a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from askance.execution.options import RunArguments, started
from askance.execution.pool import Pool
from askance.execution.progress import progress_bar
from askance.io.output import output_folder
from askance.lidar.boxes import Detections
from askance.lidar.datasets import Dataset
from askance.lidar.detectors.loading import AnyDetector, as_detector, weight_files
from askance.lidar.detectors.queries import DetectorRunner
from askance.lidar.repair import RepairedDetector


@dataclass(frozen=True)
class _Detecting:
    dataset: Dataset
    runner: DetectorRunner

    def __call__(self, frame_ids: Sequence[str]) -> list[tuple[str, Detections]]:
        scenes = [self.dataset.scene(frame_id) for frame_id in frame_ids]
        with self.runner.session(scenes) as session:
            return list(zip(frame_ids, session.ask(scenes), strict=True))


def detections(
    dataset: Dataset, runner: DetectorRunner, pool: Pool, progress: bool
) -> Iterator[tuple[str, Detections]]:
    with progress_bar(f"Detecting with {runner.detector.card.name}", len(dataset), progress) as advance:
        for batch in pool.map(
            _Detecting(dataset, runner), runner.batches(dataset.frame_ids), gpu=runner.on_gpu
        ):
            yield from batch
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
    model = RepairedDetector(plain) if repair else plain
    with started(run) as options:
        runner = DetectorRunner.cached(model, dataset.usual_classes, options)
        stream = detections(dataset, runner, options.pool, options.progress)
        if out is None:
            return dict(stream)
        with output_folder(Path(out), "lidar detect", [dataset.root, *weight_files(plain)]) as folder:
            found = dict(stream)
            dataset.write_predictions(folder, found.items())
        return found
