"""What to do after a LiDAR audit. Each command is made from the one that repeats the audit."""

import shlex
from collections.abc import Collection, Iterator, Sequence

from askance.gates.verdict import MIN_SAMPLES
from askance.lidar.attacks import condition_of
from askance.lidar.attacks.parsing import links_of, runs_python
from askance.lidar.auditing.results import CLEAN, AuditResults, Row
from askance.lidar.auditing.worst_cases import Case
from askance.report.first_screen import Step

_READING = (
    "--topic",
    "--sweeps",
    "--intensity-max",
    "--labels",
    "--transform",
    "--class-map",
    "--tf-frame",
    "--origin",
)
_VIEWING = (
    *_READING,
    "--split",
    "--classes",
    "--protocol",
    "--scaling",
    "--seed",
    "--device",
    "--precision",
    "--min-score",
    "--iou",
    "--zone",
    "--tolerance",
)
_DEFAULTS = (("--protocol", "default"), ("--scaling", "grounded"), ("--seed", "0"))
_GATES = ("--require", "--fail-under", "--baseline")
_AFTER_THE_DEMO = (
    Step(
        "Audit your own detector on your own data.",
        "askance lidar audit DATA --model MODEL --attack all --out audit",
    ),
    Step(
        "Gate your releases. The demo's gate is only an example; a failed one of yours exits with status 1.",
        "askance lidar audit DATA --model MODEL --require 'blind:0.3 hazard<=20' --out audit",
    ),
    Step(
        "Make training data that hardens a detector against size and weather.",
        "askance lidar harden DATA --attack sizes --attack weather --out hardened",
    ),
)


def _command(
    results: AuditResults, verb: str, *added: str, keep: Collection[str] = (), drop: Collection[str] = ()
) -> str | None:
    """The audit's command with `verb` and `added` words, and the options in `keep` or not in `drop`."""
    words = shlex.split(results.provenance.command or "")
    if words[:3] != ["askance", "lidar", "audit"]:
        return None
    root, kept, wanted = results.provenance.data.root, [], False
    usual = _DEFAULTS if results.protocol == "default" else ()
    for word, following in zip(words[3:], [*words[4:], ""], strict=True):
        if word.startswith("--"):
            flag = word.partition("=")[0]
            wanted = flag in keep if keep else flag not in (*drop, "--out")
            wanted &= (word, following) not in usual
        kept += [word] if wanted and word != root else []
    return shlex.join(["askance", "lidar", verb, root, *kept, *added])


def _plain_spec(results: AuditResults, model: str) -> str | None:
    """The --model that loads this model. None for prediction files, a Python object or a repaired model."""
    record = next(record for record in results.provenance.models if record.name == model)
    return None if record.repaired else record.spec


def view_command(results: AuditResults, case: Case) -> str | None:
    """The command that shows a worst case in 3D."""
    spec, attack = _plain_spec(results, case.model), [] if case.attack == CLEAN else ["--attack", case.attack]
    return spec and _command(
        results, "view", "--model", spec, *attack, "--frame", case.frame_id, keep=_VIEWING
    )


def _size_remedy(results: AuditResults, row: Row) -> Step:
    spec = _plain_spec(results, row.model)
    if spec and not any(record.repaired for record in results.provenance.models):
        added = "--model", spec, "--attack", row.attack, "--repair", "--out", "repaired"
        return Step(
            f"See how much of the harm under {row.attack} a repair removes, without retraining.",
            _command(results, "audit", *added, drop=("--model", "--attack", *_GATES)),
        )
    return Step(
        f"Retrain {row.model} on labelled data in which every size is equally common.",
        _command(results, "harden", "--out", "hardened", keep=_READING) if results.labelled else None,
    )


def _remedy(results: AuditResults, row: Row) -> tuple[str, Step] | None:
    """The kind of remedy for the harm in an attacked row, and its step. --repair mends only sizes."""
    links = links_of(row.attack)
    kinds = {built_in.kind for link in links if (built_in := condition_of(link))}
    if "lasers" in kinds:
        return "lasers", Step(
            f"Check objects against a second sensor: under {row.attack} the scan itself is false, so "
            "neither retraining nor --repair is a safe fix."
        )
    if row.mean_abs_sigma and not kinds and not runs_python(row.attack):
        return "size", _size_remedy(results, row)
    if row.queries_per_frame:
        return None
    text = f"Retrain {row.model} on labelled scans with severities up to {row.attack}."
    if kinds == {"mounting"}:
        text = (
            "Measure how the sensor is mounted, and correct a fixed error with --transform. For one that "
            f"varies, retrain {row.model} on labelled scans with errors up to {row.attack}."
        )
    elif not kinds:
        text = f"Retrain {row.model} on labelled scans changed by {row.attack}."
    added = "--attack", row.attack, "--out", "hardened"
    return "retrain", Step(
        text, _command(results, "harden", *added, keep=_READING) if results.labelled else None
    )


def _gating(results: AuditResults) -> Step:
    if results.verdict.passed is False:
        return Step(
            "Do not release on this audit. Once the cause is fixed, run its gates again.",
            results.provenance.command,
        )
    if not results.labelled:
        return Step("Audit labelled data too: objects that the detector never finds cannot show here.")
    if results.verdict.passed:
        return Step("Keep this results.json as the --baseline of the next release.")
    # A baseline brings its own attacks, but never runs a user's code.
    own_code = any(runs_python(row.attack) for row in results.rows)
    added = "--baseline", "baseline.json", "--out", "next"
    return Step(
        "Gate the next release: copy this results.json to baseline.json, and audit the new model against it.",
        _command(results, "audit", *added, drop=() if own_code else ("--attack",)),
    )


def _better_audit(results: AuditResults) -> Step | None:
    """What must come first if this audit shows too little to act on, or to serve as a baseline."""
    clean = results.select(attack=CLEAN)
    finding_any = {row.model for row in clean if row.found.any()}
    if blind := [row.model for row in clean if row.model not in finding_any]:
        return Step(
            f"{blind[0]} finds nothing: check its class names, intensity range and frame of reference. "
            "Without --no-check, the audit names the likely cause.",
            _command(results, "audit", "--out", "checked", drop=("--no-check", *_GATES)),
        )
    if max(row.objects_judged or 0 for row in clean) < MIN_SAMPLES:
        whole = _command(results, "audit", "--out", "more", drop=("--limit", "--every", "--sample"))
        was_cut = whole != _command(results, "audit", "--out", "more")
        return Step("Audit more frames: these hold too few objects to judge.", whole if was_cut else None)
    return None


def _remedies(results: AuditResults, worst: Sequence[Row], cases: Sequence[Case]) -> Iterator[Step]:
    remedies = [_remedy(results, row) for row in worst if row.attack != CLEAN]
    # One of each kind, and few enough to fit the first screen.
    firsts: dict[str, Step] = {}
    for kind, step in filter(None, remedies):
        firsts.setdefault(kind, step)
    yield from list(firsts.values())[:2]
    for case in cases[:1]:
        yield Step(f"Look at the worst case, in frame {case.frame_id}.", view_command(results, case))


def next_steps(results: AuditResults, worst: Sequence[Row], cases: Sequence[Case]) -> list[Step]:
    """Given the rows of the worst findings, and the worst cases."""
    if (results.provenance.command or "").startswith("askance demo"):
        return list(_AFTER_THE_DEMO)
    better = _better_audit(results)
    remedies = [better] if better else list(_remedies(results, worst, cases))
    if results.verdict.passed is False:
        return [_gating(results), *remedies]
    return remedies if better else [*remedies, _gating(results)]
