"""Unpacking the compressed parts of robot logs within a limit. A few kilobytes can stand for gigabytes."""

import bz2
import functools
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from askance.limits import MAX_COMPRESSION_RATIO, MAX_UNPACKED_BYTES


def _limit(packed_bytes: int) -> int:
    return max(MAX_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * packed_bytes)


def _check(unpacked_bytes: int, packed_bytes: int) -> None:
    if unpacked_bytes > _limit(packed_bytes):
        raise ValueError(
            f"{packed_bytes:,} compressed bytes unpack to more than the limit of {_limit(packed_bytes):,}. "
            "If you trust the log, decompress it first"
        )


def _unpack(new_decompressor: Callable[[], Any], packed: bytes, *_: object) -> bytes:
    parts, size, rest = [], 0, packed
    # LZ4 allocates all that it may return, so the blocks are small.
    block = max(1 << 20, 4 * len(packed))
    while rest:
        decompressor = new_decompressor()
        while not decompressor.eof:
            parts.append(decompressor.decompress(rest, block))
            if not (parts[-1] or decompressor.eof):
                raise ValueError("a compressed chunk is cut short")
            size, rest = size + len(parts[-1]), b""
            _check(size, len(packed))
        rest = decompressor.unused_data
    return b"".join(parts)


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def unpack_zstd(packed: bytes, *_: object) -> bytes:
    return _unpack(_zstd().ZstdDecompressor, packed)


def unpack_zstd_file(packed: Path, target: Path) -> None:
    packed_bytes = packed.stat().st_size
    with _zstd().ZstdFile(packed) as stream, target.open("wb") as file:
        while block := stream.read(1 << 20):
            _check(stream.tell(), packed_bytes)
            file.write(block)


@functools.cache
def prepare_rosbags() -> None:
    """Make rosbags stop unpacking at the limit, and accept any schema. It has no options for these."""
    from lz4.frame import LZ4FrameDecompressor  # type: ignore[import-untyped]
    from rosbags.rosbag1 import reader as ros1
    from rosbags.rosbag2 import storage_mcap as mcap

    unpack_lz4 = functools.partial(_unpack, LZ4FrameDecompressor)
    ros1.decompressors.update(bz2=functools.partial(_unpack, bz2.BZ2Decompressor), lz4=unpack_lz4)
    mcap.DECOMPRESSORS.update(lz4=unpack_lz4, zstd=unpack_zstd)
    # A schema may be binary, as Protobuf's are, and in an encoding that rosbags has no name for.
    definition_of, known = mcap.get_msgdef, ("ros2msg", "ros2idl", "omgidl")
    vars(mcap).update(
        read_string=lambda file: mcap.read_bytes(file).decode(errors="replace"),
        get_msgdef=lambda schema: definition_of(schema if schema and schema.encoding in known else None),
    )


def check_mcap_chunks(chunks: Iterable[Any]) -> None:
    """Chunks that overlap in time are held in memory together, so the limit applies to their sum."""
    changes = sorted(
        (time_ns, sign * chunk.uncompressed_size, sign * chunk.compressed_size)
        for chunk in chunks
        for time_ns, sign in ((chunk.message_start_time, 1), (chunk.message_end_time + 1, -1))
    )
    unpacked = packed = 0
    for _, more_unpacked, more_packed in changes:
        unpacked, packed = unpacked + more_unpacked, packed + more_packed
        if more_unpacked > 0:
            _check(unpacked, packed)
