"""KITTI's benchmark figures as a document and a table."""

from itertools import product
from typing import Any

from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, percent_cell
from askance.metrics import kitti as benchmark
from askance.metrics.kitti import CLASSES, DIFFICULTIES, OVERLAPS, RECALL_STEPS, Comparison, Curve

_TIERS = {"ap": benchmark.STRICT_IOU, "ap_loose": benchmark.LOOSE_IOU}


def curve_figures(curve: Curve, intervals: FrameResampling | None) -> dict[str, dict[str, Any]]:
    """A curve's `Figures` by name, under the key "". With `intervals`, those are under the key "_ci"."""
    names, figures = benchmark.Figures._fields, curve.figures()
    if figures is None:
        return {suffix: dict.fromkeys(names) for suffix in (["", "_ci"] if intervals else [""])}
    entries = {"": figures._asdict()}
    if intervals is not None:
        replicated = curve.replicated(intervals.frame_units, intervals.resampling.draws)
        entries["_ci"] = {
            name: intervals.percent_interval(column, value, curve.object_frames)
            for name, column, value in zip(names, replicated.T, figures, strict=True)
        }
    return entries


def _put(document: dict[str, Any], path: tuple[str, ...], value: object) -> None:
    for key in path[:-1]:
        document = document.setdefault(key, {})
    document[path[-1]] = value


def _document(
    comparison: Comparison, in_image: bool, oriented: bool, intervals: FrameResampling | None
) -> dict[str, Any]:
    document: dict[str, Any] = {}
    known = {"2d": in_image, "aos": in_image and oriented, "bev": True, "3d": True}
    for name, difficulty in product(CLASSES, DIFFICULTIES):
        for overlap, (tier, ious) in product(OVERLAPS, _TIERS.items()):
            # Both tiers have the same 2D figures.
            if tier == "ap" or overlap != "2d":
                curve = comparison.curve(name, difficulty, overlap, ious[name])
                entries = curve_figures(curve, intervals)
            places = {(overlap, rule): rule.lower() for rule in ("R11", "R40", "all_point", "recall")}
            if overlap == "2d":
                places |= {("aos", rule): f"orientation_{rule.lower()}" for rule in ("R11", "R40")}
            for ((measure, rule), figure), suffix in product(places.items(), entries):
                value = entries[suffix][figure] if known[measure] else None
                _put(document, (tier + suffix, name, measure, rule, difficulty), value)
        _put(document, ("objects", name, difficulty), len(curve.object_frames))
    return document


def _table(document: dict[str, Any]) -> list[list[str]]:
    def cell(tier: str, name: str, measure: str, rule: str, difficulty: str) -> str:
        value = document[tier][name][measure].get(rule, {}).get(difficulty)
        shown = value is not None and f"{tier}_ci" in document and difficulty == "moderate"
        return percent_cell(value, document[f"{tier}_ci"][name][measure][rule][difficulty] if shown else None)

    columns = [(rule, difficulty) for rule in ("R40", "R11") for difficulty in DIFFICULTIES]
    columns += [("all_point", "moderate"), ("recall", "moderate")]
    header = ["Class", "Measure", "IoU", "R40 easy", "moderate", "hard", "R11 easy", "moderate", "hard"]
    table = [[*header, "All-point mod.", "Recall mod."]]
    for name in CLASSES:
        if document["objects"][name]["hard"]:
            strict = [("ap", measure) for measure in (*OVERLAPS, "aos")]
            for tier, measure in (*strict, ("ap_loose", "bev"), ("ap_loose", "3d")):
                cells = (cell(tier, name, measure, *column) for column in columns)
                table.append([name, measure.upper(), f"{_TIERS[tier][name]:.2f}", *cells])
    return table


def kitti_evaluation(
    comparison: Comparison,
    in_image: bool,
    oriented: bool,
    intervals: FrameResampling | None,
    notes: list[str],
) -> Evaluation:
    """The 2D figures need boxes `in_image`, and AOS also needs `oriented` predictions."""
    document = _document(comparison, in_image, oriented, intervals)
    if not any(counts["hard"] for counts in document["objects"].values()):
        notes.append(f"KITTI's AP is for a {', '.join(CLASSES)} in plain view, and these frames have none.")
    for name in CLASSES:
        if few := [level for level, count in document["objects"][name].items() if 0 < count <= RECALL_STEPS]:
            notes.append(
                f"{name}: {RECALL_STEPS} objects or fewer to score ({', '.join(few)}). By its own definition "
                "KITTI's AP is low on so few, even if perfect; read recall or the all-point AP instead."
            )
    headlines, headline_intervals = (
        {name: document[key][name]["3d"]["R40"]["moderate"] for name in CLASSES if key in document}
        for key in ("ap", "ap_ci")
    )
    return Evaluation(
        document, _table(document), "3D AP, moderate, R40", headlines, headline_intervals, notes
    )
