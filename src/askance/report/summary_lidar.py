"""A LiDAR audit in brief, for the terminal and `summary.md`."""

from collections.abc import Iterator
from itertools import groupby

from askance.lidar.auditing.results import AuditResults, Difference
from askance.report.lidar_findings import first_screen
from askance.report.lidar_limits import limits_table
from askance.report.page import number
from askance.report.verdict_files import Summary, Table, span
from askance.text import counted

_PAIRED = {"hazard": "Hazard", "recall": "Recall", "phantoms_per_frame": "Phantoms", "ap": "AP"}


def _figures(results: AuditResults) -> Table:
    # Without labels, the figure is the share of the detector's own clean boxes that it still finds.
    recall = "Recall" if results.labelled else "Own boxes kept"
    header = ["Model", "Class", "Attack", "Objects", "Hazard", "95% interval", "Phantoms"]
    rows = [
        [
            row.model,
            row.class_name,
            row.attack,
            f"{row.objects:,}",
            number(row.hazard),
            span(row.hazard_ci),
            number(row.phantoms_per_frame, 2),
            number(row.recall),
            span(row.recall_ci),
            number(row.asr),
            number(row.ap),
        ]
        for row in results.rows
    ]
    return Table("Figures", [*header, recall, "95% interval", "ASR", "AP"], rows, text_columns=3)


def _cells(figure: str, paired: Difference | None) -> list[str]:
    if paired is None:
        return [number(None)] * 3
    decimals = 2 if figure == "phantoms_per_frame" else 1
    difference = f"{paired.difference:+.{decimals}f}"
    return [difference, span(paired.difference_ci, decimals), f"{paired.won}/{paired.lost}"]


def _comparisons(results: AuditResults) -> Iterator[Table]:
    header = [
        "Class",
        "Attack",
        *(cell for name in _PAIRED.values() for cell in (name, "95% interval", "Won/lost")),
    ]
    # AP comes last, and has no objects won and lost.
    for (model, other), group in groupby(results.comparisons, lambda each: (each.model, each.other)):
        rows = [
            [
                each.class_name,
                each.attack,
                *(cell for key in _PAIRED for cell in _cells(key, each.figures.get(key))),
            ][:-1]
            for each in group
        ]
        yield Table(f"The change from {other} to {model}, in pairs", header[:-1], rows, text_columns=2)


def summary(results: AuditResults) -> Summary:
    made = results.provenance
    models = ", ".join(model.name for model in made.models)
    return Summary(
        "LiDAR audit",
        f"{models} on {counted(made.data.frames, 'frame')} of {made.data.root}.",
        first_screen(results),
        [_figures(results), *([limits_table(results)] if results.resilience else []), *_comparisons(results)],
        results.notes,
        made.command,
    )
