"""A LiDAR audit in brief, for the terminal and `summary.md`."""

from askance.lidar.auditing.results import AuditResults
from askance.report.lidar_words import sentences
from askance.report.page import number
from askance.report.verdict_files import Summary, Table, span
from askance.text import counted


def _figures(results: AuditResults) -> Table:
    # Without labels, the figure is the share of the detector's own clean boxes that it still finds.
    recall = "Recall" if results.labelled else "Own boxes kept"
    header = ["Model", "Class", "Attack", "Objects", recall, "95% interval", "ASR", "Mean |sigma|", "AP"]
    rows = [
        [
            row.model,
            row.class_name,
            row.attack,
            f"{row.objects:,}",
            number(row.recall),
            span(row.recall_ci),
            number(row.asr),
            number(row.mean_abs_sigma, 3),
            number(row.ap),
        ]
        for row in results.rows
    ]
    return Table("Figures", header, rows, text_columns=3)


def summary(results: AuditResults) -> Summary:
    made = results.provenance
    models = ", ".join(model.name for model in made.models)
    return Summary(
        "LiDAR audit",
        f"{models} on {counted(made.data.frames, 'frame')} of {made.data.root}.",
        sentences(results),
        [_figures(results)],
        results.notes,
        made.command,
    )
