import json

import numpy as np
import pytest

from askance import camera
from askance.camera.attacks.summary import Matches
from askance.camera.images import encoded
from askance.errors import InputError
from tests.support.camera import boxes

PNG = encoded(np.zeros((50, 100, 3), np.uint8), ".png")
# A car from (10, 20) to (50, 30).
CAR, FOUND = "1 0.3 0.5 0.4 0.2\n", [("car", [10, 20, 50, 30])]
NAMES = "names: [person, car]\n"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def labelled(source, **options):
    return [
        None if own is None else list(zip(own.labels.tolist(), own.boxes.round(6).tolist(), strict=True))
        for own in (frame.labels for frame in camera.open_source(source, **options))
    ]


def standard(settings, label=CAR):
    images = dict.fromkeys(["images/val/a.png", "images/val/b.png", "images/train/b.png"], PNG)
    return images | {"labels/val/a.txt": label, "labels/train/b.txt": CAR} | settings


def beside(folder, labels=None):
    return {f"{folder}/a.png": PNG, f"{folder}/b.png": PNG, f"{labels or folder}/a.txt": CAR}


@pytest.mark.parametrize(
    ("files", "source", "labels"),
    [
        *(
            (standard({"data.yaml": f"train: images/train\nval: images/val\n{NAMES}"}), source, labels)
            for source, labels in [
                ("", None),
                ("data.yaml", None),
                ("images/val", None),
                ("images/val", "data.yaml"),
                ("images/val", "labels"),
                ("images/val", "labels/val"),
            ]
        ),
        (
            standard({"a.yml": "\ufeffnames:\r\n  1: car\r\npath: /far/away\r\nval: [images/val]\r\n"}),
            "",
            None,
        ),
        (
            standard(
                {
                    "data.yaml": f"val: v.txt\n{NAMES}",
                    "v.txt": "./images/val/a.png\nC:\\x\\images\\val\\b.png",
                }
            ),
            "",
            None,
        ),
        (
            standard({"classes.txt": "person\r\ncar\r\n"}, "\ufeff1.0\t0.1 0.4 0.5 0.4 0.3 0.6\r\n\r\n"),
            "images/val",
            None,
        ),
        (
            standard({"data.yaml": f"val: images/val\nkpt_shape: [1, 3]\n{NAMES}"}, f"{CAR[:-1]} 0.9 0.9 2"),
            "",
            None,
        ),
        (beside("valid/images", "valid/labels") | {"data.yaml": f"val: ../valid/images\n{NAMES}"}, "", None),
        (beside("images/100k/val", "labels/100k/val") | {"classes.txt": "person\ncar"}, "", None),
        (
            standard({"data.yaml": "{val: images/val, names: [person, car]}", "camera.yaml": "%YAML:1.0"}),
            "",
            None,
        ),
        (beside("obj") | {"obj/classes.txt": "person\ncar"}, "obj", None),
        (beside("pictures", "boxes") | {"boxes/classes.txt": "person\ncar"}, "pictures", "boxes"),
    ],
)
def test_yolo_layouts_give_the_same_boxes_and_no_file_means_no_objects(tmp_path, files, source, labels):
    write(tmp_path, files)
    assert labelled(tmp_path / source, labels=tmp_path / labels if labels else True) == [FOUND, []]


def test_text_that_is_no_yolo_label_and_splits_without_labels_are_unlabelled(tmp_path):
    write(tmp_path, {"a/a.png": PNG, "a/a.txt": "1695.2", "b/images/a.png": PNG, "b/labels/a.txt": "Car 0 0"})
    assert labelled(tmp_path / "a") == labelled(tmp_path / "b") == [None]
    write(tmp_path / "c", standard({"images/test/c.png": PNG, "classes.txt": "person\ncar"}))
    assert labelled(tmp_path / "c") == [None, FOUND, FOUND, []]


@pytest.mark.parametrize(
    ("label", "split", "cause"),
    [
        ("1 30 25 40 10", "images/val", "not pixels"),
        ("1 nan 0.5 0.1 0.1", "images/val", "fractions"),
        ("2 0.3 0.5 0.4 0.2", "images/val", "no class has the number 2"),
        ("1 0.3 0.5 0.4 0.2 0.9", "images/val", r"a\.txt, line 1, .*polygon"),
        (CAR, "../../elsewhere", "not in its folder"),
    ],
)
def test_faulty_yolo_files_are_named(tmp_path, label, split, cause):
    with pytest.raises(InputError, match=cause):
        labelled(write(tmp_path, standard({"data.yaml": f"val: {split}\n{NAMES}"}, label)))


def coco(*names, **changes):
    """The first image has a car and a crowd of cars."""
    car = {"id": 1, "image_id": 7, "category_id": 30, "bbox": [10, 20, 40, 10], "area": 400, "iscrowd": 0}
    crowd = car | {"id": 2, "bbox": [60, 0, 40, 50], "iscrowd": 1}
    return json.dumps(
        {
            "images": [{"id": 7 + number, "file_name": name} for number, name in enumerate(names)],
            "annotations": [car | changes, crowd],
            "categories": [{"id": 30, "name": "car"}, {"id": 0, "name": "things"}],
        }
    )


@pytest.mark.parametrize(
    "names", [("x/cam/a.png", "y/cam/a.png"), ("D:\\set\\x\\cam\\a.jpg", "D:\\set\\y\\cam\\a.jpg")]
)
def test_coco_images_are_found_by_their_folders(tmp_path, names):
    write(
        tmp_path, {f"{drive}/cam/a.png": PNG for drive in "xyz"} | {"l/coco.json": coco(*names, image_id="7")}
    )
    assert labelled(tmp_path, labels=tmp_path / "l") == [FOUND, [], None]


def test_roboflow_and_official_coco_layouts(tmp_path):
    files = {
        **dict.fromkeys(["train/a.png", "valid/a.png"], PNG),
        **dict.fromkeys(["valid/_annotations.coco.json", "annotations/instances_valid.json"], coco("a.png")),
        **dict.fromkeys(
            ["train/_annotations.coco.json", "annotations/instances_train.json"], coco("b.png", "a.png")
        ),
    }
    assert labelled(write(tmp_path, files)) == [FOUND]
    assert labelled(tmp_path, split="train") == [[]]
    assert labelled(tmp_path / "valid", labels=tmp_path / "annotations") == [FOUND]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (coco("a.png"), "does not say which a.png"),
        (coco("other.png"), "none of these images"),
        (coco("x/a.png", category_id=5), "category_id 5"),
        (coco("x/a.png", image_id=5), "image_id 5"),
        (coco("x/a.png", bbox=[]), "no bbox"),
        (coco("x/a.png")[:-9], "does not hold COCO labels"),
    ],
)
def test_faulty_coco_files_are_named(tmp_path, text, cause):
    write(tmp_path, {"x/a.png": PNG, "y/a.png": PNG, "coco.json": text})
    with pytest.raises(InputError, match=cause):
        labelled(tmp_path, labels=tmp_path / "coco.json")


def test_boxes_in_a_crowd_count_as_pycocotools_counts_them(tmp_path):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    write(tmp_path, {"a.png": PNG, "coco.json": coco("a.png")})
    [frame] = camera.open_source(tmp_path, labels=tmp_path / "coco.json")
    rows = [[left, 20, left + 40, 30] for left in (70, 45, 35, 10, 12)]
    found = boxes(rows, [0.9, 0.8, 0.7, 0.6, 0.5])
    truth = COCO(tmp_path / "coco.json")
    truth.dataset["info"] = {}
    results = np.array(
        [[7, row[0], 20, 40, 10, score, 30] for row, score in zip(rows, found.scores, strict=True)]
    )
    oracle = COCOeval(truth, truth.loadRes(results), "bbox")
    oracle.evaluate()
    expected, matches = next(filter(None, oracle.evalImgs)), Matches.of(found, frame, "car")
    counted = ~expected["dtIgnore"][0]
    assert matches.scores == found.scores[counted].tolist() == [0.7, 0.6, 0.5]
    assert matches.hits == (expected["dtMatches"][0][counted] > 0).tolist()


def test_a_split_is_never_exchanged_for_another(tmp_path):
    write(tmp_path, standard({"data.yaml": f"train: images/train\nValidation: images/val\n{NAMES}"}))
    assert labelled(tmp_path) == [FOUND, []]
    write(tmp_path, {"data.yaml": f"val: ../valid/images\n{NAMES}"})
    with pytest.raises(InputError, match="leads to valid/images"):
        labelled(tmp_path)
