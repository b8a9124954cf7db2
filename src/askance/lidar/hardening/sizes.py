"""ScAR's rule: scaled copies of a class's sizes are pooled, and mapped by rank onto an even spread."""

from collections.abc import Iterable

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.lidar.boxes import Objects
from askance.lidar.datasets import Dataset, open_dataset
from askance.lidar.datasets.label_table import LabelTable

MAX_COPIES = 100


def training_labels(dataset: Dataset, progress: bool = False) -> LabelTable:
    """All labels of a training set. Refuses the validation split if `open_dataset` chose it by default."""
    if dataset.options.split is None and dataset.options.usual_split == "val" and dataset.split is not None:
        training = open_dataset(dataset.root, usual_split="train", labels_only=True).split
        if training not in (None, dataset.split):
            raise InputError(
                f"{dataset.root} was opened on its {dataset.split} split by default; "
                f"name the split to train on, as in open_dataset(path, {training!r})"
            )
    return LabelTable.of_labels(dataset, progress)


def check_sigma(sigma: float) -> None:
    if not 0 < sigma < 1:
        raise InputError(f"sigma must lie between 0 and 1, such as 0.4 for ±40%; it is {sigma}")


def copy_scales(sigma: float, copies: int) -> Floats:
    """The factor of each copy, before the pooled sizes are evened out."""
    check_sigma(sigma)
    if not 1 <= copies <= MAX_COPIES:
        raise InputError(f"copies must be from 1 to {MAX_COPIES}, not {copies}")
    return np.linspace(1 - sigma, 1 + sigma, copies) if copies > 1 else np.ones(1)


def uniform_size(ranks: Floats, mean_m: float, sigma: float) -> Floats:
    """The size at each rank, which runs from 0 to 1."""
    return mean_m * (1 - sigma + 2 * sigma * ranks)


def hardened_sizes(sizes_m: Floats, sigma: float, copies: int) -> Floats:
    """(copies, N): the size of each of one class's N objects in each copy."""
    pooled = np.outer(copy_scales(sigma, copies), sizes_m)
    ranks = np.full(pooled.size, 0.5)
    if pooled.size > 1:
        ranks[np.argsort(pooled, axis=None, kind="stable")] = np.linspace(0, 1, pooled.size)
    return uniform_size(ranks, float(sizes_m.mean()), sigma).reshape(pooled.shape)


def distance_from_uniform(sizes_m: Floats, mean_m: float, sigma: float) -> float:
    """The Kolmogorov-Smirnov distance of sizes from an even spread over (1 ± sigma) × mean."""
    expected = np.clip((np.sort(sizes_m, axis=None) / mean_m - 1 + sigma) / (2 * sigma), 0, 1)
    steps = np.linspace(0, 1, sizes_m.size + 1)
    return float(max((steps[1:] - expected).max(), (expected - steps[:-1]).max()))


def sizes_by_class(objects: Objects, classes: Iterable[str]) -> dict[str, Floats]:
    sizes = objects.sizes_m
    return {name: sizes[objects.labels == name] for name in classes}
