"""`summary.md` for a pull request and `junit.xml` for a CI server, which the audits of both sensors write."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from askance.gates.verdict import AuditVerdict
from askance.metrics.intervals import Interval
from askance.report.first_screen import FirstScreen, Step
from askance.report.page import number
from askance.text import printable

# GitHub refuses a comment of over 65,536 characters.
_MAX_SUMMARY, _MAX_ROWS, _MAX_ITEMS = 60_000, 60, 12
# What Markdown, or GitHub's and GitLab's additions to it (links, maths, emoji), would not show as it stands.
_MARKUP = re.compile(r"[\\`*\[\]|~$#{]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/|(?<=www)\.|^[-+](?!\d)|:(?=[\w+-]+:)")
# A mention or a reference notifies people even when it is escaped, but not with an invisible joiner in it.
_MENTION = re.compile(r"[@#!](?=\w)")


class Table(NamedTuple):
    """Figures as text, for the terminal and the summary."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: How many columns hold names. The rest hold numbers.
    text_columns: int


def span(interval: Interval | None, decimals: int = 1) -> str:
    """An interval as a table's cell."""
    return " to ".join(number(end, decimals) for end in interval) if interval else number(None)


def _one_line(text: str) -> str:
    """XML 1.0 can hold neither control characters nor these two code points."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(" ".join(text.split())))


def _markdown(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", _MENTION.sub("\\g<0>\u2060", _one_line(text)))
    # A number and a full stop would begin a list.
    escaped = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _items(texts: Sequence[str], indent: str = "", most: int = _MAX_ITEMS) -> Iterator[str]:
    yield from (f"{indent}- {_markdown(text)}" for text in texts[:most])
    if len(texts) > most:
        yield f"{indent}- And {len(texts) - most:,} more, in `results.json`."


def _table(table: Table) -> Iterator[str]:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(_markdown, cells))} |"

    yield from ("", f"### {_markdown(table.title)}", "", "<details><summary>Table</summary>", "")
    yield line(table.header)
    yield "|---" * table.text_columns + "|--:" * (len(table.header) - table.text_columns) + "|"
    yield from map(line, table.rows[:_MAX_ROWS])
    if len(table.rows) > _MAX_ROWS:
        yield from ("", f"And {len(table.rows) - _MAX_ROWS:,} more rows, in `results.json`.")
    yield from ("", "</details>")


class Summary(NamedTuple):
    """What `summary.md` says besides the verdict."""

    #: Such as "LiDAR audit".
    kind: str
    #: What was audited, and on which data.
    subject: str
    screen: FirstScreen
    tables: Sequence[Table]
    notes: Sequence[str]
    command: str | None


def _summary_lines(verdict: AuditVerdict, summary: Summary) -> Iterator[str]:
    yield from (f"## {summary.kind}: {verdict.headline}", "", _markdown(summary.subject))
    yield from [""] if verdict.gates else []
    for gate in sorted(verdict.gates, key=lambda gate: gate.passed):
        yield f"- **{gate.status}:** {_markdown(gate.gate)}"
        yield from (*_items(gate.reasons, "  "), *_items(gate.notes, "  "))
    screen = summary.screen
    findings = [*(f"{finding.claim} {finding.detail}" for finding in screen.findings), *screen.context]
    for title, texts in (("Findings", findings), ("Notes", summary.notes)):
        # The last findings say what could not be judged, so two models' must all fit.
        yield from ("", f"### {title}", "", *_items(texts, most=2 * _MAX_ITEMS)) if texts else ()
    for table in summary.tables:
        yield from _table(table)
    steps = list(screen.steps)
    if summary.command and all(step.command != summary.command for step in steps):
        steps.append(Step("To repeat this audit:", summary.command))
    yield from ("", "### What to do next") if steps else ()
    for step in steps:
        yield from ("", _markdown(step.text))
        if step.command:
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", step.command))])
            yield from ("", f"{fence}sh", printable(step.command), fence)


def _junit(verdict: AuditVerdict, suite_name: str) -> bytes:
    """One test case for each gate. A gate that could not be judged is an error."""
    errors = sum(gate.error is not None for gate in verdict.gates)
    failures = sum(not gate.passed for gate in verdict.gates) - errors
    counts = {"tests": str(len(verdict.gates)), "failures": str(failures), "errors": str(errors)}
    # Gates take no time to speak of, but some schemas of the format demand one.
    root = ElementTree.Element("testsuites", counts, time="0")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=suite_name, time="0")
    for gate in verdict.gates:
        name = _one_line(gate.gate)
        case = ElementTree.SubElement(suite, "testcase", classname=suite_name, name=name, time="0")
        if reasons := list(map(_one_line, gate.reasons)):
            kind = "error" if gate.error else "failure"
            ElementTree.SubElement(case, kind, message=reasons[0]).text = "\n".join(reasons)
        if gate.notes:
            ElementTree.SubElement(case, "system-out").text = "\n".join(map(_one_line, gate.notes))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def write_verdict_files(folder: Path, verdict: AuditVerdict, summary: Summary) -> None:
    """Write `summary.md` and, if there are gates, `junit.xml`."""
    text = "\n".join(_summary_lines(verdict, summary))
    if len(text) > _MAX_SUMMARY:
        text = text[:_MAX_SUMMARY].rpartition("\n")[0] + "\n\nThe rest is in `results.json`."
    (folder / "summary.md").write_text(text + "\n", "utf-8")
    if verdict.gates:
        (folder / "junit.xml").write_bytes(_junit(verdict, f"Askance {summary.kind}"))
