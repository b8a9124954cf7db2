import pytest

from askance import lidar
from askance.report.lidar import save_audit
from askance.report.lidar_findings import first_screen
from tests.support.toy_detector import ToyDetector, perfect, rigid, write_toy_kitti

MARKUP = "<img/src=x/onerror=alert(1)><b>{{7*7}}%{x}"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return lidar.open_dataset(write_toy_kitti(tmp_path_factory.mktemp("data") / "kitti", frames=8, drives=8))


def test_the_page_of_two_models(dataset, tmp_path, open_page):
    attacks = ["blind:-0.3", "blind:0.05", "blind:0.3", "blind:0.2,0,0", "blind:0,0,0.2", "model:0.2"]
    audit = lidar.audit(dataset, {"rigid": rigid(), "perfect": perfect()}, attacks, scaling="paper")
    page = open_page(save_audit(audit, tmp_path / "out"))
    findings = first_screen(audit.results).findings
    assert page.locator("#findings b").all_inner_texts() == [finding.claim for finding in findings]
    for part in ("#no-verdict", "#findings", "#steps"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < 720

    def drawn(title):
        chart = page.locator(f"h3:text-is('{title}') + .chart").first
        return chart.evaluate("chart => chart.data.find(trace => trace.name == 'rigid').y")

    assert drawn("Car hazards within 40 m") == [0, 0, 0, 100]
    assert drawn("Car recall") == [0, 100, 100, 0]
    assert drawn("Car hazards within 40 m, length only") == [0, 100]
    assert drawn("Car hazards within 40 m, height only") == [0, 0]
    ranked = page.locator(".chart").first.locator(".ytick").all_text_contents()
    assert set(ranked[:2]) == {"blind:0.3", "blind:0.2,0,0"}
    assert page.locator("#apart tbody tr").first.inner_text().split() == [
        "Car",
        "rigid",
        "24",
        "16",
        "8",
        "0",
        "0",
    ]
    for table in ("harm", "attacks"):
        assert page.locator(f"table.{table} tbody tr").count() == len(audit.rows)
    grown = page.locator("table.compared tbody tr", has_text="blind:0.3").locator("td").all_inner_texts()
    assert (grown[1].split()[0], grown[2]) == ("-100.0", "16 / 0")
    assert "0% for perfect and 100% for rigid, with 16 objects won and 0 lost" in page.inner_text(".context")
    # A box of 4 m on a car of 5.2 m ends 0.6 m short.
    assert "reported too far under blind:0.3 (×1.3)" in page.inner_text(".case h3")
    assert "error 0.60 m, score 0.90" in page.inner_text(".case")
    assert audit.results.provenance.data.sha256 in page.inner_text("main")
    page.set_viewport_size({"width": 400, "height": 800})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_users_text_stays_text(tmp_path, open_page):
    root = write_toy_kitti(tmp_path / "<i>kitti", frames=4, name=MARKUP)
    for path in root.glob("training/*/000000.*"):
        path.rename(path.with_stem("<b>0"))
    dataset = lidar.open_dataset(root, "all")
    audit = lidar.audit(
        dataset, {f"</script>{MARKUP}": ToyDetector(label=MARKUP)}, ["blind:0.3", "model:0.3"]
    )
    page = open_page(save_audit(audit, tmp_path / "out"))
    assert f"</script>{MARKUP}" in page.inner_text("#findings b")
    assert page.locator("main img, main i, h1 b, h3 b, td.text b, b b, .context b").count() == 0
    assert f"</script>{MARKUP}" in page.locator(".legendtext").all_text_contents()


def test_a_page_with_nothing_found_and_no_attack(dataset, tmp_path, open_page):
    audit = lidar.audit(dataset, {"tram": ToyDetector(label="Tram")}, [], check=False)
    page = open_page(save_audit(audit, tmp_path / "out"))
    assert "gives the wrong class to 100% of the Car objects" in page.inner_text("#findings")
    assert "tram finds nothing" in page.inner_text("#steps")
