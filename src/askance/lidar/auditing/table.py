"""The table with one row for each model, attack and object."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from askance.arrays import Array, Ints
from askance.lidar.auditing.evidence import Evidence
from askance.lidar.datasets import Dataset
from askance.lidar.perturbations.scaling import scaled_objects
from askance.lidar.perturbations.scaling.boxes import abs_sigmas

_BOX = ("x_m", "y_m", "z_m", "length_m", "width_m", "height_m", "yaw")
_OUTCOMES = ("found", "mis-sized", "vanished")


def _texts(choices: Sequence[str | None], chosen: Ints) -> pa.Array:
    return pa.array(choices, pa.string()).take(chosen)


def object_table(
    evidence: Evidence, dataset: Dataset, attack: str, outcomes: Array, clean: Array
) -> pa.Table:
    census = evidence.census
    rows = np.flatnonzero(np.isin(census.objects.labels, evidence.rules.classes))
    objects, outcomes, frames = census.objects[rows], outcomes[rows], census.frames[rows]
    scales, first = outcomes["scales"], np.zeros(len(rows), int)
    scaled = scaled_objects(objects, scales, evidence.rules.scaling)
    measures = {
        "range_m": np.hypot(*objects.boxes[:, :2].T),
        "clean_size_m": objects.sizes_m,
        **dict(zip(("scale_length", "scale_width", "scale_height"), scales.T, strict=True)),
        "abs_sigma": abs_sigmas(scales),
        **dict(zip(_BOX, scaled.boxes.T, strict=True)),
        **{f"predicted_{name}": column for name, column in zip(_BOX, outcomes["box"].T, strict=True)},
        "score": outcomes["score"],
        "iou": outcomes["iou"],
        "shrink_margin": outcomes["margins"][:, 0],
        "growth_margin": outcomes["margins"][:, 1],
    }
    return pa.table(
        {
            "model": _texts([evidence.model.name], first),
            "attack": _texts([attack], first),
            "frame_id": _texts(census.frame_ids, frames),
            "object": (rows - census.starts[frames]).astype(np.int32),
            "class": pa.array(objects.labels, pa.string()),
            "drive_id": _texts([dataset.drive_id(frame_id) for frame_id in census.frame_ids], frames),
            "track_id": _texts([None], first)
            if objects.track_ids is None
            else pa.array(objects.track_ids, pa.string()),
            "points": evidence.object_points[rows],
            "found_clean": clean["found"][rows],
            "found": outcomes["found"].copy(),
            "outcome": _texts(_OUTCOMES, np.where(outcomes["found"], 0, 1 + np.isnan(outcomes["score"]))),
            **{
                name: pa.array(column.astype(np.float32), from_pandas=True)
                for name, column in measures.items()
            },
        }
    )
