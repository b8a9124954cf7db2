"""Turning a scene into the cloud that a detector asked for."""

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.lidar.datasets import Dataset
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.scene import Scene

# Stored intensities overshoot their stated range a little in some conversions.
_OVERSHOOT = 1.5
_STATE_OTHER = (
    "have the detector state another number: in its `sweeps` attribute, its YAML file's MAX_SWEEPS, "
    "or an example worker's own --sweeps"
)


def _intensity_factor(scene: Scene, card: DetectorCard) -> float:
    if card.intensity_max is None or "intensity" not in card.fields:
        return 1.0
    top = scene.intensity_max or card.intensity_max
    highest = float(scene.points[:, scene.fields.index("intensity")].max(initial=0))
    if highest > _OVERSHOOT * top and not card.intensity_open_ended:
        raise InputError(
            f"frame {scene.frame_id} has intensities up to {highest:g}, where 0..{top:g} was expected, and "
            f"{card.name} was trained on 0..{card.intensity_max:g}. "
            "State the scans' range, as in --intensity-max 255"
        )
    return card.intensity_max / top


def with_needed_sweeps(dataset: Dataset, *cards: DetectorCard) -> Dataset:
    """The dataset, joining as many sweeps as the detectors state that they were trained on."""
    needs = {card.sweeps: card.name for card in cards if card.sweeps}
    if not needs or dataset.sweep_count is None:
        return dataset
    stated = " and ".join(f"{name} takes {count}" for count, name in needs.items())
    if len(needs) > 1:
        raise InputError(f"the detectors need different numbers of sweeps: {stated}. Run them one at a time")
    [count] = needs
    if (asked := dataset.options.sweeps) not in (None, count):
        raise InputError(f"--sweeps is {asked}, but {stated}. Leave --sweeps out, or {_STATE_OTHER}")
    return dataset.with_sweeps(count)


def cloud_for(scene: Scene, card: DetectorCard) -> Floats:
    """The scene's points in the detector's view, fields and intensity range."""
    points, fields = scene.points, scene.fields
    if card.crops_to_view and scene.view is not None:
        visible = scene.view.holds_points(points)
        points = points if visible.all() else points.compress(visible, axis=0)
    if card.drops_no_label_zones and "no_label_zone" in fields:
        # Waymo marks a point with 1 inside a zone, and with -1 outside.
        points = points.compress(points[:, fields.index("no_label_zone")] <= 0, axis=0)
    if (card.sweeps or 1) > 1 and "time_lag" not in fields:
        raise InputError(
            f"{card.name} was trained on {card.sweeps} scans joined into one cloud, but this data has single "
            f"scans, and only nuScenes' are joined. To run it on single scans all the same, {_STATE_OTHER}"
        )
    if "time_lag" in card.fields and "time_lag" not in fields:
        # A single sweep is the present one.
        points, fields = np.pad(points, ((0, 0), (0, 1))), (*fields, "time_lag")
    if missing := [name for name in card.fields if name not in fields]:
        raise InputError(
            f"{card.name} needs the point fields {', '.join(missing)}; "
            f"frame {scene.frame_id} has {', '.join(fields)}"
        )
    factor = _intensity_factor(scene, card)
    if fields != card.fields or factor != 1:
        points = points.take([fields.index(name) for name in card.fields], axis=1)
    if factor != 1:
        points[:, card.fields.index("intensity")] *= factor
    return points
