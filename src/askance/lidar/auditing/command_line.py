"""The command line that repeats an audit."""

import shlex
from collections.abc import Sequence

from askance.lidar.attacks import Rules
from askance.lidar.datasets import Dataset
from askance.lidar.matching import MIN_SCORE

Flags = list[tuple[str, object]]


def rerun_command(dataset: Dataset, rules: Rules, classes: Sequence[str] | None, flags: Flags) -> str | None:
    """`flags` say what was audited. A value of None or False drops its flag, and True leaves it bare."""
    if not dataset.root.exists():
        return None
    options = dataset.options
    flags = [
        *flags,
        ("--split", dataset.split or options.split),
        ("--limit", options.limit),
        ("--every", options.every > 1 and options.every),
        ("--topic", options.topic),
        ("--sweeps", options.sweeps),
        ("--intensity-max", options.intensity_max),
        ("--classes", classes and ",".join(classes)),
        ("--protocol", rules.protocol),
        ("--scaling", rules.scaling),
        ("--min-score", rules.min_score != MIN_SCORE and rules.min_score),
        ("--seed", rules.seed),
        ("--out", "out"),
    ]
    words = ["askance", "lidar", "audit", str(dataset.root)]
    for flag, value in flags:
        if value is not None and value is not False:
            words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)
