"""Fits a new network to the data, and sets up the samples that a run learns from."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from askance.errors import InputError
from askance.lidar.boxes import Objects
from askance.lidar.classes import chosen_classes, find_class
from askance.lidar.datasets import Dataset
from askance.lidar.detectors.network import input_card
from askance.lidar.hardening import ObjectScaling, RandomAttacks, RandomScaling, Scar
from askance.lidar.hardening.sizes import sizes_by_class
from askance.lidar.networks import build_network, stock_settings
from askance.lidar.networks.checkpoints.openpcdet_config import read_openpcdet_config
from askance.lidar.networks.network import Network
from askance.lidar.networks.settings import NetworkSettings
from askance.lidar.training.database import ObjectDatabase
from askance.lidar.training.dataset_settings import fitted_settings
from askance.lidar.training.recipe import Recipe
from askance.lidar.training.samples import Samples

# The compact detector's second stage learns from each object, so crowded frames train it fastest.
_COMPACT_PASTED = 60


def fresh_network(
    arch: str | Path | NetworkSettings,
    dataset: Dataset,
    labels: Objects,
    classes: Iterable[str] | None,
    seed: int,
) -> Network:
    if isinstance(arch, NetworkSettings):
        settings = arch
    elif Path(arch).suffix.lower() in (".yaml", ".yml"):
        settings = read_openpcdet_config(Path(arch).expanduser())
    else:
        learnt = chosen_classes(classes, set(labels.labels.tolist()), dataset.usual_classes)
        settings = fitted_settings(
            stock_settings(str(arch)), learnt, labels, dataset.scene(dataset.frame_ids[0])
        )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return build_network(settings)


def learnt_labels(objects: Objects, settings: NetworkSettings, source: object) -> list[str]:
    present = sorted(set(objects.labels.tolist()))
    if not (learnt := [name for name in present if find_class(name, settings.classes)]):
        has = ", ".join(present) or "no objects"
        raise InputError(f"the network detects {', '.join(settings.classes)}, but {source} has {has}")
    return learnt


def _check_range(objects: Objects, settings: NetworkSettings) -> None:
    """Refuse objects above or below the range. x and y are not checked: a range may be short on purpose."""
    low, high, middle = settings.bounds_m[2], settings.bounds_m[5], float(np.median(objects.boxes[:, 2]))
    reach = float(np.median(objects.boxes[:, 5])) / 2
    if not low - reach <= middle <= high + reach:
        raise InputError(
            f"the network sees heights from {low:g} to {high:g} m, but objects are at about {middle:.1f} m. "
            "Use a YAML file with their range, or --arch NAME, which fits it"
        )


def _scaling(
    recipe: Recipe, objects: Objects, settings: NetworkSettings, asked: Iterable[str] | None
) -> ObjectScaling | None:
    """ScAR or random scaling, if asked for. ScAR is fitted to all objects of training, pasted ones too."""
    names, rows = np.unique(objects.labels, return_inverse=True)
    known = np.array([find_class(name, settings.classes) or "" for name in names.tolist()])
    classes = chosen_classes(asked, set(known.tolist()) - {""}, settings.classes)
    if recipe.scar:
        sizes = sizes_by_class(Objects(objects.boxes, known[rows]), classes)
        return Scar.of_sizes(sizes, recipe.scar, copies=recipe.copies, style=recipe.style)
    return RandomScaling(recipe.random_scaling, classes, recipe.style) if recipe.random_scaling else None


def samples_for(
    dataset: Dataset,
    labels: Objects,
    settings: NetworkSettings,
    database: ObjectDatabase | None,
    recipe: Recipe,
    classes: Iterable[str] | None,
) -> Samples:
    labelled = learnt_labels(labels, settings, dataset.root)
    _check_range(labels[np.isin(labels.labels, labelled)], settings)
    if database is not None:
        learnt = learnt_labels(database.objects, settings, "the object database")
        database = database[np.flatnonzero(np.isin(database.objects.labels, learnt))]
        labels = Objects.joined([labels, database.objects])
    card = input_card(settings, "the network")
    scaling = _scaling(recipe, labels, settings, classes)
    samples = Samples(dataset, card, settings.bounds_m, recipe.seed, database, scaling, recipe.augments)
    if recipe.attacks:
        attacks = RandomAttacks.fit(
            dataset,
            recipe.attacks,
            clean_share=recipe.clean_share,
            classes=classes or labelled,
            style=recipe.style,
            seed=recipe.seed,
        )
        samples = replace(samples, attacks=attacks)
    return replace(samples, pasted=_COMPACT_PASTED) if settings.architecture == "compact" else samples
