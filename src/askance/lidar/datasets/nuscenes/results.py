"""The benchmark's results file, and detections as its rows."""

import gc
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from askance.arrays import Floats, Ints
from askance.errors import InputError, as_input_error
from askance.geometry.rigid import moved_boxes
from askance.io.files import read_text, visible_names
from askance.io.json_tables import require_complete, vectors
from askance.lidar.boxes import Detections
from askance.lidar.classes import find_class
from askance.lidar.datasets.base import StoredPredictions
from askance.lidar.datasets.evaluation import frames_of
from askance.lidar.datasets.nuscenes.frames import translation_and_size, world_boxes
from askance.lidar.datasets.predictions import class_indices
from askance.limits import MAX_BOXES_PER_FRAME, check_limit
from askance.metrics.nuscenes import CLASSES, NO_ATTRIBUTE, WorldBoxes

FILE_NAME = "results_nusc.json"
#: The benchmark takes no more boxes a sample.
MAX_BOXES = 500

ATTRIBUTES = (
    *(f"vehicle.{state}" for state in ("moving", "parked", "stopped")),
    *(f"pedestrian.{state}" for state in ("moving", "standing", "sitting_lying_down")),
    *(f"cycle.{state}" for state in ("with_rider", "without_rider")),
)
# LiDAR detectors give no attribute, so it is inferred from the speed. Each pair is (standing, moving).
_MOVING_M_S = 0.2
_DEFAULT_ATTRIBUTES = {
    **dict.fromkeys(
        ["car", "truck", "trailer", "construction_vehicle"], ("vehicle.parked", "vehicle.moving")
    ),
    "bus": ("vehicle.stopped", "vehicle.moving"),
    "pedestrian": ("pedestrian.standing", "pedestrian.moving"),
    **dict.fromkeys(["motorcycle", "bicycle"], ("cycle.without_rider", "cycle.with_rider")),
}
_NUMBERS = pa.list_(pa.float64())
_RECORD = pa.struct(
    {
        **dict.fromkeys(["translation", "size", "rotation", "velocity"], _NUMBERS),
        **dict.fromkeys(["detection_name", "attribute_name"], pa.string()),
        "detection_score": pa.float64(),
    }
)


def attribute_codes(names: Iterable[str]) -> Ints:
    return np.array([ATTRIBUTES.index(name) if name in ATTRIBUTES else NO_ATTRIBUTE for name in names], int)


def _class_code(name: str, source: object) -> int:
    if (known := find_class(name, CLASSES)) is None:
        raise InputError(f"{source} names the class {name!r}; nuScenes scores {', '.join(CLASSES)}")
    return CLASSES.index(known)


_DEFAULT_CODES = np.array(
    [attribute_codes(_DEFAULT_ATTRIBUTES.get(name, ("", ""))) for name in (*CLASSES, "")]
)


def as_world_boxes(found: Detections, starts: Ints, world_from_lidar: Sequence[Floats]) -> WorldBoxes:
    """Frames of detections as the benchmark takes them: its classes only, and the best 500 of each frame."""
    boxes, velocities = np.empty((len(found), 7)), np.zeros((len(found), 2))
    for rows, pose in zip(map(slice, starts, starts[1:]), world_from_lidar, strict=True):
        boxes[rows] = moved_boxes(pose, found.boxes[rows])
        if found.velocities is not None:
            velocities[rows] = found.velocities[rows] @ pose[:2, :2].T
    classes = class_indices(CLASSES, found.labels)
    attributes = _DEFAULT_CODES[classes, (np.hypot(*velocities.T) > _MOVING_M_S).astype(int)]
    every = WorldBoxes(frames_of(starts), classes, boxes, velocities, attributes, found.scores)
    return best_boxes(every[classes < len(CLASSES)])


def best_boxes(rows: WorldBoxes) -> WorldBoxes:
    """The MAX_BOXES highest-scoring rows of each frame."""
    if np.bincount(rows.frames).max(initial=0) <= MAX_BOXES:
        return rows
    order = np.lexsort((-rows.scores, rows.frames))
    frames = rows.frames[order]
    return rows[np.sort(order[np.arange(len(order)) - np.searchsorted(frames, frames) < MAX_BOXES])]


def as_detections(rows: WorldBoxes, world_from_lidar: Floats) -> Detections:
    lidar_from_world = np.linalg.inv(world_from_lidar)
    velocities = rows.velocities @ lidar_from_world[:2, :2].T
    return Detections(
        moved_boxes(lidar_from_world, rows.boxes), rows.scores, np.array(CLASSES)[rows.classes], velocities
    )


def write_results(folder: Path, samples: Iterable[tuple[str, WorldBoxes]]) -> None:
    meta = {f"use_{source}": source == "lidar" for source in ("camera", "lidar", "radar", "map", "external")}
    with (folder / FILE_NAME).open("w", encoding="utf-8") as file:
        file.write(f'{{"meta": {json.dumps(meta)}, "results": {{')
        for index, (token, rows) in enumerate(samples):
            columns = (rows.boxes, rows.velocities, rows.classes, rows.scores, rows.attributes)
            records = [
                {
                    "sample_token": token,
                    **translation_and_size(box),
                    "rotation": [math.cos(box[6] / 2), 0.0, 0.0, math.sin(box[6] / 2)],
                    "velocity": velocity,
                    "detection_name": CLASSES[code],
                    "detection_score": score,
                    "attribute_name": "" if attribute == NO_ATTRIBUTE else ATTRIBUTES[attribute],
                }
                for box, velocity, code, score, attribute in zip(
                    *(part.tolist() for part in columns), strict=True
                )
            ]
            file.write(f"{',' if index else ''}\n{json.dumps(token)}: {json.dumps(records)}")
        file.write("}}\n")


def _results_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    names = visible_names(path, [".json"])
    if FILE_NAME not in names and len(names) != 1:
        raise InputError(f"{path} has no {FILE_NAME}; name the results file itself")
    return path / (FILE_NAME if FILE_NAME in names else names[0])


def _parsed(path: Path) -> object:
    """On these huge files the standard parser, with the collector on, takes five times as long."""
    text, collecting = read_text(path), gc.isenabled()
    gc.disable()
    try:
        return from_json(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    finally:
        if collecting:
            gc.enable()


def read_results(path: Path, frame_ids: Sequence[str]) -> StoredPredictions:
    """The `WorldBoxes` of `frame_ids` in the order of the file. `frames` index the samples in it."""
    path = _results_file(path)
    document = _parsed(path)
    results = document.get("results") if isinstance(document, dict) else None
    if not isinstance(results, dict) or not all(isinstance(boxes, list) for boxes in results.values()):
        raise InputError(f"{path} has no 'results' that map each sample's token to a list of boxes")
    wanted = set(frame_ids)
    listed = {token: boxes for token, boxes in results.items() if token in wanted}
    counts = list(map(len, listed.values()))
    check_limit(max(counts, default=0), MAX_BOXES_PER_FRAME, "boxes in one frame", path)
    records = [box for boxes in listed.values() for box in boxes]
    message = f"{path}: a box is not in the benchmark's form"
    with as_input_error(message, pa.ArrowException, ValueError, OverflowError):
        table = pa.Table.from_struct_array(pa.array(records, _RECORD))
    require_complete(table, path)
    names, attributes = (
        table[column].combine_chunks().dictionary_encode() for column in ("detection_name", "attribute_name")
    )
    classes = np.array([_class_code(name, path) for name in names.dictionary.to_pylist()], int)
    if not np.isfinite(scores := np.array(table["detection_score"])).all():
        raise InputError(f"{path}: a 'detection_score' is not a finite number")
    velocities = vectors(table, "velocity", 2, path, finite=False)
    rows = WorldBoxes(
        np.repeat(np.arange(len(listed)), counts),
        classes[names.indices],
        world_boxes(table, path),
        np.where(np.isfinite(velocities), velocities, np.nan),
        attribute_codes(attributes.dictionary.to_pylist())[attributes.indices],
        scores,
    )
    return StoredPredictions(list(listed), names.dictionary.to_pylist(), rows)
