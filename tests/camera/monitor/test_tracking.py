import motmetrics
import numpy as np

from askance.camera import Detections, Tracker, TrackerSettings
from askance.geometry import iou_2d
from tests.support.camera import boxes


def car(frame):
    return boxes([[100 + 5 * frame, 50, 160 + 5 * frame, 90]])


def following(frames=10, **settings):
    tracker = Tracker(TrackerSettings(**settings))
    for frame in range(frames):
        tracker.update(car(frame))
    return tracker


def test_mota_is_sorts_on_tud_campus(real_data):
    found, truth = (
        np.loadtxt(real_data / f"mot15/TUD-Campus/{n}/{n}.txt", delimiter=",") for n in ("det", "gt")
    )
    for table in (found, truth):
        table[:, 4:6] += table[:, 2:4]
    tracker, accumulator = (
        Tracker(TrackerSettings(max_age=1, min_hits=3, min_iou=0.3)),
        motmetrics.MOTAccumulator(True),
    )
    for frame in np.unique(truth[:, 0]):
        own, true = found[found[:, 0] == frame], truth[truth[:, 0] == frame]
        tracks = tracker.update(boxes(own[:, 2:6], own[:, 6], "person"))
        # SORT reports only the tracks that it has just seen.
        overlaps = iou_2d(true[:, 2:6], tracks.boxes[~tracks.coasting])
        accumulator.update(
            true[:, 1], tracks.ids[~tracks.coasting], np.where(overlaps < 0.5, np.nan, 1 - overlaps)
        )
    mota = 100 * motmetrics.metrics.create().compute(accumulator, metrics=["mota"])["mota"][0]
    assert abs(mota - 62.7) <= 1, mota


def test_it_takes_three_missed_frames_to_drop_a_track():
    tracker = following()
    missed = [tracker.update(Detections.empty()) for _ in range(3)]
    assert [tracks.coasting.tolist() for tracks in missed] == [[True], [True], []]


def test_a_new_object_needs_its_hits_in_a_row():
    tracker = following(0)
    seen = [False] * 5 + [True, True, False, True, True, True, True]
    counts = [len(tracker.update(car(0) if there else Detections.empty())) for there in seen]
    assert counts == [0] * 10 + [1, 1]


def test_coasting_tracks_move_on_and_are_picked_up_again():
    tracker = following()
    for _ in range(10):
        coasted = tracker.coast()
    assert np.allclose(coasted.boxes, car(19).boxes, atol=0.5)
    assert tracker.update(car(20)).to_json() == [
        {"id": 1, "box": [200.0, 50.0, 260.0, 90.0], "label": "car", "coasting": False}
    ]


def test_tracks_do_not_coast_for_ever():
    tracker = following(max_coast=4)
    assert [len(tracker.coast()) for _ in range(8)] == [1] * 6 + [0] * 2


def test_a_missed_track_is_dropped_after_two_seconds_however_few_frames_that_is():
    tracker = following()
    assert [len(tracker.update(Detections.empty(), 1.5)) for _ in range(2)] == [1, 0]


def test_a_track_that_is_detected_survives_any_frame_rate():
    tracker = following()
    assert tracker.update(car(10), 60).ids.tolist() == [1]


def test_the_limit_in_seconds_can_be_set():
    tracker = following(max_coast_s=0.3)
    assert [len(tracker.coast(0.1)) for _ in range(5)] == [1, 1, 1, 0, 0]


def test_flat_and_shrinking_boxes_give_no_nan():
    tracker = Tracker()
    for side in (90, 60, 40, 25):
        tracker.update(boxes([[-side, -side, side, side], [5, 5, 5, 9]]))
    assert all(np.isfinite(tracker.coast().boxes).all() for _ in range(20))
