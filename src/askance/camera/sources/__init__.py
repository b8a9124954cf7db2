"""Opens files, datasets, streams and cameras as sources, which read one frame at a time."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from askance.camera.images import refuse_one_image, three_channels
from askance.camera.sources.files import open_files
from askance.camera.sources.frames import Frame, Source, total_count
from askance.camera.sources.live import read_camera
from askance.camera.sources.logs import open_log
from askance.errors import InputError
from askance.io.receipts import refuse_unfinished
from askance.io.robot_logs import is_robot_log

__all__ = ["Frame", "Source", "as_source", "open_source"]


def open_source(
    source: str | Path | int,
    *,
    split: str | None = None,
    topic: str | None = None,
    labels: str | Path | bool = True,
    fps: float | None = None,
    bit_depth: int | None = None,
    reconnect_s: float = 30.0,
) -> Source:
    """A video, an image, a folder of either, a dataset's root, a robot log, a stream's URL or a camera.

    `labels` names Scalabel, COCO or YOLO labels, or is True for the dataset's own, or False for none. `fps`
    says that a folder's images are consecutive frames at that rate, or with 0 that they are unrelated stills;
    without it, images count as consecutive where they look it. `bit_depth` is how many bits of a 16-bit value
    the camera uses. A camera or a stream that falls silent is reconnected, and is an `InputError` once it has
    given no frame for `reconnect_s` seconds.
    """
    if fps is not None and not 0 <= fps < math.inf:
        raise InputError(f"the frame rate must be 0 or more, not {fps}")
    if not reconnect_s >= 0:
        raise InputError(f"the time to wait for a silent source must be 0 or more, not {reconnect_s}")
    # Absolute, since loading a user's detector may change the current folder.
    text, path = str(source), Path(str(source)).expanduser().absolute()
    if re.match(r"[a-zA-Z][\w+.-]+://", text):
        from askance.camera.sources.video import read_url, without_secrets

        return Source(
            without_secrets(text), lambda: read_url(text, reconnect_s), live=True, bit_depth=bit_depth
        )
    if (text.isdecimal() and not path.exists()) or re.match(r"/dev/(video\d|v4l/)", text):
        device = int(text) if text.isdecimal() else text
        return Source(
            f"camera {device}", lambda: read_camera(device, reconnect_s), live=True, bit_depth=bit_depth
        )
    if not text or not path.exists():
        # A mistyped URL ends up here, and may hold a password.
        shown = re.sub(r":.*[@=].*", ":...", text)
        raise InputError(f"there is no file or folder {shown!r}")
    refuse_unfinished(path)
    opened = open_log(path, topic, labels) if is_robot_log(path) else open_files(path, split, labels, fps)
    return replace(opened, name=text, bit_depth=bit_depth)


def as_source(frames: Any, limit: int | None = None, *, bit_depth: int | None = None) -> Source:
    """A source from its name, from several names, or from RGB arrays, which count as unrelated stills.

    `bit_depth` is as for `open_source`, and applies unless the source states its own.
    """
    source = _source_of(frames)
    return (source if source.bit_depth else replace(source, bit_depth=bit_depth)).first(limit)


def _source_of(frames: Any) -> Source:
    if isinstance(frames, Source):
        return frames
    if isinstance(frames, str | Path | int):
        return open_source(frames)
    if isinstance(frames, Sequence) and frames and isinstance(frames[0], Source | str | Path):
        return _joined([_source_of(part) for part in frames])
    refuse_one_image(frames)

    def read() -> Iterator[Frame]:
        for number, item in enumerate(frames):
            yield item if isinstance(item, Frame) else Frame(number, three_channels(item), "images")

    count = len(frames) if isinstance(frames, Sequence) else None
    return Source("images in memory", read, count)


def _joined(parts: Sequence[Source]) -> Source:
    if len(parts) == 1:
        return parts[0]
    depths = {part.bit_depth for part in parts}

    def read() -> Iterator[Frame]:
        # The prefix keeps files of the same name in two sources apart.
        for number, part in enumerate(parts, 1):
            for frame in part.with_stalls() if part.bit_depth else part.read():
                name = f"{number}/{frame.id}" if isinstance(frame.id, str) else frame.id
                yield replace(frame, id=name, sequence=f"{number}/{frame.sequence}")

    return Source(
        ", ".join(part.name for part in parts),
        read,
        total_count(part.count for part in parts),
        any(part.live for part in parts),
        tuple(path for part in parts for path in part.paths),
        depths.pop() if len(depths) == 1 else None,
    )
