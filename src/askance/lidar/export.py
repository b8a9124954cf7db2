"""Writing scaled copies of a dataset in its own format, with a manifest of every object's scale."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from askance.arrays import Floats
from askance.execution.pool import Pool
from askance.execution.progress import progress_bar
from askance.execution.provenance import Environment
from askance.io.documents import read_versioned
from askance.lidar.boxes import Objects
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.label_table import LabelTable, scene_with
from askance.lidar.perturbations.scaling import ScalingStyle, as_scales, scale_scene

MANIFEST = "manifest.json"


class ManifestFrame(BaseModel, frozen=True):
    frame_id: str
    source_frame_id: str
    #: The class of each object, in the order of the source's labels.
    labels: list[str]
    #: Each object's factors for length, width and height.
    scales: list[tuple[float, float, float]]


class Manifest(BaseModel, frozen=True):
    format: Literal["askance-manifest"] = "askance-manifest"
    format_version: int = 1
    source: str
    split: str | None
    scaling: str
    #: What chose the scales: the attack or hardening, and its parameters.
    settings: dict[str, Any]
    environment: Environment
    frames: list[ManifestFrame]

    @classmethod
    def load(cls, folder: Path | str) -> "Manifest":
        return read_versioned(Path(folder) / MANIFEST, cls)


@dataclass(frozen=True)
class _FrameWriter:
    dataset: Dataset
    folder: Path
    style: ScalingStyle
    stand_ins: LabelTable | None

    def __call__(self, plan: tuple[str, Iterable[Floats]]) -> list[tuple[ManifestFrame, Any]]:
        frame_id, copies = plan
        objects = self.stand_ins.frame(frame_id) if self.stand_ins else Objects.none()
        scene, written = scene_with(self.dataset, frame_id, objects), []
        for copy, scales in enumerate(copies):
            entry = ManifestFrame(
                frame_id=self.dataset.copy_id(frame_id, copy),
                source_frame_id=frame_id,
                labels=scene.objects.labels.tolist(),
                scales=as_scales(scales, len(scene.objects)).tolist(),
            )
            written.append(
                (entry, self.dataset.write_scene(self.folder, scale_scene(scene, scales, self.style), copy))
            )
        return written


def export_scaled(
    dataset: Dataset,
    plans: Iterable[tuple[str, Iterable[Floats]]],
    folder: Path,
    *,
    style: ScalingStyle,
    settings: Mapping[str, Any],
    pool: Pool,
    stand_ins: LabelTable | None = None,
    progress: bool = False,
) -> Manifest:
    """Fill the empty `folder`. `plans` gives each frame's id and its objects' scales in each copy.

    `stand_ins` are written as the labels of a dataset that has none.
    """
    written = []
    with progress_bar("Writing", len(dataset), progress) as advance:
        for copies in pool.map(_FrameWriter(dataset, folder, style, stand_ins), plans):
            written += copies
            advance(1)
    dataset.finish_writing(folder, [record for _, record in written])
    manifest = Manifest(
        source=str(dataset.root),
        split=dataset.split,
        scaling=style,
        settings=dict(settings),
        environment=Environment.current(),
        frames=[entry for entry, _ in written],
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(), "utf-8")
    return manifest
