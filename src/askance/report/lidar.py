"""The page of a LiDAR audit, and the folder that holds it with its tables."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from askance.io.output import output_folder
from askance.lidar import Audit
from askance.report import birds_eye, lidar_charts, lidar_condition_charts, lidar_limits, lidar_words
from askance.report.lidar_findings import first_screen
from askance.report.lidar_ranking import MOST_RANKED
from askance.report.lidar_steps import view_command
from askance.report.page import render_page
from askance.report.summary_lidar import summary
from askance.report.verdict_files import write_verdict_files


def audit_page(audit: Audit) -> str:
    results = audit.results
    return render_page(
        "lidar.html",
        results=results,
        data=results.provenance.data,
        models=[model.name for model in results.provenance.models],
        classes=list(results.sizes),
        screen=first_screen(results, audit.cases),
        cases=sorted(audit.cases, key=lambda case: case.harm, reverse=True),
        view_command=view_command,
        charts=lidar_charts,
        condition_charts=lidar_condition_charts,
        most_ranked=MOST_RANKED,
        limits=lidar_limits,
        words=lidar_words,
        birds_eye=birds_eye,
    )


def audit_folder(out: Path | str, inputs: Iterable[Path | str] = ()) -> AbstractContextManager[Path]:
    """Enter this before a long audit, so that a folder which cannot be written is refused at once."""
    return output_folder(Path(out), "lidar audit", inputs)


def write_audit(audit: Audit, folder: Path) -> None:
    audit.write_tables(folder)
    write_verdict_files(folder, audit.results.verdict, summary(audit.results))
    (folder / "report.html").write_text(audit_page(audit), "utf-8")


def save_audit(audit: Audit, out: Path | str) -> Path:
    """Write the audit's page, results, summary and table of objects into `out`. Returns the page's path."""
    with audit_folder(out, [audit.results.provenance.data.root]) as folder:
        write_audit(audit, folder)
    return Path(out) / "report.html"
