"""The files that a robot log is stored in. Each gives its channels, and their messages as bytes."""

import io
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import yaml

from askance.errors import InputError
from askance.io.compression import check_mcap_chunks, prepare_rosbags, unpack_zstd, unpack_zstd_file
from askance.io.files import read_text, visible_names
from askance.limits import MAX_CONFIG_BYTES

_SUFFIXES = (".bag", ".bag.active", ".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
# What may lie in a bag's folder without making it a dataset of another kind.
_SIDE_FILES = (".json", ".log", ".md", ".txt", ".yaml", ".yml", ".bak", ".db3-shm", ".db3-wal")
_SIDE_FOLDERS = ("labels", "tracks")
_METADATA = "metadata.yaml"
_MCAP_MAGIC, _ZSTD_MAGIC = b"\x89MCAP0\r\n", b"\x28\xb5\x2f\xfd"


class Channel(NamedTuple):
    id: int
    topic: str
    #: The message type, as the file spells it.
    kind: str
    #: "ros1", "cdr" for ROS 2, or any other, such as "protobuf".
    encoding: str
    messages: int


class LogFile(ABC):
    channels: list[Channel]
    start_ns: int
    end_ns: int

    @abstractmethod
    def messages(self, ids: Collection[int], start_ns: int | None) -> Iterator[tuple[int, int, bytes]]:
        """The channel, time of recording and bytes of each message of some channels, in time order."""


def is_robot_log(path: Path) -> bool:
    """Whether `path` is a `.bag`, `.mcap` or `.db3` file, or a folder with the files of one bag."""
    if not path.is_dir():
        return path.name.lower().endswith(_SUFFIXES)
    names = [entry.name.lower() for entry in path.iterdir() if entry.name[0] != "."]
    names = [name for name in names if name not in _SIDE_FOLDERS]
    return any(name.endswith(_SUFFIXES) for name in names) and (
        _METADATA in names or all(name.endswith(_SUFFIXES + _SIDE_FILES) for name in names)
    )


def open_log_files(path: Path, stack: ExitStack) -> list[LogFile]:
    """The files of a log, in time order. `stack` closes them."""
    if listed := _listed_files(path) if path.is_dir() else [path]:
        return [_open(own, stack) for own in listed]
    # A recorder that is killed as it starts a new part leaves that part empty.
    names = [name for name in visible_names(path, _SUFFIXES) if (path / name).stat().st_size]
    # Playing a compressed bag leaves an unpacked copy beside each file.
    files = [(name, _open(path / name, stack)) for name in names if f"{name}.zstd" not in names]
    files = sorted((own for own in files if own[1].end_ns), key=lambda own: own[1].start_ns)
    for (name, file), (next_name, next_file) in pairwise(files):
        if next_file.start_ns <= (file.start_ns + file.end_ns) // 2:
            raise InputError(
                f"{name} and {next_name} in {path} cover the same time, so they are not the parts of one "
                "bag; name one of them"
            )
    return [file for _, file in files]


def _listed_files(folder: Path) -> list[Path]:
    """The files that a ROS 2 bag's metadata lists. A recorder that is killed leaves none, or a torn one."""
    if not (folder / _METADATA).is_file():
        return []
    try:
        metadata = yaml.safe_load(read_text(folder / _METADATA, 100 * MAX_CONFIG_BYTES))
        names = [Path(name).name for name in metadata["rosbag2_bagfile_information"]["relative_file_paths"]]
    except (yaml.YAMLError, LookupError, TypeError):
        return []
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise InputError(
            f"{folder / _METADATA} lists {missing[0]}, which is missing; "
            f"to read the files that are there, move {_METADATA} away"
        )
    return [folder / name for name in names]


def _open(path: Path, stack: ExitStack) -> LogFile:
    prepare_rosbags()
    if path.suffix.lower() == ".zstd":
        packed, path = path, Path(stack.enter_context(TemporaryDirectory()), path.stem)
        unpack_zstd_file(packed, path)
    if path.suffix.lower() == ".db3":
        return _SqliteFile(path, stack)
    return _McapFile(path, stack) if path.suffix.lower() == ".mcap" else _Ros1File(path, stack)


def _unpacked(message: bytes) -> bytes:
    """ROS 2 can compress each message. No message in CDR begins as compressed data does."""
    return unpack_zstd(message) if message[:4] == _ZSTD_MAGIC else message


class _SqliteFile(LogFile):
    """rosbags refuses a whole `.db3` file for one topic's unknown definition, and ignores its journal."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        # A recorder that was killed leaves its last messages in the write-ahead journal.
        journal = path.with_name(f"{path.name}-wal")
        mode = "mode=ro" if journal.is_file() and journal.stat().st_size else "immutable=1"
        database = sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True, check_same_thread=False)
        self._query = stack.enter_context(closing(database)).execute
        tables = self._query("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        if not {("topics",), ("messages",)} <= set(tables):
            raise ValueError(f"{path.name} has no tables of topics and messages")
        counts = dict(self._query("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
        topics = self._query("SELECT id, name, type, serialization_format FROM topics")
        self.channels = [Channel._make((*row, counts.get(row[0], 0))) for row in topics]
        self.start_ns, self.end_ns = (
            self._query(f"SELECT {end}(timestamp) FROM messages").fetchone()[0] or 0 for end in ("min", "max")
        )

    def messages(self, ids: Collection[int], start_ns: int | None) -> Iterator[tuple[int, int, bytes]]:
        rows = self._query(
            f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(ids))}) "
            "AND timestamp >= ? ORDER BY timestamp",
            (*ids, start_ns or 0),
        )
        return ((channel, time_ns, _unpacked(message)) for channel, time_ns, message in rows)


class _RosbagsFile(LogFile):
    _reader: Any

    def messages(self, ids: Collection[int], start_ns: int | None) -> Iterator[tuple[int, int, bytes]]:
        links = [link for link in self._reader.connections if link.id in ids]
        for link, time_ns, message in self._reader.messages(links, start_ns):
            yield link.id, time_ns, _unpacked(message)


class _Ros1File(_RosbagsFile):
    def __init__(self, path: Path, stack: ExitStack) -> None:
        from rosbags.rosbag1 import Reader

        self._reader = reader = stack.enter_context(Reader(path))
        self.channels = [
            Channel(own.id, own.topic, own.msgtype, "ros1", own.msgcount) for own in reader.connections
        ]
        self.start_ns, self.end_ns = reader.start_time, reader.end_time


class _McapFile(_RosbagsFile):
    def __init__(self, path: Path, stack: ExitStack) -> None:
        from rosbags.rosbag2.storage_mcap import McapReader

        self._reader = reader = McapReader(_AnyProfile(path))  # type: ignore[arg-type]
        reader.open()
        stack.callback(reader.close)
        check_mcap_chunks(reader.chunks)
        # Every part of the summary is optional, but rosbags takes one that lacks a part for an empty file's.
        if not any(own.msgcount and own.msgtype != "__schemaless__" for own in reader.connections):
            reader.connections.clear()
            reader.meta_scan()
        # rosbags would skip chunks that have no index of their messages. Without any chunks, it scans.
        if not all(chunk.message_index_offsets for chunk in reader.chunks):
            reader.chunks.clear()
        statistics: Any = reader.statistics
        self.channels = [
            Channel(number, own.topic, own.schema, own.message_encoding, count)
            for number, own in reader.channels.items()
            if (count := statistics.channel_message_counts.get(number))
        ]
        self.start_ns, self.end_ns = statistics.start_time, statistics.end_time + bool(self.channels)


class _AnyProfile(NamedTuple):
    """An MCAP file's path, for rosbags, which reads only those whose header names the profile "ros2"."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def open(self, _mode: str) -> io.BufferedReader:
        with self.path.open("rb") as file:
            start = file.read(len(_MCAP_MAGIC))
            file.seek(-len(start), io.SEEK_END)
            if start == _MCAP_MAGIC != file.read():
                raise ValueError(
                    f"{self.path.name} is cut short or was never closed; run `mcap recover` on it"
                )
        return _WithRos2Header(io.FileIO(self.path))


class _WithRos2Header(io.BufferedReader):
    def read(self, size: int | None = -1, /) -> bytes:
        # The header's fields follow the magic, an opcode of one byte and a length of eight.
        is_header, content = self.tell() == len(_MCAP_MAGIC) + 9, super().read(size)
        return b"\4\0\0\0ros2".ljust(len(content), b"\0") if is_header else content
