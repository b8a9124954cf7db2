import pytest

from askance import lidar
from askance.report.lidar import save_audit
from askance.report.lidar_words import sentences
from tests.support.toy_detector import ToyDetector, perfect, rigid, write_toy_kitti

MARKUP = "<img/src=x/onerror=alert(1)><b>{{7*7}}%{x}"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return lidar.open_dataset(write_toy_kitti(tmp_path_factory.mktemp("data") / "kitti", frames=8, drives=8))


def test_the_page_of_two_models(dataset, tmp_path, open_page):
    audit = lidar.audit(dataset, {"rigid": rigid(), "perfect": perfect()}, scaling="paper")
    page = open_page(save_audit(audit, tmp_path / "out"))
    assert page.locator("h1 span").all_inner_texts() == [
        "rigid keeps 90% of its Car recall for objects from 11% smaller to 11% larger.",
        "perfect keeps 90% of its Car recall at every size tested, "
        "for objects from 40% smaller to 40% larger.",
    ]
    assert page.locator("h2").all_inner_texts() == [
        "Recall against scale",
        "By class",
        "Predicted against true size",
        "Mis-sized against vanished",
        "Each object's safe range",
        "By range",
        "Object sizes",
        "Attacks",
        "Worst cases",
        "Rerun this audit",
    ]
    drawn = page.evaluate("document.querySelector('.chart').data.find(trace => trace.name == 'rigid').y")
    assert drawn == [0] * 4 + [100] * 5 + [0] * 4
    assert page.locator("table.attacks tbody tr").count() == len(audit.rows)
    assert page.locator(".case svg polygon").count() >= 4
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
        dataset, {f"</script>{MARKUP}": ToyDetector(label=MARKUP)}, ["blind:-0.3", "model:0.3"]
    )
    page = open_page(save_audit(audit, tmp_path / "out"))
    assert page.inner_text("h1").startswith(f"</script>{MARKUP}")
    assert page.locator("main img, main i, h1 b, h3 b, td b").count() == 0
    assert page.locator(".legendtext").first.text_content() == f"</script>{MARKUP}"


def test_a_page_with_nothing_found_and_no_attack(dataset, tmp_path, open_page):
    audit = lidar.audit(dataset, {"tram": ToyDetector(label="Tram")}, [], check=False)
    assert "finds none" in open_page(save_audit(audit, tmp_path / "out")).inner_text("h1")


@pytest.mark.parametrize(
    ("attacks", "ending"),
    [
        (["blind:0.1", "blind:0.2"], "from their real size to 11% larger; smaller sizes were not tested."),
        (
            ["blind:-0.3", "blind:0.3"],
            "at none of the changed sizes tested; it fails already at −30% and +30%.",
        ),
        (["model:0.2"], "finds 100% of the Car objects, and 0% under model:0.2."),
    ],
)
def test_the_finding_claims_no_more_than_was_tested(dataset, attacks, ending):
    [sentence] = sentences(lidar.audit(dataset, rigid(), attacks, scaling="paper").results)
    assert sentence.endswith(ending)
