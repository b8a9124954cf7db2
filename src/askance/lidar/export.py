"""Writes perturbed copies of a dataset in its own format, with a manifest of what became of each label."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, FiniteFloat, model_validator

from askance.execution.provenance import Provenance
from askance.io.documents import read_versioned
from askance.lidar.datasets import Adaptation, Dataset
from askance.lidar.perturbations import Perturbed

MANIFEST = "manifest.json"

# Beyond these a volume may overflow, and only a damaged file has them.
_Factor = Annotated[float, Field(ge=1e-9, le=1e9)]
_MatrixRow = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class ManifestFrame(BaseModel, frozen=True):
    """It has `scales` if the frame's objects were only scaled, and otherwise `boxes`."""

    frame_id: str
    source_frame_id: str
    #: The class of each object, in the order of the source's labels.
    labels: list[str]
    #: Each object's factors for length, width and height.
    scales: list[tuple[_Factor, _Factor, _Factor]] | None = None
    #: Each object's new label: x, y, z, length, width, height, yaw.
    boxes: list[tuple[float, float, float, _Factor, _Factor, _Factor, float]] | None = None
    #: The rows of the 4 x 4 matrix by which the whole scene was moved, if it was.
    displacement: tuple[_MatrixRow, _MatrixRow, _MatrixRow, _MatrixRow] | None = None

    @model_validator(mode="after")
    def _describes_each_object(self) -> Self:
        if [len(rows) for rows in (self.scales, self.boxes) if rows is not None] != [len(self.labels)]:
            raise ValueError(f"frame {self.frame_id} needs either a scale or a box for each label")
        return self


class Manifest(Provenance, frozen=True):
    format: Literal["askance-manifest"] = "askance-manifest"
    format_version: int = 2
    source: str
    split: str | None
    #: The transform and class map that were in force. `frames` are in the model's frame and names.
    adaptation: Adaptation | None = None
    #: The style in which objects were scaled, if any were.
    scaling: str
    #: The attack or hardening, and its parameters.
    settings: dict[str, Any]
    frames: list[ManifestFrame]

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, content: Any) -> Any:
        """Version 1 has the seed and the model among its settings, and `scales` in every frame."""
        if not isinstance(content, dict) or content.get("format_version") != 1:
            return content
        settings = content["settings"] if isinstance(content.get("settings"), dict) else {}
        models = [settings["model"]] if settings.get("model") else []
        return content | {"format_version": 2, "seed": settings.get("seed"), "models": models}

    @classmethod
    def load(cls, folder: Path | str) -> "Manifest":
        return read_versioned(Path(folder) / MANIFEST, cls)


class WrittenFrame(NamedTuple):
    entry: ManifestFrame
    #: What the dataset's `finish_writing` needs for this frame.
    record: Any
    #: See `Perturbed.unchanged`.
    unchanged: bool = False


def write_frame(dataset: Dataset, folder: Path, perturbed: Perturbed, copy: int = 0) -> WrittenFrame:
    """Write one perturbed scene of `dataset` under `folder`. Workers may call this side by side."""
    scene, scales = perturbed.scene, perturbed.scales
    entry = ManifestFrame(
        frame_id=dataset.copy_id(scene.frame_id, copy),
        source_frame_id=scene.frame_id,
        labels=scene.objects.labels.tolist(),
        scales=None if scales is None else scales.tolist(),
        boxes=scene.objects.boxes.tolist() if scales is None else None,
        displacement=None if scene.displacement is None else scene.displacement.tolist(),
    )
    return WrittenFrame(entry, dataset.write_scene(folder, scene, copy), perturbed.unchanged)


def finish_export(
    dataset: Dataset,
    folder: Path,
    written: Sequence[WrittenFrame],
    scaling: str,
    settings: Mapping[str, Any],
    **provenance: Any,
) -> Manifest:
    """Write the splits and tables that make `folder` a whole dataset, and its manifest."""
    dataset.finish_writing(folder, [frame.record for frame in written])
    manifest = Manifest(
        source=str(dataset.root),
        split=dataset.split,
        adaptation=dataset.adaptation,
        scaling=scaling,
        settings=dict(settings),
        frames=[frame.entry for frame in written],
        **provenance,
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(), "utf-8")
    return manifest
