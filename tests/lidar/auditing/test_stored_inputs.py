"""A results.json as a baseline, and a manifest.json beside prediction files."""

import json
import random
import shutil
from contextlib import suppress

import pytest

from askance import lidar
from askance.errors import InputError
from tests.support.toy_detector import perfect, rigid

ODD_VALUES = [None, True, -1, 0, 10**12, 1e308, float("nan"), "", "A", "====", [], [[]], {}, {"a": 1}]


def places(content):
    """Every (container, key) within JSON content."""
    if isinstance(content, dict | list):
        for key in content if isinstance(content, dict) else range(len(content)):
            yield content, key
            yield from places(content[key])


def damaged(text, count):
    """Copies with one value dropped or replaced. Each key is as likely, however often it occurs."""
    rng = random.Random(0)
    for _ in range(count):
        content, by_key = json.loads(text), {}
        for container, key in places(content):
            by_key.setdefault(key, []).append(container)
        key = rng.choice(list(by_key))
        container = rng.choice(by_key[key])
        if rng.random() < 0.3:
            del container[key]
        else:
            container[key] = rng.choice(ODD_VALUES)
        yield json.dumps(content)


@pytest.fixture(scope="module")
def baseline(dataset):
    results = lidar.audit(dataset, perfect(), ["blind:0.2"]).results
    return results.model_copy(update={"benchmarks": []}).model_dump_json(indent=1)


@pytest.fixture(scope="module")
def worse(dataset):
    return lidar.audit(dataset, rigid(), ["blind:0.2"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_baseline_as_shells_and_editors_save_it(baseline, worse, tmp_path, encoding):
    (tmp_path / "results.json").write_text(baseline + "\n", encoding, newline="\r\n")
    assert len(lidar.regressions(worse, lidar.AuditResults.load(tmp_path))) == 1


@pytest.mark.parametrize("bits", ["", "AAAA", "/"])
def test_a_baseline_whose_bits_are_lost_cannot_pass_a_worse_model(baseline, tmp_path, bits):
    content = json.loads(baseline)
    content["rows"][1]["found_bits"] = bits
    (tmp_path / "results.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"rows\.1"):
        lidar.AuditResults.load(tmp_path)


def test_a_damaged_baseline_is_refused_or_still_fails_a_worse_model(baseline, worse, tmp_path):
    for text in damaged(baseline, 600):
        (tmp_path / "results.json").write_text(text)
        with suppress(InputError):
            earlier = lidar.AuditResults.load(tmp_path)
            assert lidar.regressions(worse, earlier) or not earlier.select(attack="blind:0.2")


def test_a_damaged_manifest_gives_only_input_errors(dataset, tmp_path):
    dataset, refused = lidar.open_dataset(dataset.root, limit=1), 0
    lidar.attack(dataset, "blind:0.2", tmp_path / "attacked")
    lidar.detect(dataset, rigid(), tmp_path / "found")
    path = tmp_path / "attacked/manifest.json"
    sets = {"clean": tmp_path / "found", path.parent: shutil.copytree(tmp_path / "found", tmp_path / "again")}
    for text in damaged(path.read_text(), 120):
        path.write_text(text)
        try:
            lidar.audit_predictions(dataset, sets)
        except InputError:
            refused += 1
    assert 0 < refused < 120
