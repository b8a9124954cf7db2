"""Figures that follow an object through time: how long it is missed, and how near it comes unseen."""

from typing import Any

import numpy as np

from askance.arrays import Array, Floats, Ints, Mask, Names
from askance.lidar.auditing.rare_events import count_mean
from askance.lidar.auditing.results import with_interval
from askance.lidar.harm.hazards import Outcome
from askance.metrics.intervals import Resampling

# A step this many times the usual one has skipped a frame.
_GAP = 1.5


class Tracks:
    """One class's objects, ordered by track and time. It holds the tracks that are judged in some frame."""

    def __init__(self, track_ids: Names, times_s: Floats, period_s: float, judged: Mask) -> None:
        order = np.lexsort((times_s, track_ids))
        track_ids, judged = track_ids[order], judged[order]
        same_track = np.append(False, track_ids[1:] == track_ids[:-1])
        steps_s, numbers = np.diff(times_s[order], prepend=np.nan), np.cumsum(~same_track) - 1
        linked = same_track & (steps_s > 0) & (steps_s < _GAP * period_s)
        # An object that is never in two consecutive frames shows nothing about time.
        kept = ((np.bincount(numbers, linked) > 0) & (np.bincount(numbers, judged) > 0))[numbers]
        self._rows, self._linked, self._judged = order[kept], linked[kept], judged[kept]
        self._starts = np.flatnonzero(~same_track[kept])

    def _longest_misses(self, missed: Mask) -> Ints:
        places = np.arange(len(missed))
        # A run of misses begins after the last hit, or where the track was last interrupted.
        begins = np.maximum.accumulate(np.where(missed, np.where(self._linked, 0, places), places + 1))
        return np.maximum.reduceat(places + 1 - begins, self._starts)

    def _first_detections_m(self, seen: Mask, range_m: Array) -> Array:
        """The nearest that each track has come when it is first seen; 0 if it never is.

        For an object that approaches, that is its range then. One that recedes gains nothing by being missed.
        """
        tracks = zip(*(np.split(column, self._starts[1:]) for column in (seen, range_m)), strict=True)
        return np.array([ranges[: hits.argmax() + 1].min() if hits.any() else 0 for hits, ranges in tracks])

    def figures(self, resampling: Resampling, units: Ints, outcomes: Array) -> dict[str, Any]:
        """Empty if there is no track."""
        if len(self._rows) == 0:
            return {}
        seen, units = outcomes["outcome"][self._rows] != Outcome.VANISHED, units[self._rows[self._starts]]
        misses = self._longest_misses(~seen & self._judged)
        first_m = self._first_detections_m(seen, outcomes["range_m"][self._rows])
        return {
            "tracks": len(misses),
            "longest_miss_frames": int(misses.max()),
            **with_interval("mean_longest_miss_frames", count_mean(resampling, units, misses)),
            **with_interval("first_detection_m", resampling.mean(units, first_m), 0),
        }
