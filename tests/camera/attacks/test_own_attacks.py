"""Attacks that users register or name as python:..."""

import json
from dataclasses import dataclass

import pytest

from askance import camera
from askance.camera import attacks
from askance.camera.attacks import Attack, Perturbed
from askance.errors import InputError
from tests.support import camera as toy
from tests.support.camera_attacks import Checkerboard

SOURCE = """
import os
from askance.camera.attacks import Attack, Perturbed, parse_attack

class Dim(Attack):
    def perturb(self, targets, detector):
        return [Perturbed(target.image // int(os.environ["DIVISOR"])) for target in targets]

def stated():
    attack = Dim()
    attack.fingerprint = os.environ["DIVISOR"]
    return attack

def built_in_class():
    attack = parse_attack("brightness")
    attack.strengths = [1 - 1 / int(os.environ["DIVISOR"])]
    return attack
"""


@pytest.fixture
def register():
    before = dict(attacks.ATTACKS)
    yield attacks.register
    for name in attacks.ATTACKS.keys() - before.keys():
        del attacks.ATTACKS[name]


def returning(change, **attributes):
    def perturb(self, targets, detector):
        return [change(target) for target in targets]

    return type("Mine", (Attack,), {"perturb": perturb, **attributes})


def test_a_registered_attack_takes_a_bound_and_keeps_its_own_goal(register):
    @dataclass(frozen=True)
    class Blue(Attack):
        default_goal = "change:car:person"

        def perturb(self, targets, detector):
            return [Perturbed(target.image[..., ::-1]) for target in targets]

    register("blue", Blue)
    frames = [camera.Frame(seed, toy.scene(seed), labels=toy.boxes(toy.BOXES)) for seed in range(3)]
    results = camera.audit(frames, toy.ToyDetector(), ["blue:200", "noise"], monitors=["paper"]).results
    assert [(own.goal, own.attempted) for own in results.attacks] == [
        ("change:car:person", 3),
        ("hide:car", 3),
    ]
    assert (results.attacks[0].successes, results.attacks[0].ap_attacked) == (3, 0)
    with pytest.raises(InputError, match="and its bound is 20"):
        camera.audit(frames, toy.ToyDetector(), ["blue:20"], monitors=["paper"])


def test_an_attack_does_not_grade_itself(tmp_path, register):
    def forge(target):
        # The target is the attack's own copy, so this cannot hide how much it changed.
        target.image[:] ^= 1
        return Perturbed(target.image)

    register("forger", returning(forge, succeeded=lambda *_: True))
    outcome = camera.attack([toy.scene(0)], toy.ToyDetector(), "forger", out=tmp_path).frames[0].outcome
    assert (outcome.succeeded, outcome.linf) == (False, 1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda target: target.image, "one Perturbed"),
        (lambda target: Perturbed(target.image / 2), "not float64"),
        (lambda target: Perturbed(target.image[1:]), r"of shape \(64, 96, 3\)"),
        (lambda target: Perturbed(target.image, harmless="none"), "not str"),
        (lambda target: 1 / 0, "the attack mine failed: ZeroDivisionError"),
    ],
)
def test_a_broken_attack_is_named_and_nothing_is_written(tmp_path, register, change, words):
    register("mine", returning(change))
    with pytest.raises(InputError, match=words):
        camera.attack([toy.scene(0)], toy.ToyDetector(), "mine", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_only_attack_classes_under_new_names_are_taken(register):
    for name, entry in (("cw", Checkerboard), ("a:b", Checkerboard), ("mine", Checkerboard())):
        with pytest.raises(InputError):
            register(name, entry)
    with pytest.raises(InputError, match=r"must return an askance\.camera\.attacks\.Attack"):
        attacks.parse_attack(toy.MODEL)


def test_own_attacks_and_checks_reach_workers(register):
    register("mine", returning(lambda target: Perturbed(toy.hidden(target.image))))
    own = "python:tests.support.camera_attacks"
    chosen, frames = ["mine", f"{own}:Unpicklable"], [toy.scene(seed) for seed in range(6)]
    results = camera.audit(
        frames, toy.MODEL, chosen, monitors=[f"{own}:CheckerboardCheck"], workers=2
    ).results
    assert [(row.attack_success, row.auc) for row in results.rows] == [(100, 100)] * 2


@pytest.mark.parametrize("command", ["attack", "audit"])
def test_an_own_attack_is_reused_only_with_a_fingerprint_or_resume(run_cli, tmp_path, monkeypatch, command):
    (tmp_path / "dim.py").write_text(SOURCE)
    images = toy.write_images(tmp_path / "images", [toy.scene(0)])
    monkeypatch.setattr(toy.ToyDetector, "fingerprint", "v1", raising=False)

    def successes(factory, divisor, *options):
        monkeypatch.setenv("DIVISOR", str(divisor))
        attack = f"python:{tmp_path}/dim.py:{factory}"
        arguments = "--model", toy.MODEL, "--attack", attack, "--recipe", "paper", "--out", tmp_path / "out"
        result = run_cli("camera", command, images, *arguments, "--json", *options)
        assert result.status == 0, result.err
        content = json.loads(result.out)
        return (content["attacks"][0] if command == "audit" else content["summary"])["successes"]

    for factory in ("Dim", "built_in_class", "stated"):
        assert [successes(factory, 9), successes(factory, 1)] == [1, 0]
    assert [successes("Dim", 9), successes("Dim", 1, "--resume")] == [1, 1]
    monkeypatch.setattr(
        f"{type(attacks.parse_attack(f'python:{tmp_path}/dim.py:Dim')).__module__}.Dim.perturb", None
    )
    assert successes("stated", 9) == 1
