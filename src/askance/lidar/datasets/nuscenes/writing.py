"""Writing perturbed samples as a nuScenes root.

Neighbouring key frames share sweeps, yet may be perturbed differently. So each written key frame gets
its own chain of sweeps, which ends where its cloud does. Copies stay in their source's scene, because
trainers split by the scene's name and take only the first scene of that name.
"""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from askance.arrays import Floats
from askance.geometry.rigid import boxes_moved_back, moved_boxes
from askance.io.clouds import write_raw_scan
from askance.io.files import path_within
from askance.lidar.datasets.nuscenes.frames import translation_and_size, turned
from askance.lidar.datasets.nuscenes.releases import CUSTOM_SPLITS
from askance.lidar.datasets.nuscenes.sweeps import StoredSweeps
from askance.lidar.datasets.nuscenes.tables import CHANNEL, Tables, among, read_annotation_table, read_table
from askance.lidar.scene import Scene

Record = dict[str, Any]

_UNCHANGED = ("attribute", "calibrated_sensor", "category", "log", "map", "sensor", "visibility")
_REWRITTEN = ("scene", "sample", "sample_data", "ego_pose", "sample_annotation", "instance")
_SAMPLE_DATA = (
    "token sample_token ego_pose_token calibrated_sensor_token timestamp fileformat is_key_frame "
    "height width filename prev"
)
_ANNOTATION = (
    "token instance_token visibility_token attribute_tokens translation size rotation "
    "num_lidar_pts num_radar_pts"
)


class WrittenSample(NamedTuple):
    sample: int
    copy: int
    #: In the LiDAR's frame.
    boxes: Floats
    #: The source's file and the written one, for the key scan and then each sweep.
    files: list[tuple[str, str]]


def _hashed_token(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def copied_token(token: str, copy: int) -> str:
    return _hashed_token(token, copy) if copy else token


def write_sample(
    out: Path, tables: Tables, sample: int, sweeps: StoredSweeps, scene: Scene, copy: int
) -> WrittenSample:
    token, files = copied_token(scene.frame_id, copy), []
    for age, (scan, cloud) in enumerate(zip(sweeps.scans, sweeps.files_of(scene), strict=True)):
        name = source = tables.scans.files[scan].as_py()
        if age or copy:
            stem = PurePosixPath(source).name.partition(".")[0]
            folder = "sweeps" if age else "samples"
            name = f"{folder}/{CHANNEL}/{stem}__{_hashed_token(token, age)[:12]}.pcd.bin"
        path = path_within(out, name, tables.folder)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_raw_scan(path, cloud)
        files.append((source, name))
    return WrittenSample(sample, copy, scene.objects.boxes, files)


@contextmanager
def _table_writer(path: Path) -> Iterator[Callable[[list[Record]], None]]:
    with path.open("w", encoding="utf-8") as file:
        file.write("[")

        def add(records: list[Record]) -> None:
            if records:
                file.write(f"{',' if file.tell() > 1 else ''}\n{json.dumps(records)[1:-1]}")

        yield add
        file.write("\n]\n")


def _link(records: list[Record]) -> None:
    """Set each record's `prev` and `next` to the tokens of its neighbours in the list."""
    tokens = ["", *(record["token"] for record in records), ""]
    for record, before, after in zip(records, tokens, tokens[2:], strict=False):
        record.update(prev=before, next=after)


def _copy_if_present(root: Path, out: Path, name: str, source: Path) -> None:
    origin, target = (path_within(place, name, source) for place in (root, out))
    if origin.is_file() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(origin, target)


class _Rewriter:
    """Reads the source's full records, and makes those of the written samples from them."""

    def __init__(self, out: Path, tables: Tables, written: Sequence[WrittenSample]) -> None:
        self._out, self._tables, folder = out, tables, tables.folder
        samples = pa.table({"token": tables.sample_tokens})
        self._annotations, _ = read_annotation_table(folder, _ANNOTATION, samples)
        self._categories = {
            row["token"]: row["category_token"]
            for row in read_table(folder, "instance", "token category_token").to_pylist()
        }
        files = pa.array(list({source for sample in written for source, _ in sample.files}))
        chosen = pa.array(list({tables.sample_tokens[sample.sample] for sample in written}))
        data = read_table(folder, "sample_data", _SAMPLE_DATA)
        key_frames = np.asarray(among("sample_token", chosen)(data)) & np.asarray(data["is_key_frame"])
        self._data = data.filter(key_frames | np.asarray(among("filename", files)(data))).combine_chunks()
        self._data_by_file = {name: row for row, name in enumerate(self._data["filename"].to_pylist())}
        self._key_frames = defaultdict(list)
        is_key = self._data["is_key_frame"].to_pylist()
        for row, token in enumerate(self._data["sample_token"].to_pylist()):
            if is_key[row]:
                self._key_frames[token].append(row)

    def ego_poses(self) -> Iterator[list[Record]]:
        poses = read_table(self._tables.folder, "ego_pose", "token timestamp rotation translation")
        for batch in poses.filter(among("token", self._data["ego_pose_token"])(poses)).to_batches():
            yield batch.to_pylist()

    def sample_data(self, written: WrittenSample) -> list[Record]:
        source = self._tables.sample_tokens[written.sample]
        token = copied_token(source, written.copy)
        rows = [self._data_by_file[file] for file, _ in written.files]
        chain: list[Record] = self._data.take(rows).to_pylist()
        for age, (record, (_, name)) in enumerate(zip(chain, written.files, strict=True)):
            own = _hashed_token(token, age) if age else copied_token(record["token"], written.copy)
            record.update(token=own, sample_token=token, filename=name, is_key_frame=age == 0)
        _link(chain[::-1])
        # The key frames of the cameras and radars.
        other_rows = [row for row in self._key_frames[source] if row != rows[0]]
        others = [self._data.slice(row, 1).to_pylist()[0] for row in other_rows]
        table = self._tables.folder / "sample_data.json"
        for record in others:
            own = copied_token(record["token"], written.copy)
            record.update(token=own, sample_token=token, prev="", next="")
            _copy_if_present(self._tables.root, self._out, record["filename"], table)
        return chain + others

    def _sample_annotations(self, written: WrittenSample) -> list[Record]:
        rows = self._tables.annotation_rows(written.sample)
        pose = self._tables.world_from_lidar(written.sample)
        records: list[Record] = self._annotations[rows].to_pylist()
        if not records:
            return []
        stored = self._tables.annotations.boxes[rows]
        changed = np.abs(written.boxes - moved_boxes(np.linalg.inv(pose), stored)) > 1e-9
        boxes = boxes_moved_back(np.linalg.inv(pose), written.boxes).tolist()
        for record, box, stored_yaw, columns in zip(records, boxes, stored[:, 6], changed, strict=True):
            if columns[:6].any():
                record.update(translation_and_size(box))
            if columns[6]:
                record["rotation"] = turned(record["rotation"], box[6] - stored_yaw)
            record.update({key: copied_token(record[key], written.copy) for key in ("token", "sample_token")})
        return records

    def tracks(self, run: list[WrittenSample]) -> tuple[list[Record], list[Record]]:
        """The annotations and instances of one copy of a scene."""
        annotations = [record for written in run for record in self._sample_annotations(written)]
        tracks, instances = defaultdict(list), []
        for record in annotations:
            tracks[record["instance_token"]].append(record)
        for source, track in tracks.items():
            _link(track)
            token = copied_token(source, run[0].copy)
            for record in track:
                record["instance_token"] = token
            instances.append(
                {
                    "token": token,
                    "category_token": self._categories[source],
                    "nbr_annotations": len(track),
                    "first_annotation_token": track[0]["token"],
                    "last_annotation_token": track[-1]["token"],
                }
            )
        return annotations, instances


def _copy_unchanged(out: Path, tables: Tables) -> None:
    for name in (*(f"{table}.json" for table in _UNCHANGED), CUSTOM_SPLITS):
        _copy_if_present(tables.root, out, f"{tables.folder.name}/{name}", tables.folder)
    for name in read_table(tables.folder, "map", "filename")["filename"].to_pylist():
        _copy_if_present(tables.root, out, name, tables.folder / "map.json")


def write_tables(out: Path, tables: Tables, written: Sequence[WrittenSample]) -> None:
    (out / tables.folder.name).mkdir(exist_ok=True)
    rewriter, by_scene = _Rewriter(out, tables, written), defaultdict(list)
    for sample in sorted(written, key=lambda row: (row.copy, tables.sample_times_us[row.sample])):
        by_scene[tables.sample_scenes[sample.sample]].append(sample)
    with ExitStack() as stack:
        add = {
            name: stack.enter_context(_table_writer(out / tables.folder.name / f"{name}.json"))
            for name in _REWRITTEN
        }
        for poses in rewriter.ego_poses():
            add["ego_pose"](poses)
        for scene in read_table(tables.folder, "scene", "token log_token name description").to_pylist():
            if not (members := by_scene.pop(scene["name"], None)):
                continue
            samples = [
                {
                    "token": copied_token(tables.sample_tokens[row.sample], row.copy),
                    "timestamp": int(tables.sample_times_us[row.sample]),
                    "scene_token": scene["token"],
                }
                for row in members
            ]
            _link(samples)
            add["sample"](samples)
            ends = {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
            add["scene"]([scene | ends | {"nbr_samples": len(samples)}])
            add["sample_data"]([record for row in members for record in rewriter.sample_data(row)])
            for _, run in groupby(members, key=lambda row: row.copy):
                annotations, instances = rewriter.tracks(list(run))
                add["sample_annotation"](annotations)
                add["instance"](instances)
    _copy_unchanged(out, tables)
