import json
import shutil

import numpy as np
import pytest
from PIL import Image

from askance import camera
from askance.errors import InputError
from tests.support.camera import MODEL, ToyDetector, drive, scene, write_images


def only(path):
    [frame] = camera.open_source(path)
    return frame.image


def test_a_folder_is_read_in_natural_order_without_hidden_files(tmp_path):
    write_images(tmp_path, [scene(seed) for seed in range(12)])
    (tmp_path / "._frame1.png").write_bytes(b"resource fork")
    (tmp_path / "notes.txt").write_text("no image")
    frames = list(camera.open_source(tmp_path))
    assert [frame.id for frame in frames] == [f"frame{number}.png" for number in range(12)]
    assert np.array_equal(frames[10].image, scene(10))


def test_grey_rgba_palette_and_16_bit_images_of_odd_size_become_rgb(tmp_path):
    import cv2

    rgb = scene(0)[:33, :47]
    grey = rgb[..., 0]
    Image.fromarray(grey).save(tmp_path / "grey.png")
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.png")
    for name in ("grey16.png", "grey16.tiff", "grey16.pgm"):
        cv2.imwrite(str(tmp_path / name), grey.astype(np.uint16) * 257)
    for name in ("grey.png", "palette.png", "grey16.png", "grey16.tiff", "grey16.pgm"):
        assert np.array_equal(only(tmp_path / name), np.dstack([grey] * 3)), name
    Image.fromarray(np.dstack([rgb, grey])).save(tmp_path / "RGBA.PNG")
    cv2.imwrite(str(tmp_path / "rgb16.png"), rgb[..., ::-1].astype(np.uint16) * 257)
    assert np.array_equal(only(tmp_path / "RGBA.PNG"), rgb)
    assert np.array_equal(only(tmp_path / "rgb16.png"), rgb)


def test_a_jpeg_with_exif_rotation_is_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(scene(0))).save(tmp_path / "phone.jpg", exif=exif, quality=98, subsampling=0)
    assert np.abs(only(tmp_path / "phone.jpg").astype(int) - scene(0)).mean() < 2


def test_bad_images_are_named(tmp_path, monkeypatch):
    Image.fromarray(scene(0)).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:700])
    with pytest.raises(InputError, match=r"cut\.jpg cannot be read"):
        only(tmp_path / "cut.jpg")
    Image.fromarray(np.ones((4, 4), np.float32)).save(tmp_path / "depth.tiff")
    with pytest.raises(InputError, match="range is unknown"):
        only(tmp_path / "depth.tiff")
    with pytest.raises(InputError, match="no file or folder"):
        camera.open_source(tmp_path / "absent")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no images"):
        camera.open_source(tmp_path / "empty")


def test_an_image_that_claims_a_huge_size_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 60000 60000 255\n")
    with pytest.raises(InputError, match="limit"):
        only(tmp_path / "huge.ppm")


def test_frames_saved_from_a_video_count_as_consecutive_and_stills_do_not(tmp_path, real_data):
    write_images(tmp_path / "drive", drive(4))
    assert [frame.follows for frame in camera.open_source(tmp_path / "drive")] == [False, True, True, True]
    assert not any(frame.follows for frame in camera.open_source(tmp_path / "drive", fps=0))
    assert [frame.time_s for frame in camera.open_source(tmp_path / "drive", fps=10)] == [0, 0.1, 0.2, 0.3]
    stills = camera.open_source(real_data / "bdd100k/images/100k/train").first(12)
    assert not any(frame.follows for frame in stills)
    tracking = camera.open_source(real_data / "bdd100k/track/images/00091078-875c1f73")
    assert [frame.follows for frame in tracking] == [False] + [True] * 5


def test_bdd100k_stills_carry_their_labels(real_data):
    source = camera.open_source(real_data / "bdd100k")
    frame = next(iter(source))
    record = json.loads((real_data / "bdd100k/labels/det_train.json").read_text())[0]
    assert (source.count, frame.image.shape, frame.follows) == (200, (720, 1280, 3), False)
    assert frame.labels.labels.tolist() == [label["category"] for label in record["labels"]]
    assert frame.labels.boxes[4].tolist() == [45.24, 254.53, 357.81, 487.91]


def test_the_2018_layouts_give_the_same_boxes_as_scalabel(real_data, tmp_path):
    root = real_data / "bdd100k"
    expected = next(iter(camera.open_source(root))).labels
    record = json.loads((root / "labels/2018_samples/sample_label_1.json").read_text())
    first_release = {"name": record["name"].removesuffix(".jpg"), "frames": [{"objects": record["labels"]}]}
    shutil.copy(root / "images/100k/train" / record["name"], tmp_path)
    for content in (record, [record], first_release, {"frames": [record], "config": {}}):
        (tmp_path / "labels.json").write_text(
            json.dumps(content, indent=1).replace("\n", "\r\n"), "utf-8-sig"
        )
        [frame] = camera.open_source(tmp_path, labels=tmp_path / "labels.json")
        assert frame.labels.labels.tolist() == expected.labels.tolist()
        assert np.allclose(frame.labels.boxes, expected.boxes, atol=0.006)


def test_bdd100k_tracking_sequences(real_data):
    frames = list(camera.open_source(real_data / "bdd100k/track"))
    assert [frame.follows for frame in frames] == [False, *[True] * 5] * 2
    assert [frame.time_s for frame in frames[6:9]] == [0, 0.2, 0.4]
    assert frames[0].labels.boxes[0].tolist() == [491, 259, 626, 349]


def test_damaged_labels_give_only_input_errors(tmp_path):
    write_images(tmp_path, [scene(0)])
    box = {"x1": 1, "y1": 2, "x2": 30, "y2": 40}
    text = json.dumps(
        [{"name": "frame0.png", "labels": [{"category": "car", "attributes": {}, "box2d": box}]}]
    )
    pieces, rng, refused = text.split(" "), np.random.default_rng(0), 0
    for _ in range(150):
        changed = pieces.copy()
        changed[rng.integers(len(pieces))] = rng.choice(
            ["null,", "[],", '"x":', "NaN,", "7}]", "{", "[3,", '"a",']
        )
        (tmp_path / "labels.json").write_text(" ".join(changed))
        try:
            list(camera.open_source(tmp_path, labels=tmp_path / "labels.json"))
        except InputError:
            refused += 1
    assert refused > 100


def test_cityscapes_stills_sequences_and_instances(tmp_path):
    def save(name, pixels):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)

    instances = np.full((64, 96), 7, np.uint16)
    instances[10:20, 30:50], instances[5:9, 2:4], instances[40:50, 40:50] = 26003, 24000, 26
    save("gtFine/val/bonn/bonn_000001_000019_gtFine_instanceIds.png", instances)
    save("leftImg8bit/val/bonn/bonn_000001_000019_leftImg8bit.png", scene(0))
    save("leftImg8bit/train/ulm/ulm_000001_000019_leftImg8bit.png", scene(1))
    for name in ("000001_000018", "000001_000019", "000001_000020", "000002_000021"):
        save(f"leftImg8bit_sequence/val/bonn/bonn_{name}_leftImg8bit.png", scene(0))
    [still] = camera.open_source(tmp_path)
    assert still.labels.labels.tolist() == ["person", "car"]
    assert still.labels.boxes.tolist() == [[2, 5, 4, 9], [30, 10, 50, 20]]
    assert [frame.labels for frame in camera.open_source(tmp_path, split="train")] == [None]
    frames = list(camera.open_source(tmp_path / "leftImg8bit_sequence"))
    assert [frame.follows for frame in frames] == [False, True, True, False]
    assert [frame.labels is not None for frame in frames] == [False, True, False, False]
    with pytest.raises(InputError, match="no split 'test'; it holds train, val"):
        camera.open_source(tmp_path, split="test")


def test_linked_folders_are_read_once_and_our_attacked_images_not_at_all(tmp_path):
    root = write_images(tmp_path / "drives", [scene(0)])
    (root / "linked").symlink_to(write_images(tmp_path / "elsewhere", [scene(1)]))
    (root / "loop").symlink_to(root)
    for _ in range(2):
        camera.attack(root, ToyDetector(), "noise", out=root / "attacked")
    assert [frame.id for frame in camera.open_source(root)] == ["frame0.png", "linked/frame0.png"]
    assert camera.open_source(root / "attacked").count == 2


def test_a_users_own_sequences_are_not_taken_for_bdd100ks(tmp_path):
    folder = write_images(tmp_path / "images/drive", drive(2))
    for number in range(2):
        (folder / f"frame{number}.png").rename(folder / f"drive-{number + 1}.png")
    assert [frame.time_s for frame in camera.open_source(tmp_path, fps=20)] == [0, 0.05]
    with pytest.raises(InputError, match="frame rate"):
        camera.open_source(tmp_path, fps=float("nan"))


def test_a_source_outlives_a_change_of_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_images(tmp_path / "drive", [scene(0)]))
    source = camera.open_source("frame0.png")
    monkeypatch.chdir(tmp_path)
    assert (source.name, len(list(source))) == ("frame0.png", 1)


def test_one_image_is_not_taken_for_a_list_of_its_rows():
    with pytest.raises(InputError, match="give a list of images"):
        list(camera.detect(scene(0), ToyDetector()))
    with pytest.raises(InputError, match="give a list of images"):
        camera.load_detector(MODEL)(scene(0))
