import html
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from askance.gates.verdict import AuditVerdict, GateResult
from askance.report.first_screen import FirstScreen
from askance.report.verdict_files import Summary, Table, write_verdict_files

OUR_TAGS = {"h2", "h3", "p", "ul", "li", "strong", "details", "summary", "pre", "code"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


def write(folder, name, rows=1):
    gates = [
        GateResult(gate=name, passed=True, notes=[name]),
        GateResult(gate=name, passed=False, failures=[name] * rows),
        GateResult(gate=name, passed=False, error=name),
    ]
    table = Table(name, ["Model", "Recall"], [[name, "50"]] * rows, 1)
    summary = Summary("LiDAR audit", name, FirstScreen([], [], [name]), [table], [name], f"askance {name}")
    write_verdict_files(folder, AuditVerdict(passed=False, gates=gates), summary)
    return (folder / "summary.md").read_text("utf-8")


@pytest.mark.parametrize(
    "name",
    [
        "<img src=x> &amp; ]]>",
        "![a](b) *c* _d_ ~~e~~ snake_case",
        "a | b \\| c",
        "``` `x`",
        "- a",
        "1. a",
        "1.",
        "# a #",
        "> a",
        "---",
        "clean hazard<=10",
    ],
)
def test_users_text_stays_text(tmp_path, name):
    page = MarkdownIt().enable(["table", "strikethrough"]).render(write(tmp_path, name))
    assert set(re.findall(r"<(\w+)", page)) == OUR_TAGS
    assert html.unescape(page).count(name) == 12
    cases = ElementTree.parse(tmp_path / "junit.xml").findall("testsuite/testcase")
    assert [(case.get("name"), case[0].text) for case in cases] == [(name, name)] * 3


def test_control_characters_links_and_mentions_do_nothing(tmp_path):
    prose = write(tmp_path, "a\n# b\x00\x1b\uffff @team #12 https://a.example www.a.example").partition(
        "```"
    )[0]
    assert not re.search(r"\n# b|[\x00\x1b]|@team|#12|://|www\.", prose)
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [case[0].tag for case in suite] == ["system-out", "failure", "error"]


def test_a_long_audit_fits_in_a_comment_and_leads_with_its_failures(tmp_path):
    text = write(tmp_path, "m" * 2000, rows=500)
    assert len(text) < 65_536
    assert text.startswith("## LiDAR audit: Did not pass")
    assert text.index("**Failed") < text.index("**Passed")


def test_without_gates_nothing_has_passed(tmp_path):
    write_verdict_files(
        tmp_path, AuditVerdict(), Summary("Camera audit", "m", FirstScreen([], [], []), [], [], None)
    )
    assert [path.name for path in tmp_path.iterdir()] == ["summary.md"]
    assert "No verdict" in (tmp_path / "summary.md").read_text()
