import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from askance import camera
from askance.camera.attacks import SHIFTED_BOX, Aim, Goal
from askance.camera.attacks.white_box import PGD
from askance.errors import InputError
from askance.geometry import iou_2d
from tests.support import camera as toy
from tests.support.camera import read_image


def attacked(out, images, detector, kind, **options):
    """The manifest, and the images as they are read back from disk."""
    manifest = camera.attack(images, detector, kind, out=out, **options)
    return manifest, [read_image(out / frame.file) for frame in manifest.frames]


def change(image, clean):
    return np.abs(image.astype(int) - clean)


@pytest.fixture(scope="module")
def yolo(real_data):
    return camera.load_detector(real_data / "darknet/yolo-fastest-1.1-xl.weights", device="cpu")


@pytest.fixture(scope="module")
def street(real_data):
    return read_image(real_data / "bdd100k/images/100k/train/0000f77c-6257be58.jpg")[::2, ::2].copy()


@pytest.mark.parametrize("kind", ["cw", "pgd", "pgd:3:early", "patch", "adaptive"])
def test_each_attack_hides_cars_within_its_bound_in_the_saved_image(tmp_path, kind):
    images, detector = [toy.scene(0, cars=1), toy.scene(1, cars=0), toy.scene(2, cars=1)], toy.network()
    manifest, saved = attacked(tmp_path, images, detector, kind, steps=15)
    assert (manifest.summary.attempted, manifest.summary.successes) == (2, 2)
    assert [len(found.of_class("car")) for _, found in camera.detect(saved, toy.ToyDetector())] == [0, 0, 0]
    assert (manifest.frames[1].outcome, change(saved[1], images[1]).max()) == (None, 0)
    for index in (0, 2):
        assert (
            0
            < change(saved[index], images[index]).max()
            == manifest.frames[index].outcome.linf
            <= manifest.bound
        )


def test_cw_shrinks_its_bound_to_the_least_that_pgd_can_use(tmp_path):
    image = toy.scene(3)
    size = attacked(tmp_path / "cw", [image], toy.network(), "cw:16")[0].frames[0].outcome.linf
    assert size == 2
    assert attacked(tmp_path / "pgd", [image], toy.network(), f"pgd:{size - 1}")[0].summary.successes == 0


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_model_in_training_mode_comes_back_unchanged(tmp_path, wrapped):
    model = toy.network().train()
    given = (
        SimpleNamespace(net=model, candidates=model.candidates, class_names=toy.NAMES) if wrapped else model
    )
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert attacked(tmp_path, [toy.scene(0)], given, "cw")[0].summary.successes == 1
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
    assert all(module.training for module in model.modules())
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())


def test_attacked_images_are_cached_until_anything_changes(tmp_path, monkeypatch):
    calls, perturb = [], PGD.perturb
    monkeypatch.setattr(PGD, "perturb", lambda *arguments: calls.append(1) or perturb(*arguments))
    model, image = toy.network(), toy.scene(0)
    model.fingerprint = "v1"

    def ran(images=(image,), kind="pgd", **options):
        calls.clear()
        saved = attacked(tmp_path, list(images), model, kind, **{"steps": 3} | options)[1]
        return bool(calls), saved[0].tobytes()

    first = ran()
    assert (first[0], ran()) == (True, (False, first[1]))
    for other in (
        {"images": [image ^ 1]},
        {"kind": "pgd:5"},
        {"steps": 4},
        {"goal": "change:car:person"},
        {"cache": False},
    ):
        assert ran(**other)[0], other
    model.fingerprint = "v2"
    assert ran()[0]


@pytest.mark.parametrize("kind", ["noise", "brightness"])
def test_noise_and_darkening_stop_at_the_least_that_works(tmp_path, yolo, street, kind):
    [clean] = yolo([street])
    _, [halved] = attacked(tmp_path, [street], yolo, kind)
    _, [least] = attacked(tmp_path, [street], yolo, kind, protocol="paper")
    assert len(yolo([halved])[0].of_class("car")) <= len(clean.of_class("car")) / 2
    assert len(yolo([least])[0]) != len(clean)
    assert change(least, street).mean() <= change(halved, street).mean()


def test_cw_hides_real_cars_from_yolo_and_shows_the_cost_in_ap(tmp_path, yolo, real_data):
    manifest, saved = attacked(tmp_path, real_data / "bdd100k", yolo, "cw", limit=1)
    summary = manifest.summary
    assert (summary.successes, summary.median_linf, len(yolo(saved)[0].of_class("car"))) == (1, 1, 0)
    assert summary.ap_attacked <= summary.ap_clean == 100
    assert json.loads((tmp_path / "manifest.json").read_text())["frames"][0]["file"].endswith("6257be58.png")


def test_a_patch_stays_on_the_largest_car(tmp_path, yolo, street):
    cars = yolo([street])[0].of_class("car")
    victim = cars.boxes[cars.areas.argmax()]
    _, [saved] = attacked(tmp_path, [street], yolo, "patch")
    rows, columns = np.nonzero(change(saved, street).any(axis=2))
    sticker = [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    assert iou_2d(sticker, [victim])[0, 0] == pytest.approx(0.25, abs=0.01)
    assert iou_2d(yolo([saved])[0].of_class("car").boxes, [victim]).max(initial=0) <= 0.3


def test_a_hijack_moves_the_box_as_far_as_a_tracker_follows(tmp_path, yolo, street):
    cars = yolo([street])[0].of_class("car")
    manifest, [saved] = attacked(tmp_path, [street], yolo, "hijack")
    assert manifest.summary.successes == 1
    assert (
        0.2 < iou_2d(yolo([saved])[0].of_class("car").boxes, cars.boxes[[cars.areas.argmax()]]).max() < 0.75
    )


@pytest.mark.parametrize("goal", ["phantom:person", "change:car:person"])
def test_the_other_goals(tmp_path, yolo, street, goal):
    manifest, [saved] = attacked(tmp_path, [street], yolo, "pgd:12:early", goal=goal)
    name = goal.rpartition(":")[2]
    assert manifest.summary.successes == 1
    assert len(yolo([street])[0].of_class(name)) == 0 < len(yolo([saved])[0].of_class(name))


def test_aims_are_judged_on_place_and_class():
    here, there = [0, 0, 10, 10], [4, 0, 14, 10]
    drag = SHIFTED_BOX.aim(Goal(), toy.boxes([here]), (100, 100), 0, np.random.default_rng(0))
    assert drag.is_met(toy.boxes([there]))
    assert not any(
        map(drag.is_met, (toy.boxes([here]), toy.boxes([here, there]), toy.boxes([there], labels="bus")))
    )
    assert Aim("car").is_met(toy.boxes([here], labels="bus"))
    assert not Aim("car").is_met(toy.boxes([here], labels="Car"))


def test_names_that_collide_lose_no_frame(tmp_path):
    folder = toy.write_images(tmp_path / "in", [toy.scene(0)])
    (folder / "frame0.bmp").write_bytes((folder / "frame0.png").read_bytes())
    manifest, _ = attacked(tmp_path / "out", folder, toy.ToyDetector(), "noise")
    assert len({frame.file for frame in manifest.frames}) == 2
    with pytest.raises(InputError, match="would overwrite the input"):
        camera.attack(folder, toy.ToyDetector(), "noise", out=tmp_path)


@pytest.mark.parametrize(
    ("kind", "goal"),
    [("fgsm", "hide:car"), ("pgd:0", "hide:car"), ("pgd:0.5", "hide:car"), ("noise:9", "hide:car"),
     ("cw", "hide"), ("noise", "phantom:car"), ("hijack", "change:car:person"), ("cw", "hide:tram")],
)  # fmt: skip
def test_bad_attacks_are_refused_before_anything_is_written(tmp_path, kind, goal):
    with pytest.raises(InputError):
        camera.attack([toy.scene(0)], toy.network(), kind, goal=goal, out=tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_no_frames_name_leads_out_of_the_folder(tmp_path):
    manifest, _ = attacked(tmp_path / "out", [camera.Frame(7, toy.scene(0))], toy.ToyDetector(), "noise")
    assert manifest.frames[0].file == "000007.png"
    for name in ("../escaped.png", f"{tmp_path}/escaped.png"):
        with pytest.raises(InputError, match="leaves"):
            attacked(tmp_path / "out", [camera.Frame(name, toy.scene(0))], toy.ToyDetector(), "noise")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_an_attack_follows_a_model_that_wants_bgr(tmp_path):
    net = toy.network()
    bgr = SimpleNamespace(
        net=net,
        candidates=lambda batch: net.candidates(batch.flip(1)),
        class_names=toy.NAMES,
        channel_order="bgr",
    )
    expected = attacked(tmp_path, [toy.scene(0)], net, "cw")[1]
    assert np.array_equal(attacked(tmp_path, [toy.scene(0)], bgr, "cw")[1], expected)
