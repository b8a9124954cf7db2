import json
import re
import shutil

import numpy as np
import pytest

from askance import lidar
from askance.errors import InputError
from tests.support.toy_detector import CAMERA, perfect, write_toy_kitti

LEVELS = ("easy", "moderate", "hard")


def test_every_figure_of_openpcdets_log(real_data, run_cli):
    root = real_data / "kitti-labels"
    run = run_cli("lidar", "evaluate", root, root / "predictions", "--json")
    figures, checked = json.loads(run.out), 0
    blocks = re.findall(r"(\w+) AP(_R40)?@(.*):\n((?:.*AP:.*\n?){4})", (root / "expected_ap.txt").read_text())
    for name, r40, ious, lines in blocks:
        tier = "ap" if len(set(ious.split(", "))) == 1 else "ap_loose"
        for measure, values in re.findall(r"(\w+) +AP:(.*)", lines):
            ours = figures[tier][name][measure.replace("bbox", "2d")]["R40" if r40 else "R11"]
            assert [ours[level] for level in LEVELS] == pytest.approx(json.loads(f"[{values}]"), abs=0.01)
            checked += 3
    assert checked == 144


@pytest.fixture
def root(tmp_path):
    return write_toy_kitti(tmp_path / "kitti", frames=3, cars=1)


@pytest.fixture
def predictions(root, tmp_path):
    lidar.detect(lidar.open_dataset(root), perfect(), tmp_path / "predictions")
    # The tests change these files, so they must count as another program's.
    (tmp_path / "predictions/.askance-output.json").unlink()
    return tmp_path / "predictions"


def score(root, predictions, **options):
    evaluation = lidar.evaluate(lidar.open_dataset(root), predictions, **options)
    return evaluation.figures["ap"]["Car"], " ".join(evaluation.notes)


def edit(folder, change):
    for path in folder.glob("*.txt"):
        path.write_text(
            "".join(" ".join(change(line.split())) + " \n" for line in path.read_text().splitlines()) + "\n"
        )


def test_three_perfect_cars_have_a_low_ap_and_say_why(root, predictions):
    figures, notes = score(root, predictions)
    assert figures["3d"]["R40"]["moderate"] == pytest.approx(5)
    assert figures["3d"]["all_point"]["moderate"] == figures["3d"]["recall"]["moderate"] == 100
    assert "By its own definition" in notes


def test_files_and_detections_in_memory_score_alike(root, predictions):
    in_memory, _ = score(root, lidar.detect(lidar.open_dataset(root), perfect()))
    in_files, _ = score(root, predictions)
    assert [in_memory[name] for name in ("2d", "bev", "3d")] == [
        in_files[name] for name in ("2d", "bev", "3d")
    ]


@pytest.mark.parametrize("placeholder", ["-1 -1 -1 -1", "0 0 0 0", "1 1 1 1", "0 0 1 1", "0 0 50 50"])
@pytest.mark.parametrize("side", ["labels", "predictions"])
def test_placeholder_image_boxes_never_score_zero(root, predictions, placeholder, side):
    expected, _ = score(root, predictions)
    folder = predictions if side == "predictions" else root / "training/label_2"
    edit(folder, lambda cells: cells[:4] + placeholder.split() + cells[8:])
    figures, notes = score(root, predictions)
    assert figures == expected
    assert "projected" in notes

    shutil.rmtree(root / "training/calib")
    figures, notes = score(root, predictions)
    assert figures["3d"] == expected["3d"]
    assert figures["2d"]["R40"]["moderate"] is None
    assert "without difficulty levels" in notes


@pytest.mark.parametrize("side", ["labels", "predictions"])
def test_vehicles_are_cars(root, predictions, side):
    expected, _ = score(root, predictions)
    edit(
        predictions if side == "predictions" else root / "training/label_2",
        lambda cells: ["Vehicle", *cells[1:]],
    )
    assert score(root, predictions)[0] == expected


def test_class_names_that_mean_nothing_are_pointed_out(root, predictions):
    for folder, name in ((predictions, "ped"), (root / "training/label_2", "Pedestrian")):
        (folder / "000000.txt").write_text((folder / "000000.txt").read_text().replace("Car", name))
    assert "No prediction names Pedestrian, and those that name ped" in score(root, predictions)[1]
    edit(predictions, lambda cells: ["0", *cells[1:]])
    with pytest.raises(InputError, match="names the classes 0; the labels have Car, Pedestrian"):
        score(root, predictions)
    edit(root / "training/label_2", lambda cells: ["Forklift", *cells[1:]])
    assert "these frames have none" in score(root, predictions)[1]


def test_scores_near_1_keep_their_order_in_files(root, tmp_path):
    dataset, scores = lidar.open_dataset(root, limit=1), [1 - 1e-7, 1 - 2e-7]
    dataset.write_predictions(
        tmp_path, [("000000", lidar.Detections.checked(np.ones((2, 7)), scores, ["Car"] * 2))]
    )
    assert dataset.read_predictions(tmp_path)["000000"].scores.tolist() == scores


def test_one_scorer_serves_frames_with_different_cameras(real_data):
    dataset = lidar.open_dataset(real_data / "kitti")
    objects = [dataset.objects(frame_id) for frame_id in dataset.frame_ids]
    labels, starts = lidar.Objects.joined(objects), np.cumsum([0, *map(len, objects)])
    larger, scorer = labels.boxes * [1, 1, 1, 1.2, 1.2, 1.2, 1], dataset.scorer()
    found = lidar.Detections(larger, np.linspace(0.1, 1, len(labels)), labels.labels)
    recalls = [
        scorer(found, starts, boxes).figures["ap"]["Car"]["3d"]["recall"]["easy"]
        for boxes in (larger, None, larger)
    ]
    assert recalls == [100, 0, 100]


def test_large_scores_and_unwrapped_angles_are_read_as_they_are(root, predictions):
    expected, _ = score(root, predictions)
    edit(predictions, lambda cells: [*cells[:14], str(float(cells[14]) + 4 * np.pi), "37.5"])
    assert score(root, predictions)[0] == expected


def test_predictions_in_a_frame_without_labels_are_false(root, predictions):
    (root / "training/label_2/000002.txt").write_text("")
    assert score(root, predictions)[0]["3d"]["all_point"]["moderate"] == pytest.approx(200 / 3)


def test_predictions_outside_the_labelled_view_are_not_false(root, predictions):
    expected, _ = score(root, predictions)
    behind_and_beside = np.array([[-9, 0, -1, 4, 2, 1.5, 0], [6, 25, -1, 4, 2, 1.5, 0]])
    with (predictions / "000000.txt").open("a") as file:
        file.write(CAMERA.rows(np.array(["Car", "Car"]), behind_and_beside, np.ones(2)).text())
    assert score(root, predictions)[0] == expected


def test_missing_prediction_files_are_named(root, predictions):
    (predictions / "000001.txt").unlink()
    figures, notes = score(root, predictions)
    assert figures["3d"]["recall"]["moderate"] == pytest.approx(200 / 3)
    assert "first: 000001" in notes
    (predictions / "000002.txt").unlink()
    with pytest.raises(InputError, match="2 of 3 frames"):
        score(root, predictions)


def test_intervals_surround_the_figures(real_data):
    root = real_data / "kitti-labels"
    widths = []
    for limit in (60, 600):
        figures = lidar.evaluate(
            lidar.open_dataset(root, limit=limit), root / "predictions", intervals=True
        ).figures
        low, high = figures["ap_ci"]["Car"]["3d"]["R40"]["moderate"]
        assert low < figures["ap"]["Car"]["3d"]["R40"]["moderate"] < high
        assert figures["resampled"] == {"unit": "frame", "count": limit}
        widths.append(high - low)
    assert widths[0] > 2 * widths[1]
