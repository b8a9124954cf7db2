"""One scene before and after an attack, side by side in Rerun."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from askance.arrays import Floats, Mask
from askance.errors import InputError, needs_extra
from askance.geometry import box_owners
from askance.io.output import output_file
from askance.lidar.attacking import attack_scene
from askance.lidar.boxes import Detections
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_check import label_fault
from askance.lidar.detectors.inputs import with_needed_sweeps
from askance.lidar.detectors.loading import AnyDetector, as_detector, weight_files
from askance.lidar.detectors.protocol import Detector
from askance.lidar.detectors.runner import DetectorRunner
from askance.lidar.harm.criteria import Criteria
from askance.lidar.matching import MIN_SCORE, match
from askance.lidar.scene import Scene
from askance.text import print_note

_GREY, _YELLOW = (130, 135, 145), (255, 215, 90)
_GREEN, _RED, _BLUE = (60, 200, 120), (240, 70, 70), (80, 160, 255)


@dataclass(frozen=True)
class SceneView:
    """One side of the view."""

    title: str
    scene: Scene
    detections: Detections | None
    criteria: Criteria = field(default_factory=Criteria)

    @property
    def missed(self) -> Mask:
        """The labelled objects that the detector did not find; none without a detector."""
        if self.detections is None:
            return np.zeros(len(self.scene.objects), bool)
        return ~match(self.scene.objects, self.detections, -np.inf, self.criteria.iou_of).found


def _choose_frame(dataset: Dataset, frame: str | None) -> str:
    for frame_id in dataset.frame_ids:
        if frame is None or frame_id.lstrip("0") == frame.lstrip("0"):
            return frame_id
    first, last = dataset.frame_ids[0], dataset.frame_ids[-1]
    where = f"the {dataset.split} split" if dataset.split else dataset.root
    raise InputError(f"no frame {frame!r} in {where}, whose frames run from {first} to {last}")


def _with_detections(
    scenes: dict[str, Scene], detector: Detector | None, min_score: float, criteria: Criteria
) -> list[SceneView]:
    """One side for each titled scene. The first scene is the clean one."""
    if detector is None:
        return [SceneView(title, scene, None) for title, scene in scenes.items()]
    clean = next(iter(scenes.values()))
    with DetectorRunner(detector, tuple(clean.objects.labels.tolist())).session([clean]) as session:
        answers = session.detect(list(scenes.values()))
    return [
        SceneView(title, scene, found[found.scores >= min_score], criteria)
        for (title, scene), found in zip(scenes.items(), answers, strict=True)
    ]


def _log_side(rerun: Any, recording: Any, place: str, side: SceneView) -> None:
    def log_boxes(name: str, boxes: Floats, texts: Sequence[str], colour: tuple[int, int, int]) -> None:
        half_turns, zeros = boxes[:, 6] / 2, np.zeros(len(boxes))
        turns = np.column_stack([zeros, zeros, np.sin(half_turns), np.cos(half_turns)])
        shapes = {"centers": boxes[:, :3], "sizes": boxes[:, 3:6], "quaternions": turns}
        drawn = rerun.Boxes3D(**shapes, colors=colour, labels=texts, show_labels=False)
        recording.log(f"{place}/{name}", drawn, static=True)

    scene, objects, missed = side.scene, side.scene.objects, side.missed
    recording.log(place, rerun.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
    inside = box_owners(scene.points, objects.boxes) >= 0
    for name, rows, colour, size in (
        ("background", ~inside, _GREY, 0.8),
        ("object_points", inside, _YELLOW, 1.2),
    ):
        points = rerun.Points3D(scene.points[rows, :3], colors=colour, radii=rerun.Radius.ui_points(size))
        recording.log(f"{place}/{name}", points, static=True)
    for name, rows, colour in (("labels", ~missed, _GREEN), ("missed_labels", missed, _RED)):
        if rows.any():
            log_boxes(name, objects.boxes[rows], objects.labels[rows].tolist(), colour)
    if found := side.detections:
        texts = [f"{label} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
        log_boxes("detections", found.boxes, texts, _BLUE)


def _save(rerun: Any, path: Path, sides: Sequence[SceneView]) -> None:
    places, layout = ("before", "after")[: len(sides)], rerun.blueprint
    views = (
        layout.Spatial3DView(origin=place, name=side.title, background=(18, 20, 26), line_grid=False)
        for place, side in zip(places, sides, strict=True)
    )
    with rerun.RecordingStream("askance") as recording:
        # Rerun hangs if its own writing meets a full disk.
        stream = recording.binary_stream()
        recording.send_blueprint(layout.Blueprint(layout.Horizontal(*views), collapse_panels=True))
        for place, side in zip(places, sides, strict=True):
            _log_side(rerun, recording, place, side)
    path.write_bytes(stream.read())
    recording.disconnect()


def _show(path: Path) -> None:
    # The viewer also listens for data, which should come from this machine only.
    viewer = subprocess.run([sys.executable, "-m", "rerun", "--bind", "127.0.0.1", path], check=False)
    if viewer.returncode:
        raise InputError(
            "Rerun's viewer could not start. Without a screen, save the view with --out FILE.rrd"
        )


def view(
    dataset: Dataset,
    frame: str | None = None,
    attack: str | None = None,
    detector: AnyDetector | None = None,
    *,
    out: Path | str | None = None,
    classes: Sequence[str] | None = None,
    protocol: str = "default",
    scaling: str | None = None,
    min_score: float = MIN_SCORE,
    criteria: Criteria | None = None,
    seed: int = 0,
) -> list[SceneView]:
    """Show a frame (by default the first) until the viewer is closed, or save it as the `.rrd` file `out`.

    Labels are green, or red where the detector misses them; detections are blue.
    """
    with needs_extra("rerun", "Viewing a scene"):
        import rerun
        import rerun.blueprint
    if out is not None and Path(out).suffix != ".rrd":
        raise InputError(f"{out} must end in .rrd")
    frame_id, model = _choose_frame(dataset, frame), None if detector is None else as_detector(detector)
    dataset = with_needed_sweeps(dataset, model.card) if model else dataset
    # Only a note, since looking is how one finds out what is wrong with labels.
    if fault := label_fault(dataset):
        print_note(f"{fault}.")
    with ExitStack() as stack:
        if out is None:
            path = Path(stack.enter_context(TemporaryDirectory()), "scene.rrd")
        else:
            inputs = [dataset.root, *(weight_files(model) if model else [])]
            path = stack.enter_context(output_file(Path(out), "lidar view", inputs))
        scenes = {frame_id: dataset.scene(frame_id)}
        if attack is not None:
            scenes[f"{frame_id}, {attack}"] = attack_scene(
                dataset,
                frame_id,
                attack,
                model,
                classes=classes,
                protocol=protocol,
                scaling=scaling,
                min_score=min_score,
                criteria=criteria,
                seed=seed,
                check=False,
            )
        sides = _with_detections(scenes, model, min_score, criteria or Criteria())
        _save(rerun, path, sides)
        if out is None:
            _show(path)
    return sides
