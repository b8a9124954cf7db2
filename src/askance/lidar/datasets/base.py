"""What every dataset format provides."""

import copy
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np

from askance.arrays import Floats, Ints, Names
from askance.errors import InputError
from askance.io.files import require_utf8, visible_stems
from askance.io.receipts import refuse_incomplete, refuse_unfinished
from askance.lidar.boxes import Detections, Objects
from askance.lidar.datasets import splits
from askance.lidar.datasets.class_map import each_renamed
from askance.lidar.datasets.drives import spread_over
from askance.lidar.datasets.evaluation import Evaluation, FrameResampling, Scorer
from askance.lidar.datasets.file_handle_cache import LastOpened
from askance.lidar.datasets.options import Adaptation, Settings
from askance.lidar.datasets.options import DatasetOptions as DatasetOptions
from askance.lidar.datasets.predictions import missing_frames_notes, unknown_class_notes
from askance.lidar.scene import Scene

Stored = TypeVar("Stored")

#: Names of the info files, object databases and converted scans that OpenPCDet, MMDetection3D and CenterPoint
#: make from a dataset, and keep in its folder.
TRAINER_FILES = (
    "*infos*",
    "*gt_database*",
    "*_withvelo*",
    "velodyne_reduced",
    "waymo_processed_data*",
    "kitti_format",
)


def remove_written_labels(out: Path) -> None:
    """Make a copy that was just written unlabelled. Empty label files would say that its roads are empty."""
    for folder in [*out.glob("labels"), *out.glob("training/label_*")]:
        shutil.rmtree(folder)
    for file in list(out.rglob("tracklet_labels.xml")):
        file.unlink()


class CameraImage(NamedTuple):
    """A picture that was taken with a scan."""

    camera: str
    path: Path
    #: (3, 4), from the scene's frame to the pixels of the undistorted image.
    projection: Floats
    time_s: float | None


class Predictions(dict[str, Detections]):
    """Detections by frame id, read from files, with what users should know about those files."""

    def __init__(self, found: Mapping[str, Detections], notes: Sequence[str]) -> None:
        super().__init__(found)
        self.notes = notes


class StoredPredictions(NamedTuple):
    """What prediction files hold for a dataset's frames."""

    #: The frames that they cover, with or without boxes.
    frame_ids: Sequence[str]
    class_names: Collection[str]
    #: Detections by frame id, unless the format scores its files in a form of its own.
    content: Any


class Dataset(ABC):
    """Frames on disk, read on demand. Instances can be pickled, to reach workers."""

    #: The format's name in results and messages.
    format: str
    #: The classes that its benchmark scores; they are the default wherever classes are chosen.
    usual_classes: tuple[str, ...] = ()
    #: Whether its benchmark scores the stored classes even where a class map merges them.
    benchmark_has_fixed_labels: ClassVar[bool] = False

    #: The split in use; None if the data has none.
    split: str | None
    frame_ids: tuple[str, ...]
    labelled: bool
    #: What users should know about how it was read, such as frames that were left out.
    notes: tuple[str, ...] = ()
    #: Whether the scenes come from Askance's simulator, which reports then say.
    simulated: bool = False
    #: The longest usual time between two consecutive frames.
    frame_period_s: float = 0.1
    #: How many turns of the sensor are joined into a cloud; None if clouds are read as they are stored.
    sweep_count: int | None = None
    #: The transform and class map that scenes have been through, if any.
    adaptation: Adaptation | None = None
    #: For a log opened with `tf_frame`, the (4, 4) transform from its clouds' frame to that one.
    tf_frame_from_data: Floats | None = None
    #: The frames that have labels but no scan, as in a partial download.
    _without_scan: frozenset[str] = frozenset()
    _displacement: Floats | None = None

    def __init__(self, root: Path, options: DatasetOptions) -> None:
        self.root, self.settings = root, Settings.read(root)
        self.options = options.completed(self.settings)
        self._scored_name: Callable[[str], str] | None = None
        self._last_written: LastOpened[Any] = LastOpened()

    def __len__(self) -> int:
        return len(self.frame_ids)

    def with_sweeps(self, count: int) -> Self:
        """The same frames with another `sweep_count`, as if opened with that option."""
        other = copy.copy(self)
        other.sweep_count, other.options = count, replace(self.options, sweeps=count)
        other._last_written = LastOpened()
        return other

    def scored_as(self, rename: Callable[[str], str]) -> Self:
        """The same frames, whose labels and prediction files are scored under other class names."""
        other = copy.copy(self)
        other._scored_name = rename
        return other

    def displaced_by(self, displacement: Floats | None) -> Self:
        """The same frames, to read the predictions on a copy whose scenes have this `Scene.displacement`."""
        other = copy.copy(self)
        other._displacement = displacement
        return other

    def _scored_names(self, names: Names) -> Names:
        return names if self._scored_name is None else each_renamed(names, self._scored_name)

    def open_copy(self, folder: Path) -> "Dataset":
        """Open a perturbed copy of these frames, in the same frame of reference and class names."""
        from askance.lidar.datasets.opening import open_dataset

        adaptation, options = self.adaptation or Adaptation(), self.options
        return open_dataset(
            folder,
            splits.EVERY_FRAME,
            sweeps=options.sweeps,
            transform=adaptation.transform or (0,) * 6,
            class_map=adaptation.class_map,
        )

    def _write_settings(self, out: Path) -> None:
        """A copy keeps what was stated about its source, but not the options that fit it to one model."""
        replace(self.settings, intensity_max=self.options.intensity_max, origin=self.options.origin).write(
            out
        )

    def _choose_split(self, folder: Path, asked: str | None, usual: str) -> str | None:
        """The split to read from the `ImageSets` folder, or None for every frame."""
        known = visible_stems(folder, ".txt")
        if asked in known:
            return asked
        splits.refuse_unknown(asked, known, folder)
        if asked is None and usual in known and any(splits.listed_ids(folder, usual)):
            return usual
        if asked is None and known:
            self.notes += (f"{folder} lists no {usual} frames, so every frame is used; see --split.",)
        return None

    def _choose_frames(self, frame_ids: Sequence[str], scanned: Container[str] = ()) -> tuple[str, ...]:
        """Apply `every` and `limit` to a split. Frames not in `scanned` are left out, with a note."""
        if not frame_ids:
            where = f" in its {self.split} split" if self.split else ""
            raise InputError(f"{self.root} has no frames{where}")
        present = [frame_id for frame_id in frame_ids if frame_id in scanned] or frame_ids
        if self.options.labels_only:
            self._without_scan = frozenset(frame_ids).difference(present)
        elif absent := len(frame_ids) - len(present):
            self.notes += (f"{absent:,} of {len(frame_ids):,} frames have no scan, and are left out.",)
            frame_ids = present
        chosen = tuple(frame_ids[:: self.options.every][: self.options.limit])
        require_utf8(chosen, self.root)
        return chosen

    def keep_sample(self, count: int) -> None:
        """Keep `count` frames, spread over the drives. `open_dataset` calls this."""
        # Without the unscanned frames, `evaluate` takes the frames that `detect` did.
        scanned = [frame_id for frame_id in self.frame_ids if frame_id not in self._without_scan]
        self.frame_ids = tuple(scanned[row] for row in spread_over(list(map(self.drive_id, scanned)), count))

    def _read_once(self, out: Path, frame_id: str, read: Callable[[str], Stored]) -> Stored:
        """`read(frame_id)`, done once for all the copies of a frame that are written to `out`."""
        with self._last_written.using((out, frame_id), lambda: read(frame_id)) as stored:
            return cast(Stored, stored)

    def _require_labels(self) -> None:
        if not self.labelled:
            raise InputError(f"{self.root} has no labels to score against")

    def _frame_indices(self, frame_ids: Iterable[str]) -> Ints:
        """The index of each of the given frames in `self.frame_ids`."""
        places = {frame_id: place for place, frame_id in enumerate(self.frame_ids)}
        return np.array([places[frame_id] for frame_id in frame_ids], int)

    @classmethod
    @abstractmethod
    def recognises(cls, path: Path) -> bool:
        """Whether `path` has this format's layout."""

    @abstractmethod
    def objects(self, frame_id: str) -> Objects:
        """A frame's labels, without reading its scan."""

    @abstractmethod
    def scene(self, frame_id: str) -> Scene:
        """A frame's scan, with the objects that `objects` gives."""

    def drive_id(self, frame_id: str) -> str | None:
        """The recording that a frame is from, where the data says."""
        return None

    def time_s(self, frame_id: str) -> float | None:
        """When a frame was scanned, in seconds on its recording's clock, where the data says."""
        return None

    def pose(self, frame_id: str) -> Floats | None:
        """The (4, 4) transform from a scene's frame to one that stands still during its drive, if known."""
        return None

    def images(self, frame_id: str) -> list[CameraImage]:
        """The pictures that were taken with a frame's scan, for formats whose cameras Askance reads."""
        return []

    @abstractmethod
    def write_scene(self, out: Path, scene: Scene, copy: int = 0) -> Any:
        """Write a perturbed version of one of this dataset's scenes under `out`, in this format.

        Points may have been moved, changed, removed or added, and labels moved, turned or resized.
        Copies after the first get new frame ids. Workers call this in parallel, so whatever belongs in a
        file that several frames share is returned as a small picklable record, for `finish_writing`.
        """

    @abstractmethod
    def copy_id(self, frame_id: str, copy: int) -> str:
        """The id that `write_scene` gives a frame."""

    @abstractmethod
    def finish_writing(self, out: Path, records: Sequence[Any]) -> None:
        """Write the splits and tables that make `out` a whole dataset."""

    @abstractmethod
    def write_predictions(self, out: Path, predictions: Iterable[tuple[str, Detections]]) -> None:
        """Write each frame's detections into the folder `out`, as this format's tools expect them."""

    @abstractmethod
    def _read_prediction_files(self, path: Path) -> StoredPredictions:
        """Read the prediction files at `path`."""

    @abstractmethod
    def scorer(self, intervals: FrameResampling | None = None) -> Scorer:
        """Read the labels once, to score several sets of detections against them."""

    def _stored_predictions(self, path: Path) -> StoredPredictions:
        refuse_unfinished(path)
        refuse_incomplete(path)
        return self._read_prediction_files(path)

    def _detections(self, stored: StoredPredictions) -> Mapping[str, Detections]:
        return {frame_id: stored.content.get(frame_id, Detections.empty()) for frame_id in self.frame_ids}

    def _score_stored(self, stored: StoredPredictions, intervals: FrameResampling | None) -> Evaluation:
        renamed = {
            frame_id: replace(found, labels=self._scored_names(found.labels))
            for frame_id, found in self._detections(stored).items()
        }
        return self.evaluate(renamed, intervals=intervals)

    def read_predictions(self, path: Path) -> Predictions:
        """The detections of each of `frame_ids`, in the frame of reference of its scene."""
        stored = self._stored_predictions(path)
        notes = missing_frames_notes(self.frame_ids, set(stored.frame_ids), path)
        return Predictions(self._detections(stored), notes)

    def evaluate(
        self, predictions: Mapping[str, Detections], *, intervals: FrameResampling | None = None
    ) -> Evaluation:
        """Score detections for each of `frame_ids`."""
        found = [predictions[frame_id] for frame_id in self.frame_ids]
        return self.scorer(intervals)(Detections.joined(found), np.cumsum([0, *map(len, found)]), None)

    def evaluate_files(self, path: Path, *, intervals: FrameResampling | None = None) -> Evaluation:
        """Score prediction files. Frames with neither a scan nor predictions are left out."""
        stored, part = self._stored_predictions(path), copy.copy(self)
        predicted = set(stored.frame_ids)
        kept = [frame_id in predicted or frame_id not in self._without_scan for frame_id in self.frame_ids]
        part.frame_ids = tuple(compress(self.frame_ids, kept))
        notes = missing_frames_notes(part.frame_ids or self.frame_ids, predicted, path)
        if left_out := len(self) - len(part):
            notes.append(f"{left_out:,} frames with neither a scan nor predictions are left out.")
        intervals = intervals and replace(intervals, frame_units=intervals.frame_units[kept])
        evaluation = part._score_stored(stored, intervals)
        names = self._scored_names(np.array(list(stored.class_names), str)).tolist()
        notes += unknown_class_notes(names, evaluation.headlines, path)
        return replace(evaluation, notes=notes + evaluation.notes)
