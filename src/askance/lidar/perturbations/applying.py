"""Applying a perturbation to a scene, and checking that the result can be scored and written."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.execution.seeds import rng_for
from askance.lidar.boxes import Objects
from askance.lidar.perturbations.condition import Condition
from askance.lidar.perturbations.scaling import Scaling, scale_scene
from askance.lidar.scene import ADDED, Scene

#: It may move, remove or add points and move or resize labels. Labels keep their number, order and classes.
Perturbation = Callable[[Scene, np.random.Generator], Scene]

_USE_THE_METHODS = "use scene.keeping(mask) to remove points and scene.adding(points) to add them"


@dataclass(frozen=True, eq=False)
class Perturbed:
    scene: Scene
    #: (N, 3): each object's factors for length, width and height, if the perturbation was a `Scaling`.
    scales: Floats | None
    #: Whether a condition found nothing to change, as a spoofer does without free road.
    unchanged: bool = False


@dataclass(frozen=True)
class Chain:
    """Perturbations that are applied one after another."""

    links: tuple[Perturbation, ...]

    def __call__(self, scene: Scene, rng: np.random.Generator) -> Scene:
        return perturb(scene, self, int(rng.integers(2**63)), "a chain").scene


def perturb(scene: Scene, perturbation: Perturbation, seed: int, name: str) -> Perturbed:
    """Apply `perturbation`, which errors call `name`. Its generator comes from the seed and frame.

    Each link of a chain has its own generator: the one that it would have alone, unless it is repeated.
    """
    if isinstance(perturbation, Scaling):
        return Perturbed(scale_scene(scene, perturbation.scales, perturbation.style), perturbation.scales)
    streams: list[str] = []
    unchanged = False
    for link in perturbation.links if isinstance(perturbation, Chain) else [perturbation]:
        built_in = isinstance(link, Condition | Scaling)
        stream = type(link).__name__ if built_in else "perturbation"
        rng = rng_for(seed, stream, scene.frame_id, *["again"] * streams.count(stream))
        streams.append(stream)
        try:
            before, scene = scene, link(scene, rng) if built_in else _guarded(scene, link, rng)
        except InputError as error:
            raise InputError(f"{name}, on frame {scene.frame_id}: {error}") from error
        if isinstance(link, Condition) and link.amount != link.clean and len(before.points):
            unchanged |= _same_points(before, scene)
    return Perturbed(scene.without_roof_points(), None, unchanged)


def _same_points(one: Scene, other: Scene) -> bool:
    # Most conditions change the first points too, which saves comparing them all.
    return np.array_equal(one.points[:64], other.points[:64]) and np.array_equal(one.points, other.points)


def unchanged_notes(counts: Mapping[str, int], frames: int) -> list[str]:
    """Given each attack's count of `unchanged` frames, a note on those that have any."""
    if not (listed := ", ".join(f"{count:,} for {name}" for name, count in counts.items() if count)):
        return []
    cause = " Spoofing needs free road 5 to 8 m ahead." if "spoof:" in listed else ""
    return [
        f"Frames in which a condition found nothing to change, of {frames:,}: {listed}. They "
        f"count in its figures, and make it look milder.{cause}"
    ]


def _guarded(scene: Scene, perturbation: Perturbation, rng: np.random.Generator) -> Scene:
    """Apply a user's perturbation."""
    # This loads Pydantic, which the built-in ones do not need.
    from askance.models.python import calling

    # A copy, because other attacks still need the clean scene. Its rows are numbered from 0, so that
    # each point of the result can be traced to a point of `scene`.
    given = replace(copy.deepcopy(scene), source_rows=np.arange(len(scene.points), dtype=np.int32))
    with calling(None, "it"):
        return _checked(scene, perturbation(given, rng))


def _checked(clean: Scene, result: object) -> Scene:
    """`clean` with the points and boxes of `result`. Refuses what would be scored or written wrongly."""
    if not isinstance(result, Scene):
        raise InputError(f"a perturbation must return a Scene, not {type(result).__name__}")
    points, rows, sweeps = np.ascontiguousarray(result.points, np.float32), result.source_rows, result.sweeps
    same_fields = result.fields == clean.fields and points.shape[1:] == clean.points.shape[1:]
    if result.frame_id != clean.frame_id or not same_fields:
        raise InputError(f"the frame's id and its point fields ({', '.join(clean.fields)}) must stay")
    if rows is None or len(rows) != len(points) or (sweeps is None) != (clean.sweeps is None):
        raise InputError(f"its points cannot be traced to the scan's; {_USE_THE_METHODS}")
    if not np.isfinite(points).all():
        raise InputError("it gave a point that is not finite; remove those with scene.keeping(mask)")
    if sweeps is not None and "time_lag" in clean.fields:
        # Each sweep has its own file, and a reader takes a point's time_lag from the file that it is in.
        column, kept = clean.fields.index("time_lag"), rows != ADDED
        expected = np.zeros(len(points), np.float32)
        expected[kept] = clean.points[rows[kept], column]
        if not np.array_equal(points[:, column], expected):
            raise InputError(
                f"points must keep their order and time_lag, which is 0 for added ones; {_USE_THE_METHODS}"
            )
    if not np.array_equal(result.objects.labels, clean.objects.labels):
        raise InputError("labels may move, with scene.with_boxes(boxes), but keep their number and classes")
    moved = clean.with_boxes(Objects.checked(result.objects.boxes, clean.objects.labels).boxes)
    if sweeps is not None and clean.sweeps is not None and np.array_equal(sweeps.poses, clean.sweeps.poses):
        # It left the objects' poses in earlier sweeps alone, so they follow the labels.
        sweeps = moved.sweeps and replace(sweeps, poses=moved.sweeps.poses)
    return replace(
        result, points=points, objects=moved.objects, sweeps=sweeps, source_rows=clean.stored_rows(rows)
    )
