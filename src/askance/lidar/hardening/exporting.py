"""Writing hardened copies of a dataset, for a trainer of the user's own."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from askance.arrays import Floats
from askance.execution.pool import Pool
from askance.io.output import whole_folder
from askance.lidar.attacks import Rules
from askance.lidar.datasets import Dataset
from askance.lidar.export import Manifest, export_scaled
from askance.lidar.hardening.sizes import copy_scales, distance_from_uniform, hardened_sizes, training_labels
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
        # A hair wider, so that the smallest and largest sizes stay in the outermost bins of the range.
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
    workers: int | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> Manifest:
    """Write `copies` of each frame, with each class's sizes spread evenly over (1 ± sigma) × its mean.

    Args:
        classes: Those to scale. By default, the ones that the dataset's benchmark scores.
        scaling: "grounded", "rescan" or "paper". By default, the protocol's.
        page: Makes a `report.html` for the folder, such as `askance.report.hardening.hardening_page`.
    """
    style, pool = Rules.checked(protocol, scaling).scaling, Pool(workers, ray)
    count = len(copy_scales(sigma, copies))
    with whole_folder(Path(out), "lidar harden", [dataset.root]) as folder:
        census = training_labels(dataset, progress)
        sizes, summary = census.objects.sizes_m, {}
        scales = np.ones((count, len(sizes)))
        for name in census.classes(classes, dataset.usual_classes):
            rows = census.objects.labels == name
            hardened = hardened_sizes(sizes[rows], sigma, copies)
            scales[:, rows] = hardened / sizes[rows]
            summary[name] = HardenedClass.of(sizes[rows], hardened, sigma).model_dump()
        settings = {
            "hardening": "scar",
            "sigma": sigma,
            "copies": copies,
            "protocol": protocol,
            "classes": summary,
        }
        plans = ((frame_id, scales[:, census.rows(frame_id)]) for frame_id in dataset.frame_ids)
        manifest = export_scaled(
            dataset, plans, folder, style=style, settings=settings, pool=pool, progress=progress
        )
        if page is not None:
            (folder / PAGE).write_text(page(manifest), "utf-8")
    return manifest
