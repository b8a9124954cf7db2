"""The tables of a release, narrowed to one split and joined into columns of numbers."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from askance.arrays import Floats, Ints, Mask, Names
from askance.errors import InputError
from askance.io.files import path_within
from askance.io.json_tables import RowFilter, read_json_table
from askance.lidar.boxes import check_names
from askance.lidar.datasets.base import DatasetOptions
from askance.lidar.datasets.nuscenes import frames
from askance.lidar.datasets.nuscenes.releases import choose_scenes
from askance.limits import MAX_BOXES_PER_FRAME, check_limit

CHANNEL = "LIDAR_TOP"
NONE = -1

_DETECTION_NAMES = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "motorcycle", "bicycle")},
    **{f"vehicle.bus.{kind}": "bus" for kind in ("bendy", "rigid")},
    **{
        f"human.pedestrian.{kind}": "pedestrian"
        for kind in ("adult", "child", "construction_worker", "police_officer")
    },
    "vehicle.construction": "construction_vehicle",
    "movable_object.trafficcone": "traffic_cone",
    "movable_object.barrier": "barrier",
}
# Read as floats, since converters to this format write some of them with a point.
_WHOLE_NUMBERS = ("timestamp", "num_lidar_pts", "num_radar_pts", "height", "width")
# Columns that are not text.
_TYPES = {
    **dict.fromkeys(["translation", "rotation", "size"], pa.list_(pa.float64())),
    **dict.fromkeys(_WHOLE_NUMBERS, pa.float64()),
    "attribute_tokens": pa.list_(pa.string()),
    "is_key_frame": pa.bool_(),
}
# Sample tokens become frame ids, and so parts of file names.
_PLAIN_TOKEN = re.compile(r"\w[\w.-]{0,199}")


def read_table(folder: Path, name: str, columns: str, keep: RowFilter | None = None) -> pa.Table:
    path = folder / f"{name}.json"
    if not path.is_file():
        raise InputError(f"the nuScenes table {path} is missing")
    types = {column: _TYPES.get(column, pa.string()) for column in columns.split()}
    whole = {column: pa.int64() for column in _WHOLE_NUMBERS if column in types}
    return read_json_table(path, types, keep).cast(pa.schema(types | whole), safe=False)


def among(column: str, values: pa.ChunkedArray | pa.Array) -> RowFilter:
    return lambda table: pc.is_in(table[column], value_set=values)


def rows_of(tokens: pa.ChunkedArray, table: pa.Table, source: object = None) -> Ints:
    """Each token's row in `table`, or NONE. If the tokens' `source` file is given, NONE is an error."""
    rows = pc.index_in(tokens, value_set=table["token"])
    if source is not None and rows.null_count:
        unknown = tokens.filter(pc.is_null(rows))[0]
        raise InputError(f"{source} refers to the token {unknown.as_py()!r}, which no record has")
    return np.array(pc.coalesce(rows, NONE), dtype=np.int32)


@dataclass(frozen=True, eq=False)
class Scans:
    """Every turn of the top LiDAR."""

    files: pa.ChunkedArray
    on_disk: Mask
    times_us: Ints
    previous: Ints
    #: (N, 4, 4) each.
    world_from_lidar: Floats
    #: (N, 2): where the vehicle was.
    ego_positions: Floats


@dataclass(frozen=True, eq=False)
class Annotations:
    """Sample s has the rows starts[s]:starts[s + 1], in the order of the table."""

    starts: Ints
    samples: Ints
    #: (N, 7) in the world's frame.
    boxes: Floats
    #: Each row's index into `instance_tokens` and `instance_labels`.
    instances: Ints
    instance_tokens: Names
    instance_labels: Names
    #: Indices into `attribute_names`, or NONE.
    attributes: Ints
    attribute_names: list[str]
    has_points: Mask
    #: The same instance's rows before and after; the row itself where there is none.
    earlier: Ints
    later: Ints


@dataclass(frozen=True, eq=False)
class Tables:
    folder: Path
    split: str | None
    #: Samples are in the order of the table.
    sample_tokens: list[str]
    sample_scenes: list[str]
    sample_times_us: Ints
    key_scans: Ints
    scans: Scans
    annotations: Annotations

    @property
    def root(self) -> Path:
        return self.folder.parent

    def annotation_rows(self, sample: int) -> slice:
        return slice(*self.annotations.starts[sample : sample + 2])

    def world_from_lidar(self, sample: int) -> Floats:
        return np.asarray(self.scans.world_from_lidar[self.key_scans[sample]])

    def seconds_between(self, first: Ints, last: Ints) -> Floats:
        """The time from some annotations to others."""
        times, samples = self.sample_times_us, self.annotations.samples
        return np.asarray((times[samples[last]] - times[samples[first]]) / 1e6)


def _on_disk(root: Path, files: list[str], source: Path) -> Mask:
    places = [file.rpartition("/") for file in files]
    folders = {place: path_within(root, "".join(place), source) for place in {place[:2] for place in places}}
    listed = {
        place: {entry.name for entry in os.scandir(path)} for place, path in folders.items() if path.is_dir()
    }
    return np.array([place[2] in listed.get(place[:2], ()) for place in places], bool)


def _read_scans(folder: Path, samples: pa.Table) -> tuple[Scans, Ints]:
    """The scans that belong to `samples`, and each sample's key scan."""
    source = folder / "sample_data.json"
    sensors = read_table(folder, "sensor", "token channel", lambda table: pc.equal(table["channel"], CHANNEL))
    mounts = read_table(
        folder,
        "calibrated_sensor",
        "token sensor_token translation rotation",
        among("sensor_token", sensors["token"]),
    )
    scans = read_table(
        folder,
        "sample_data",
        "token sample_token ego_pose_token calibrated_sensor_token timestamp is_key_frame filename prev",
        among("calibrated_sensor_token", mounts["token"]),
    )
    scans = scans.filter(among("sample_token", samples["token"])(scans))
    ego = read_table(folder, "ego_pose", "token translation rotation")
    world_from_ego = frames.poses(
        ego.take(rows_of(scans["ego_pose_token"], ego, source)), folder / "ego_pose.json"
    )
    ego_from_lidar = frames.poses(mounts, folder / "calibrated_sensor.json")

    keys, key_scans = np.flatnonzero(scans["is_key_frame"]), np.full(len(samples), NONE)
    key_scans[rows_of(scans["sample_token"], samples)[keys]] = keys
    if NONE in key_scans:
        raise InputError(
            f"{source} has no {CHANNEL} key frame for sample {samples['token'][int(key_scans.argmin())]}"
        )
    return Scans(
        scans["filename"],
        _on_disk(folder.parent, scans["filename"].to_pylist(), source),
        np.array(scans["timestamp"]),
        rows_of(scans["prev"], scans),
        world_from_ego @ ego_from_lidar[rows_of(scans["calibrated_sensor_token"], mounts)],
        world_from_ego[:, :2, 3].copy(),
    ), key_scans


def read_annotation_table(folder: Path, columns: str, samples: pa.Table) -> tuple[pa.Table, Ints]:
    """The annotations of `samples`, sample by sample, and the sample of each."""
    table = read_table(
        folder, "sample_annotation", f"sample_token {columns}", among("sample_token", samples["token"])
    )
    owners = rows_of(table["sample_token"], samples)
    order = np.argsort(owners, kind="stable")
    return table.take(order), owners[order]


def _read_annotations(folder: Path, samples: pa.Table) -> Annotations:
    source = folder / "sample_annotation.json"
    table, owners = read_annotation_table(
        folder,
        "token instance_token attribute_tokens translation size rotation "
        "prev next num_lidar_pts num_radar_pts",
        samples,
    )
    starts = np.searchsorted(owners, np.arange(len(samples) + 1))
    check_limit(np.diff(starts).max(initial=0), MAX_BOXES_PER_FRAME, "boxes in one frame", source)
    instances = read_table(folder, "instance", "token category_token")
    categories, attributes = (read_table(folder, name, "token name") for name in ("category", "attribute"))
    check_names(categories["name"].to_pylist(), folder / "category.json")
    check_names(tracks := instances["token"].to_pylist(), folder / "instance.json")
    names = np.array([_DETECTION_NAMES.get(name, name) for name in categories["name"].to_pylist()], str)
    chosen = np.full(len(table), NONE, np.int32)
    listed = table["attribute_tokens"]
    chosen[np.asarray(pc.list_parent_indices(listed))] = rows_of(pc.list_flatten(listed), attributes, source)
    earlier, later = (rows_of(table[link], table) for link in ("prev", "next"))
    return Annotations(
        starts,
        owners,
        frames.world_boxes(table, source),
        rows_of(table["instance_token"], instances, source),
        np.array(tracks, str),
        names[rows_of(instances["category_token"], categories, folder / "instance.json")],
        chosen,
        attributes["name"].to_pylist(),
        np.asarray(table["num_lidar_pts"]) + np.asarray(table["num_radar_pts"]) != 0,
        *(np.where(rows == NONE, np.arange(len(table)), rows) for rows in (earlier, later)),
    )


def read_tables(folder: Path, options: DatasetOptions) -> Tables:
    scenes = read_table(folder, "scene", "token name")
    check_names(scenes["name"].to_pylist(), folder / "scene.json")
    split, chosen = choose_scenes(folder, scenes["name"].to_pylist(), options)
    names = {scene["token"]: scene["name"] for scene in scenes.to_pylist()}
    samples = read_table(folder, "sample", "token timestamp scene_token")
    in_split = np.array([name in chosen for name in scenes["name"].to_pylist()], bool)
    samples = samples.filter(in_split[rows_of(samples["scene_token"], scenes, folder / "sample.json")])
    tokens = samples["token"].to_pylist()
    if len(set(tokens)) < len(tokens) or not all(map(_PLAIN_TOKEN.fullmatch, tokens)):
        raise InputError(f"{folder / 'sample.json'}: tokens must differ, and be made of letters and digits")
    scans, key_scans = _read_scans(folder, samples)
    return Tables(
        folder,
        split,
        tokens,
        [names[token] for token in samples["scene_token"].to_pylist()],
        np.array(samples["timestamp"]),
        key_scans,
        scans,
        _read_annotations(folder, samples),
    )
