"""Boxes in the LiDAR's frame as lines of `x y z length width height yaw Name`, with a score if predicted."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.io.files import read_text
from askance.io.pickles import read_pickle
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets.base import Dataset, Evaluation, FrameResampling, Predictions
from askance.lidar.datasets.class_names import refuse_foreign_classes
from askance.lidar.datasets.prediction_files import find_prediction_files, missing_frames_notes
from askance.limits import MAX_FRAME_TEXT_BYTES

_LABEL_LINE = "x y z length width height yaw Name"


def _read_lines(path: Path | str, form: str) -> tuple[Floats, list[str]]:
    """The numbers and the class name of each line."""
    width, names = len(form.split()), []
    numbers: list[float] = []
    for number, line in enumerate(read_text(path, MAX_FRAME_TEXT_BYTES).splitlines(), 1):
        if not (cells := line.split()):
            continue
        try:
            if len(cells) != width:
                raise ValueError(f"{len(cells)} values")
            names.append(cells.pop(7))
            numbers.extend(map(float, cells))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}; each line must be '{form}'") from error
    return np.array(numbers).reshape(-1, width - 1), names


def read_box_labels(path: Path) -> Objects:
    boxes, names = _read_lines(path, _LABEL_LINE)
    real = [name.lower() != "dontcare" for name in names]
    return Objects.checked(boxes[real], np.array(names, str)[real], source=path)


def write_box_file(path: Path, rows: Objects | Detections) -> None:
    scores = (
        [f" {score}" for score in rows.scores.tolist()] if isinstance(rows, Detections) else [""] * len(rows)
    )
    lines = (
        f"{' '.join(map(str, box))} {'_'.join(name.split()) or '_'}{score}\n"
        for box, name, score in zip(rows.boxes.round(6).tolist(), rows.labels.tolist(), scores, strict=True)
    )
    path.write_text("".join(lines), "utf-8")


def _read_text_predictions(folder: Path, frame_ids: Sequence[str]) -> tuple[dict[str, Detections], list[str]]:
    paths, notes = find_prediction_files(folder, frame_ids)
    found = {}
    for index, path in paths.items():
        numbers, names = _read_lines(path, f"{_LABEL_LINE} score")
        found[frame_ids[index]] = Detections.checked(numbers[:, :7], numbers[:, 7], names, source=path)
    return found, notes


def _read_openpcdet_results(path: Path, frame_ids: Sequence[str]) -> tuple[dict[str, Detections], list[str]]:
    frames = read_pickle(path)
    try:
        found = {
            str(frame["frame_id"]): Detections.checked(
                frame["boxes_lidar"], frame["score"], frame["name"], source=path
            )
            for frame in frames
        }
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a result.pkl of OpenPCDet: {error!r}") from error
    return found, missing_frames_notes(frame_ids, found, f"no entry in {path}")


class BoxFileDataset(Dataset):
    """A format whose predictions are a box file for each frame, or OpenPCDet's `result.pkl`."""

    def write_predictions(self, out: Path, predictions: Iterable[tuple[str, Detections]]) -> None:
        for frame_id, found in predictions:
            write_box_file(out / f"{frame_id}.txt", found)

    def _read_answered(self, path: Path) -> tuple[dict[str, Detections], list[str]]:
        """The detections of the frames that `path` covers, and notes."""
        read = _read_openpcdet_results if path.suffix == ".pkl" and path.is_file() else _read_text_predictions
        return read(path, self.frame_ids)

    def _for_every_frame(self, found: dict[str, Detections]) -> dict[str, Detections]:
        return {frame_id: found.get(frame_id, Detections.none()) for frame_id in self.frame_ids}

    def read_predictions(self, path: Path) -> Predictions:
        found, notes = self._read_answered(path)
        return Predictions(self._for_every_frame(found), notes)

    def evaluate_files(self, path: Path, *, intervals: FrameResampling | None = None) -> Evaluation:
        found, notes = self._read_answered(path)
        evaluation = self.evaluate(self._for_every_frame(found), intervals=intervals)
        refuse_foreign_classes(list(evaluation.headlines), list(found.values()), path)
        return replace(evaluation, notes=notes + evaluation.notes)
