"""Writing hardened copies of a dataset, for a trainer of the user's own."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
from pydantic import BaseModel

from askance.arrays import Floats
from askance.execution.options import RunArguments, RunOptions
from askance.execution.progress import progress_bar
from askance.io.output import output_folder
from askance.lidar.attacks import Rules
from askance.lidar.datasets import TRAINER_FILES, Dataset
from askance.lidar.datasets.label_check import check_labels
from askance.lidar.export import Manifest, WrittenFrame, finish_export, write_frame
from askance.lidar.hardening.sizes import copy_scales, distance_from_uniform, hardened_sizes, training_labels
from askance.lidar.perturbations import Perturbed
from askance.lidar.perturbations.scaling import ScalingStyle, as_scales, scale_scene
from askance.lidar.size_analysis import Histogram

PAGE = "report.html"
_BINS_WITHIN, _BINS_BEYOND = 20, 5


class HardenedClass(BaseModel, frozen=True):
    """What a manifest's `settings["classes"]` holds for each class."""

    objects: int
    mean_size_m: float
    #: Kolmogorov-Smirnov distances from an even spread of sizes.
    ks_before: float
    ks_after: float
    before: Histogram
    after: Histogram

    @classmethod
    def of(cls, before_m: Floats, after_m: Floats, sigma: float) -> "HardenedClass":
        mean, reach = float(before_m.mean()), 1 + 2 * _BINS_BEYOND / _BINS_WITHIN
        # Slightly wider, so that the smallest and largest sizes stay in the outermost bins of the range.
        steps = np.linspace(-reach, reach, _BINS_WITHIN + 2 * _BINS_BEYOND + 1) * (1 + 1e-9)
        edges = mean * (1 + sigma * steps)
        return cls(
            objects=len(before_m),
            mean_size_m=mean,
            ks_before=distance_from_uniform(before_m, mean, sigma),
            ks_after=distance_from_uniform(after_m, mean, sigma),
            before=Histogram.of(before_m, edges),
            after=Histogram.of(after_m, edges),
        )


def _write_copies(
    dataset: Dataset, folder: Path, style: ScalingStyle, frame: tuple[str, Floats]
) -> list[WrittenFrame]:
    """Write one frame's copies, given its id and the (copies, N) scales of its objects."""
    scene = dataset.scene(frame[0])
    copies = (as_scales(scales, len(scene.objects)) for scales in frame[1])
    return [
        write_frame(dataset, folder, Perturbed(scale_scene(scene, scales, style), scales), copy)
        for copy, scales in enumerate(copies)
    ]


def harden(
    dataset: Dataset,
    out: Path | str,
    sigma: float = 0.4,
    *,
    copies: int = 5,
    classes: Iterable[str] | None = None,
    protocol: str = "default",
    scaling: str | None = None,
    page: Callable[[Manifest], str] | None = None,
    check: bool = True,
    **run: Unpack[RunArguments],
) -> Manifest:
    """Write `copies` of each frame, with each class's sizes spread evenly over (1 ± sigma) × its mean.

    Args:
        classes: Those to scale. By default, the ones that the dataset's benchmark scores.
        scaling: "grounded", "rescan" or "paper". By default, the protocol's.
        page: Makes a `report.html` for the folder, such as `askance.report.hardening.hardening_page`.
        check: First refuse labels that do not fit their scans.
    """
    style, options = Rules.checked(protocol, scaling).scaling, RunOptions(**run)
    count = len(copy_scales(sigma, copies))
    if check:
        check_labels(dataset)
    with output_folder(Path(out), "lidar harden", [dataset.root], derived=TRAINER_FILES) as folder:
        labels = training_labels(dataset, options.progress)
        sizes, summary = labels.objects.sizes_m, {}
        scales = np.ones((count, len(sizes)))
        for name in labels.classes(classes, dataset.usual_classes):
            rows = labels.objects.labels == name
            hardened = hardened_sizes(sizes[rows], sigma, copies)
            scales[:, rows] = hardened / sizes[rows]
            summary[name] = HardenedClass.of(sizes[rows], hardened, sigma).model_dump()
        settings = {
            "hardening": "scar",
            "sigma": sigma,
            "copies": copies,
            "protocol": protocol,
            "classes": summary,
            "notes": labels.left_out_notes(summary),
        }
        frames = ((frame_id, scales[:, labels.rows(frame_id)]) for frame_id in dataset.frame_ids)
        written = []
        with progress_bar("Writing", len(dataset), options.progress) as advance:
            for frame_copies in options.pool.map(partial(_write_copies, dataset, folder, style), frames):
                written += frame_copies
                advance(1)
        manifest = finish_export(dataset, folder, written, style, settings)
        if page is not None:
            (folder / PAGE).write_text(page(manifest), "utf-8")
    return manifest
