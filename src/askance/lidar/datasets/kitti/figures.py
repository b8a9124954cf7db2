"""KITTI's benchmark figures as a document and a table."""

from typing import Any

from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, percent_cell
from askance.metrics import kitti as benchmark
from askance.metrics.kitti import CLASSES, DIFFICULTIES, OVERLAPS, RECALL_STEPS, Comparison, Curve


def _put(document: dict[str, Any], path: tuple[str, ...], value: object) -> None:
    for key in path[:-1]:
        document = document.setdefault(key, {})
    document[path[-1]] = value


def _curve_entries(curve: Curve, intervals: FrameResampling | None) -> dict[str, dict[str, Any]]:
    """Each of `Figures` by name: its value under "" and, if asked for, its interval under "_ci"."""
    figures = curve.figures()
    if figures is None:
        return {name: dict.fromkeys(["", "_ci"] if intervals else [""]) for name in benchmark.Figures._fields}
    entries: dict[str, dict[str, Any]] = {name: {"": value} for name, value in figures._asdict().items()}
    if intervals is not None:
        replicated = curve.replicated(intervals.frame_units, intervals.resampling.draws)
        for entry, column in zip(entries.values(), replicated.T, strict=True):
            entry["_ci"] = intervals.percent_interval(column, entry[""], curve.object_frames)
    return entries


def _document(
    comparison: Comparison, in_image: bool, oriented: bool, intervals: FrameResampling | None
) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for name in CLASSES:
        for difficulty in DIFFICULTIES:
            for overlap in OVERLAPS:
                for tier, ious in (("ap", benchmark.STRICT_IOU), ("ap_loose", benchmark.LOOSE_IOU)):
                    if tier == "ap" or overlap != "2d":
                        curve = comparison.curve(name, difficulty, overlap, ious[name])
                        entries = _curve_entries(curve, intervals)
                    places = {(overlap, rule): rule.lower() for rule in ("R11", "R40", "all_point", "recall")}
                    if overlap == "2d":
                        places |= {("aos", rule): f"orientation_{rule.lower()}" for rule in ("R11", "R40")}
                    for (measure, rule), figure in places.items():
                        known = {"2d": in_image, "aos": in_image and oriented}.get(measure, True)
                        for suffix, value in entries[figure].items():
                            _put(
                                document,
                                (tier + suffix, name, measure, rule, difficulty),
                                value if known else None,
                            )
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
            strict = [("ap", measure, benchmark.STRICT_IOU[name]) for measure in (*OVERLAPS, "aos")]
            loose = [("ap_loose", measure, benchmark.LOOSE_IOU[name]) for measure in ("bev", "3d")]
            for tier, measure, iou in strict + loose:
                cells = (cell(tier, name, measure, *column) for column in columns)
                table.append([name, measure.upper(), f"{iou:.2f}", *cells])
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
