import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from askance import camera
from askance.camera.label_check import LabelCheck
from askance.camera.labels import Labels
from askance.errors import InputError
from tests.support.camera import MODEL, ToyDetector, boxes, scene

SIZE = np.array([640, 360] * 2)


def street(seed):
    """Three cars' labels, and a fair detector's boxes, which miss the last."""
    rng = np.random.default_rng(seed)
    start = rng.uniform(0, (520, 270), (3, 2))
    cars = np.hstack([start, start + rng.uniform(30, 90, (3, 2))])
    labels = replace(Labels.checked(cars, ["car"] * 3, "labels"), image_size=(640, 360))
    return labels, boxes(cars[:2] + rng.normal(0, 1, (2, 4)))


def check(pairs, classes=None):
    checker = LabelCheck(classes)
    for _, found in checker.following(
        (camera.Frame(0, None, stored_labels=own), found) for own, found in pairs
    ):
        checker.add(found)
    return checker.finish()


@pytest.mark.parametrize(
    ("change", "more", "cause"),
    [
        (lambda box: box / SIZE, {}, "read as normalised"),
        (lambda box: np.hstack([box[:, :2], box[:, 2:] - box[:, :2]]), {}, "a corner, a width"),
        (
            lambda box: np.hstack([(box[:, :2] + box[:, 2:]) / 2, box[:, 2:] - box[:, :2]]) / SIZE,
            {},
            "a centre.*normalised",
        ),
        (lambda box: box, {"layout": "xywh"}, "two corners"),
        (lambda box: box[:, [1, 0, 3, 2]], {}, "x and y were exchanged"),
        (lambda box: box * [1, -1, 1, -1] + [0, 360, 0, 360], {}, "top to bottom"),
        (lambda box: SIZE - box, {}, "turned by 180"),
        (
            lambda box: (box / SIZE)[:, [1, 0, 3, 2]] * [1, -1, 1, -1] + [0, 1, 0, 1],
            {"normalised": True, "image_turned": True},
            "EXIF",
        ),
        (lambda box: box / 2, {"stated_size": (320, 180)}, "states 320 × 180"),
        (lambda box: box / SIZE * 300, {}, r"about (29|30)\d × (29|30)\d"),
        (lambda box: box, {"names": np.array(["2"] * 3)}, "'2' is found as 'car'"),
        (lambda box: street(99)[0].numbers, {}, "no other reading"),
    ],
)
def test_each_cause_is_named(change, more, cause):
    pairs = [
        (replace(own, numbers=change(own.numbers), **more), found) for own, found in map(street, range(6))
    ]
    with pytest.raises(InputError, match=f"{cause}.*--no-check"):
        check(pairs)


def test_a_long_run_stops_early_and_a_few_turned_images_are_noticed_among_many():
    def turned(seed):
        labels, found = street(seed)
        return replace(labels, numbers=SIZE - labels.numbers, image_turned=True), found

    pairs = map(turned, range(100))
    with pytest.raises(InputError, match="EXIF"):
        check(pairs)
    assert len(list(pairs)) == 84
    with pytest.raises(InputError, match="EXIF"):
        check([*map(street, range(40)), turned(40), turned(41)])


def test_right_labels_pass_with_a_blind_model_a_wrong_stated_size_or_other_classes():
    pairs = list(map(street, range(20)))
    assert check([(replace(own, stated_size=(1, 1)), found) for own, found in pairs]) == []
    assert check([(own, boxes([])) for own, _ in pairs], ["Car"]) == []
    signs = [(replace(street(99)[0], names=np.array(["sign"] * 3)), found) for _, found in pairs]
    assert check([*signs, (None, boxes([]))], ["car"]) == [
        "The model does not know the class of 60 labels out of 60: sign (60).",
        "The AP leaves out 1 frame without labels.",
    ]


def test_frames_whose_labels_are_empty_are_counted_where_the_model_finds_something():
    empty = Labels.checked([], [], "labels")
    [note] = check([street(0), (empty, street(1)[1]), (empty, boxes([]))])
    assert note.startswith("The labels give no object in 1 frame where")


def test_the_commands_refuse_labels_of_the_stored_image_unless_told_not_to(tmp_path, run_cli):
    tags, records, detector = Image.Exif(), [], camera.load_detector(MODEL)
    tags[0x0112] = 3
    for seed in range(3):
        stored = np.rot90(scene(seed), 2)
        Image.fromarray(stored).save(tmp_path / f"{seed}.png", exif=tags)
        corners = (
            dict(zip(("x1", "y1", "x2", "y2"), box, strict=True)) for box in detector([stored])[0].boxes
        )
        records.append(
            {"name": f"{seed}.png", "labels": [{"category": "car", "box2d": box} for box in corners]}
        )
    (labels := tmp_path / "labels.json").write_text(json.dumps(records))
    command = "camera", "attack", tmp_path, "--labels", labels, "--model", MODEL, "--attack", "brightness"
    refused = run_cli(*command, "--out", tmp_path.with_name("turned"))
    assert (refused.status, "EXIF" in refused.err, tmp_path.with_name("turned").exists()) == (2, True, False)
    assert run_cli(*command, "--out", tmp_path.with_name("turned"), "--no-check").status == 0
    with pytest.raises(InputError, match="EXIF"):
        camera.audit(
            camera.open_source(tmp_path, labels=labels), ToyDetector(), ["brightness"], monitors=["noise"]
        )
