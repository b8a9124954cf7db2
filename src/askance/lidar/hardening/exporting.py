"""Writing hardened copies of a dataset, for a trainer of the user's own."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
from pydantic import BaseModel

from askance.arrays import Floats
from askance.execution.options import RunArguments, RunOptions
from askance.execution.progress import progress_bar
from askance.execution.seeds import rng_for
from askance.io.output import output_folder
from askance.lidar.attacks import Rules
from askance.lidar.attacks.parsing import CLEAN, links_of
from askance.lidar.datasets import TRAINER_FILES, Dataset
from askance.lidar.datasets.label_check import check_labels
from askance.lidar.export import Manifest, WrittenFrame, finish_export, write_frame
from askance.lidar.hardening.random_attacks import CLEAN_SHARE, RandomAttacks
from askance.lidar.hardening.sizes import copy_scales, distance_from_uniform, hardened_sizes, training_labels
from askance.lidar.perturbations import Perturbed
from askance.lidar.perturbations.scaling import as_scales, scale_scene
from askance.lidar.size_analysis import Histogram
from askance.registry import PYTHON_PREFIX
from askance.text import as_list

PAGE = "report.html"
_SIGMA = 0.4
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
    dataset: Dataset, folder: Path, rules: Rules, attacks: RandomAttacks | None, frame: tuple[str, Floats]
) -> list[tuple[WrittenFrame, str]]:
    """Write one frame's copies, given its id and (copies, N) scales. Each comes with its attack's name."""
    clean, written = dataset.scene(frame[0]), []
    for copy, factors in enumerate(frame[1]):
        scales = as_scales(factors, len(clean.objects))
        scene, name = scale_scene(clean, scales, rules.scaling), ""
        if attacks is not None:
            rng = rng_for(rules.seed, "hardening", clean.frame_id, copy)
            scene, name = attacks.apply(scene, rng, placed=scene is not clean)
        # The calibration stays as it is, since the frames of a drive share one, and each is tilted otherwise.
        perturbed = Perturbed(replace(scene, displacement=None), None if name else scales)
        written.append((write_frame(dataset, folder, perturbed, copy), name))
    return written


def _attack_settings(attacks: RandomAttacks, written: list[tuple[WrittenFrame, str]]) -> dict[str, object]:
    links = (link for _, name in written for link in links_of(name or CLEAN))
    kinds = Counter(link if link.startswith(PYTHON_PREFIX) else link.partition(":")[0] for link in links)
    return {
        "attacks": list(attacks.names),
        "clean_share": attacks.clean_share,
        "frames_by_attack": dict(kinds.most_common()),
        "frame_attacks": {frame.entry.frame_id: name for frame, name in written if name},
    }


def harden(
    dataset: Dataset,
    out: Path | str,
    sigma: float | None = None,
    *,
    attacks: Iterable[str] = (),
    clean_share: float = CLEAN_SHARE,
    seed: int = 0,
    copies: int = 5,
    classes: Iterable[str] | None = None,
    protocol: str = "default",
    scaling: str | None = None,
    page: Callable[[Manifest], str] | None = None,
    check: bool = True,
    **run: Unpack[RunArguments],
) -> Manifest:
    """Write `copies` of each frame, hardened by ScAR, against `attacks`, or both.

    Args:
        sigma: Spreads each class's sizes evenly over (1 ± sigma) × its mean. Without attacks, it is 0.4.
        attacks: Names as in an audit. Each copy gets one, at a severity drawn up to the amount named.
        clean_share: The share of copies that get no attack.
        classes: Those to scale. By default, the ones that the dataset's benchmark scores.
        scaling: "grounded", "rescan" or "paper". By default, the protocol's.
        page: Makes a `report.html` for the folder, such as `askance.report.hardening.hardening_page`.
        check: First refuse labels that do not fit their scans.
    """
    rules, options = Rules.checked(protocol, scaling, seed=seed), RunOptions(**run)
    texts = as_list(attacks)
    sigma = _SIGMA if sigma is None and not texts else sigma
    count = len(copy_scales(_SIGMA if sigma is None else sigma, copies))
    if check:
        check_labels(dataset)
    asked, drawn = None if classes is None else as_list(classes), None
    if texts:
        drawn = RandomAttacks.fit(
            dataset, texts, clean_share=clean_share, classes=asked, style=rules.scaling, seed=seed
        )
    inputs = [dataset.root, *(drawn.inputs if drawn else ())]
    with output_folder(Path(out), "lidar harden", inputs, derived=TRAINER_FILES) as folder:
        labels = training_labels(dataset, options.progress)
        sizes, summary = labels.objects.sizes_m, {}
        scales = np.ones((count, len(sizes)))
        if sigma is not None:
            for name in labels.classes(asked, dataset.usual_classes):
                rows = labels.objects.labels == name
                hardened = hardened_sizes(sizes[rows], sigma, copies)
                scales[:, rows] = hardened / sizes[rows]
                summary[name] = HardenedClass.of(sizes[rows], hardened, sigma).model_dump()
        frames = ((frame_id, scales[:, labels.rows(frame_id)]) for frame_id in dataset.frame_ids)
        written = []
        with progress_bar("Writing", len(dataset), options.progress) as advance:
            for frame_copies in options.pool.map(
                partial(_write_copies, dataset, folder, rules, drawn), frames
            ):
                written += frame_copies
                advance(1)
        settings = {
            "hardening": "+".join(["scar"] * bool(summary) + ["attacks"] * bool(texts)),
            "sigma": sigma,
            "copies": copies,
            "protocol": protocol,
            "classes": summary,
            "notes": [*(labels.left_out_notes(summary) if summary else ()), *(drawn.notes if drawn else ())],
            **(_attack_settings(drawn, written) if drawn else {}),
        }
        entries = [frame for frame, _ in written]
        manifest = finish_export(
            dataset, folder, entries, rules.scaling, settings, seed=seed if drawn else None
        )
        if page is not None:
            (folder / PAGE).write_text(page(manifest), "utf-8")
    return manifest
