"""Boxes in the LiDAR's frame as lines of `x y z length width height yaw Name`, with a score if predicted."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from askance.arrays import Floats, Ints
from askance.errors import MISSHAPEN, InputError, as_input_error
from askance.io.files import as_cell, read_cells
from askance.io.pickles import read_pickle
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets.base import Dataset, StoredPredictions
from askance.lidar.datasets.box_scoring import score_frames
from askance.lidar.datasets.evaluation import FrameResampling, Scorer, frames_of
from askance.lidar.datasets.predictions import find_prediction_files
from askance.limits import MAX_FRAME_TEXT_BYTES

LABEL_LINE = "x y z length width height yaw Name"


def _read_lines(path: Path | str, form: str) -> tuple[Floats, list[str]]:
    """The numbers and the class name of each line."""
    width, names = len(form.split()), []
    numbers: list[float] = []
    for number, cells in read_cells(path, MAX_FRAME_TEXT_BYTES):
        try:
            if len(cells) != width:
                raise ValueError(f"{len(cells)} values")
            if (name := cells.pop(7)).lower() != "dontcare":
                names.append(name)
                numbers.extend(map(float, cells))
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: {error}; each line must be '{form}', "
                "with decimal points and no header"
            ) from error
    return np.array(numbers).reshape(-1, width - 1), names


def read_box_labels(path: Path) -> Objects:
    return Objects.checked(*_read_lines(path, LABEL_LINE), source=path)


def write_box_file(path: Path, rows: Objects | Detections) -> None:
    scores = [f" {own}" for own in rows.scores.tolist()] if isinstance(rows, Detections) else [""] * len(rows)
    lines = (
        f"{' '.join(map(str, box))} {as_cell(name)}{score}\n"
        for box, name, score in zip(rows.boxes.round(6).tolist(), rows.labels.tolist(), scores, strict=True)
    )
    path.write_text("".join(lines), "utf-8")


def _read_box_predictions(path: str) -> Detections:
    numbers, names = _read_lines(path, f"{LABEL_LINE} score")
    return Detections.checked(numbers[:, :7], numbers[:, 7], names, source=path)


def _read_openpcdet_results(path: Path) -> dict[str, Detections]:
    frames = read_pickle(path)
    with as_input_error(f"{path} is not a result.pkl of OpenPCDet", *MISSHAPEN):
        return {
            str(frame["frame_id"]): Detections.checked(
                frame["boxes_lidar"], frame["score"], frame["name"], source=path
            )
            for frame in frames
        }


class BoxFileDataset(Dataset):
    """A format whose predictions are a box file for each frame, or OpenPCDet's `result.pkl`."""

    def write_predictions(self, out: Path, predictions: Iterable[tuple[str, Detections]]) -> None:
        for frame_id, found in predictions:
            write_box_file(out / f"{frame_id}.txt", found)

    def _read_detections(self, path: Path) -> dict[str, Detections]:
        if path.suffix == ".pkl" and path.is_file():
            return _read_openpcdet_results(path)
        files = find_prediction_files(path, self.frame_ids)
        return {frame_id: _read_box_predictions(file) for frame_id, file in files.items()}

    def _read_prediction_files(self, path: Path) -> StoredPredictions:
        found = self._read_detections(path)
        frame_ids = [frame_id for frame_id in self.frame_ids if frame_id in found]
        names = {name for frame_id in frame_ids for name in found[frame_id].labels.tolist()}
        return StoredPredictions(frame_ids, names, found)

    def _labels_to_score(self) -> tuple[Objects, Ints]:
        """The labels of all frames, and the row at which each frame's begin."""
        self._require_labels()
        labels = list(map(self.objects, self.frame_ids))
        joined = Objects.joined(labels)
        return Objects(joined.boxes, self._scored_names(joined.labels)), np.cumsum([0, *map(len, labels)])

    def scorer(self, intervals: FrameResampling | None = None) -> Scorer:
        labels, starts = self._labels_to_score()
        return partial(score_frames, labels, frames_of(starts), intervals)
