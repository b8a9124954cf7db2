import json

import pytest

from askance import camera
from askance.errors import InputError
from tests.support.camera import scene, write_images, write_video


def record(name, left, category="car", **more):
    box = {"x1": left, "y1": 2, "x2": left + 10, "y2": 40}
    return {"name": name, "labels": [{"category": category, "box2d": box}], **more}


def save(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(records))
    return path


def lefts(source, labels=True):
    return [frame.labels and frame.labels.boxes[0, 0] for frame in camera.open_source(source, labels=labels)]


@pytest.fixture
def drives(tmp_path):
    """Three folders, each with a frame0.png."""
    for name in ("a", "plane", "z"):
        write_images(tmp_path / "images" / name, [scene(0)])
    return tmp_path / "images"


@pytest.mark.parametrize(
    "files",
    [
        {"all.json": [record("a/frame0.png", 1), record("plane/frame0.png", 2)]},
        {"all.json": [record("C:\\drives\\a\\frame0.png", 1), record("C:\\drives\\plane\\frame0.png", 2)]},
        {"all.json": [record("frame0.png", 1, videoName="a"), record("frame0.png", 2, videoName="plane")]},
        {"a.json": [record("frame0.png", 1)], "plane.json": [record("frame0.png", 2)]},
        {"a/frame0.json": [record("frame0.png", 1)], "plane/frame0.json": [record("frame0.png", 2)]},
    ],
)
def test_images_of_one_name_in_several_folders_keep_their_own_labels(drives, tmp_path, files):
    for name, records in files.items():
        save(tmp_path / "labels" / name, *records)
    assert lefts(drives, tmp_path / "labels") == [1, 2, None]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([record("frame0.png", 1)], "does not say which frame0.png"),
        ([record("a/frame0.png", 1), record("a/frame0.png", 2)], "twice, with different boxes"),
        ([record("a/frame0.png", 1, None)], "has no category"),
        ([record("other.png", 1)], "labels for none of these images"),
        ([record("a/frame0.png", 600)], "resized after labelling"),
        ([record("a/frame0.png", 1, "x" * 100_000)], "letters in a class name"),
    ],
)
def test_labels_that_cannot_be_placed_are_refused(drives, tmp_path, records, message):
    with pytest.raises(InputError, match=message):
        lefts(drives, save(tmp_path / "labels.json", *records))


def test_a_still_is_labelled_though_a_tracking_sequence_has_its_name(tmp_path):
    write_images(tmp_path / "images/100k/val", [scene(0)])
    save(tmp_path / "labels/det_20/det_val.json", record("frame0.jpg", 1))
    save(tmp_path / "labels/box_track_20/val/frame0.json", record("frame0-0000001.jpg", 2))
    save(tmp_path / "labels/lane/polygons/lane_val.json", record("frame0.jpg", 3))
    assert lefts(tmp_path) == [1]


def test_deep_labels_and_labels_for_a_video_are_refused(drives, tmp_path):
    (tmp_path / "deep.json").write_text("[" * 200_000)
    with pytest.raises(InputError, match="RecursionError"):
        lefts(drives, tmp_path / "deep.json")
    with pytest.raises(InputError, match="labels go with images"):
        lefts(write_video(tmp_path / "drive.mp4", [scene(0)]), tmp_path / "deep.json")


def test_crowds_and_class_names_are_read_however_they_are_spelt(tmp_path):
    entry = record("frame0.png", 1, "Traffic\xa0light ")
    spellings = [{"crowd": "false"}, {"crowd": 0}, {"crowd": "true"}, {"Crowd": True}, {"crowd": 1}]
    entry["labels"] = [entry["labels"][0] | {"attributes": attributes} for attributes in spellings]
    [frame] = camera.open_source(
        write_images(tmp_path, [scene(0)]), labels=save(tmp_path / "labels.json", entry)
    )
    assert len(frame.labels) == len(frame.labels.of_class("traffic_light")) == 2


@pytest.mark.parametrize("folder", ["images/track/val/drive", "images/drive"])
def test_tracking_sequences_with_names_of_ones_own_keep_their_labels(tmp_path, folder):
    (write_images(tmp_path / folder, [scene(0)]) / "frame0.png").rename(tmp_path / folder / "drive-01.png")
    save(tmp_path / "labels/drive.json", record("drive-01.png", 3, videoName="drive"))
    assert lefts(tmp_path) == [3]
