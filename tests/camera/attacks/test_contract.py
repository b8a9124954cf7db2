"""What every attack must do. A newly registered one is tested here without being named."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from askance import camera
from askance.camera.attacks import ATTACKS, parse_attack
from askance.errors import InputError
from tests.support import camera as toy
from tests.support.camera import read_image

IMAGES = [toy.scene(0, cars=1), toy.scene(1, cars=0), toy.scene(2, cars=1)]


@pytest.fixture(params=[*ATTACKS, "python:tests.support.camera_attacks:Checkerboard"])
def name(request):
    return request.param


def attacked(out, frames, name, detector=None):
    manifest = camera.attack(frames, detector or toy.network(), name, out=out, steps=15, cache=False)
    return manifest, [read_image(out / frame.file) for frame in manifest.frames]


def test_the_manifest_tells_the_truth_about_the_saved_images(tmp_path, name):
    given = [image.copy() for image in IMAGES]
    manifest, saved = attacked(tmp_path, given, name)
    assert np.array_equal(given, IMAGES)
    assert manifest.frames[1].outcome is None
    assert np.array_equal(saved[1], IMAGES[1])
    attack, detector = parse_attack(name), camera.load_detector(toy.MODEL)
    for index in (0, 2):
        outcome = manifest.frames[index].outcome
        assert 0 < np.abs(saved[index].astype(int) - IMAGES[index]).max() == outcome.linf <= attack.bound
        clean, found = detector([IMAGES[index], saved[index]])
        aim = attack.criterion.aim(attack.goal, clean, (96, 64), 0, np.random.default_rng(0))
        assert not aim.is_met(clean)
        assert outcome.succeeded == aim.is_met(found)


def test_an_image_does_not_depend_on_the_rest_of_its_batch(tmp_path, name):
    frames = [camera.Frame(f"{index}.png", image) for index, image in enumerate(IMAGES)]
    together, alone = (
        attacked(tmp_path / "all", frames, name)[1],
        attacked(tmp_path / "one", frames[2:], name)[1],
    )
    assert np.array_equal(together[2], alone[0])


def test_it_needs_gradients_only_if_it_says_so(tmp_path, name):
    if parse_attack(name).needs_gradients:
        with pytest.raises(InputError, match="follows the model's gradient"):
            attacked(tmp_path, IMAGES, name, toy.ToyDetector())
    else:
        assert attacked(tmp_path, IMAGES, name, toy.ToyDetector())[0].summary.attempted == 2


def test_an_audit_scores_it_beside_its_baseline(name):
    results = camera.audit(IMAGES, toy.network(), [name], monitors=["paper"], steps=2).results
    attack = parse_attack(name)
    baselines = [f"{attack.baseline}-meter"] if attack.baseline else []
    assert [row.monitor for row in results.rows] == ["paper", *baselines]
    assert results.attacks[0].goal == attack.default_goal
    assert results.provenance.adaptive_attacks == [name] * attack.needs_monitor


def test_it_reaches_a_worker_with_its_settings(name):
    attack = parse_attack(name, "hide:person", steps=7)
    sent = pickle.loads(pickle.dumps(attack))
    assert (type(sent), sent.text, sent.goal, sent.steps) == (type(attack), name, attack.goal, attack.steps)


def test_attacks_are_parsed_without_pytorch():
    code = "import sys; from askance.camera.attacks import *; list(map(parse_attack, ATTACKS)); "
    subprocess.run([sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"], check=True)
