"""Writes `objects.parquet`, which has one row for each model, attack and object."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from askance.arrays import Array, Ints
from askance.lidar.auditing.outcomes import ModelOutcomes, Standing
from askance.lidar.datasets import Dataset
from askance.lidar.harm.hazards import Outcome
from askance.lidar.perturbations.scaling.boxes import abs_sigmas

_BOX = ("x_m", "y_m", "z_m", "length_m", "width_m", "height_m", "yaw")
_OUTCOMES = ("found", "mis-sized", "vanished")


def _texts(choices: Sequence[str | None], chosen: Ints) -> pa.Array:
    return pa.array(choices, pa.string()).take(chosen)


def _object_table(
    model: ModelOutcomes, dataset: Dataset, attack: str, outcomes: Array, clean: Array
) -> pa.Table:
    labels = model.labels
    rows = np.flatnonzero(np.isin(labels.objects.labels, model.rules.classes))
    objects, outcomes, frames = labels.objects[rows], outcomes[rows], labels.frames[rows]
    scales, first = outcomes["scales"], np.zeros(len(rows), int)
    measures = {
        "range_m": outcomes["range_m"],
        "clean_size_m": objects.sizes_m,
        **dict(zip(("scale_length", "scale_width", "scale_height"), scales.T, strict=True)),
        "abs_sigma": abs_sigmas(scales),
        **dict(zip(_BOX, outcomes["true_box"].T, strict=True)),
        **{f"predicted_{name}": column for name, column in zip(_BOX, outcomes["box"].T, strict=True)},
        "score": outcomes["score"],
        "iou": outcomes["iou"],
        "cover_score": outcomes["cover_score"],
        "error_m": outcomes["error_m"],
        "shrink_margin": outcomes["margins"][:, 0],
        "growth_margin": outcomes["margins"][:, 1],
    }
    return pa.table(
        {
            "model": _texts([model.name], first),
            "attack": _texts([attack], first),
            "frame_id": _texts(labels.frame_ids, frames),
            "object": (rows - labels.starts[frames]).astype(np.int32),
            "class": pa.array(objects.labels, pa.string()),
            "drive_id": _texts([dataset.drive_id(frame_id) for frame_id in labels.frame_ids], frames),
            "track_id": _texts([None], first)
            if objects.track_ids is None
            else pa.array(objects.track_ids, pa.string()),
            "points": model.object_points[rows],
            "found_clean": clean["found"][rows],
            "found": outcomes["found"].copy(),
            "outcome": _texts(_OUTCOMES, np.where(outcomes["found"], 0, 1 + np.isnan(outcomes["score"]))),
            "standing": _texts([each.name.lower() for each in Standing], outcomes["standing"].astype(int)),
            "harm_outcome": _texts([each.name.lower() for each in Outcome], outcomes["outcome"].astype(int)),
            "hazard_clean": clean["hazard"][rows],
            "hazard": outcomes["hazard"].copy(),
            "reversed": outcomes["reversed"].copy(),
            # `from_pandas` turns NaN into null.
            **{
                name: pa.array(column.astype(np.float32), from_pandas=True)
                for name, column in measures.items()
            },
        }
    )


class ObjectTableWriter:
    """Appends one attack's rows at a time."""

    def __init__(self, path: Path, dataset: Dataset) -> None:
        self._path, self._dataset = path, dataset
        self._writer: pq.ParquetWriter | None = None

    def add(self, model: ModelOutcomes, attack: str, outcomes: Array, clean: Array) -> None:
        table = _object_table(model, self._dataset, attack, outcomes, clean)
        self._writer = self._writer or pq.ParquetWriter(self._path, table.schema, compression="zstd")
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
