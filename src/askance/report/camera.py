"""The page of a camera audit, and the folder that holds it."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from askance.camera.auditing.audit import Audit
from askance.camera.auditing.outcomes import ImageResult, Outcomes
from askance.camera.auditing.results import AuditResults
from askance.io.output import output_folder
from askance.report import camera_charts, camera_words
from askance.report.first_screen import FirstScreen
from askance.report.page import number, render_page
from askance.report.verdict_files import Summary, Table, span, write_verdict_files
from askance.text import counted


def _examples(outcomes: Outcomes, attacks: Iterable[str]) -> list[tuple[str, str, ImageResult, ImageResult]]:
    """The attack, the frame's name, and the clean and attacked results, for each frame that has pictures."""
    return [
        (attack, name, clean, attacked)
        for attack in attacks
        for name, clean, attacked in zip(
            outcomes.counter.names, outcomes.clean, outcomes.attacked(attack), strict=True
        )
        if attacked and attacked.pictures
    ]


def audit_page(audit: Audit) -> str:
    results = audit.results
    return render_page(
        "camera.html",
        results=results,
        provenance=results.provenance,
        examples=_examples(audit.outcomes, [summary.attack for summary in results.attacks]),
        charts=camera_charts,
        words=camera_words,
    )


def summary(results: AuditResults) -> Summary:
    """The audit in brief, for the terminal and `summary.md`."""
    header = ["Attack", "Monitor", "Successes", "Accuracy", "95% interval", "Best threshold", "AUC"]
    rows = [
        [
            row.attack,
            row.monitor,
            f"{row.positives:,}",
            number(row.accuracy),
            span(row.accuracy_ci),
            *map(number, (row.best_threshold_accuracy, row.auc, row.tpr, row.fpr)),
        ]
        for row in results.rows
    ]
    made = results.provenance
    return Summary(
        "Camera audit",
        f"{made.model.name} on {counted(made.frames, 'frame')} of {made.source}.",
        FirstScreen([], [], context=camera_words.sentences(results)),
        [Table("Figures", [*header, "Caught", "False"], rows, text_columns=2)],
        results.notes,
        made.command,
    )


def audit_folder(out: Path | str, inputs: Iterable[Path | str] = ()) -> AbstractContextManager[Path]:
    """Enter this before a long audit, so that a folder which cannot be written is refused at once."""
    return output_folder(Path(out), "camera audit", inputs)


def write_audit(audit: Audit, folder: Path) -> None:
    audit.write_tables(folder)
    (folder / "report.html").write_text(audit_page(audit), "utf-8")
    write_verdict_files(folder, audit.results.verdict, summary(audit.results))


def save_audit(audit: Audit, out: Path | str) -> Path:
    """Write the report, the results, the table of frames and the verdict into `out`. Returns the page."""
    with audit_folder(out, audit.inputs) as folder:
        write_audit(audit, folder)
    return Path(out) / "report.html"
