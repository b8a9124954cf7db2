"""Builds the command that repeats an audit, for its provenance."""

import shlex
from collections.abc import Collection, Sequence

from askance.lidar.attacks import Attack, Rules
from askance.lidar.attacks.parsing import registered_by_user
from askance.lidar.datasets import Dataset
from askance.lidar.datasets.options import option_flags
from askance.lidar.detectors.loading import LoadedDetector
from askance.lidar.detectors.protocol import Detector
from askance.lidar.matching import MIN_SCORE

#: Options with their values. None or False drops the option, and True gives it without a value.
Flags = list[tuple[str, object]]


def detector_flags(
    detectors: Collection[Detector],
    attacks: Sequence[Attack],
    usual_attacks: Sequence[str] | None,
    *,
    repair: bool,
    check: bool,
) -> Flags | None:
    """The options that name the detectors and attacks. None if only a Python program can ask for them.

    `usual_attacks` are those that the command would run without `--attack`, if that is known.
    """
    loaded = [detector for detector in detectors if isinstance(detector, LoadedDetector)]
    runtimes = {(detector.device, detector.precision) for detector in loaded}
    names = [attack.name for attack in attacks]
    # A command has one device and precision, and without --attack it runs the default set.
    if len(loaded) < len(detectors) or len(runtimes) > 1 or not names or any(map(registered_by_user, names)):
        return None
    [(device, precision)] = runtimes
    return [
        *(("--model", detector.spec) for detector in loaded),
        ("--device", device),
        ("--precision", precision != "float32" and precision),
        *(("--attack", name) for name in names if names != usual_attacks),
        ("--repair", repair),
        ("--no-check", not check),
    ]


def rerun_command(
    dataset: Dataset, rules: Rules, classes: Sequence[str] | None, gates: Flags, flags: Flags | None
) -> str | None:
    """The command, given the `flags` that say what was audited. None if there can be no such command."""
    if flags is None or not dataset.root.exists():
        return None
    options = dataset.options
    flags = [
        *flags,
        ("--split", dataset.split or options.split),
        *options.flags,
        ("--classes", classes and ",".join(classes)),
        ("--protocol", rules.protocol),
        ("--scaling", rules.scaling),
        ("--min-score", rules.min_score != MIN_SCORE and rules.min_score),
        *option_flags(rules.criteria),
        ("--seed", rules.seed),
        *gates,
        # The baseline may well be in `out`, which could then not be written.
        ("--out", "rerun" if dict(gates).get("--baseline") else "out"),
    ]
    words = ["askance", "lidar", "audit", str(dataset.root)]
    for flag, value in flags:
        if value is not None and value is not False:
            words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)
