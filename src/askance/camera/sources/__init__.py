"""Where frames come from. Every source streams."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from askance.camera.detections import Detections
from askance.camera.images import IMAGE_SUFFIXES, as_rgb
from askance.camera.sources import bdd100k, cityscapes
from askance.camera.sources.frames import Frame, Source
from askance.camera.sources.live import camera_frames, read_ahead
from askance.camera.sources.logs import open_log
from askance.camera.sources.splits import split_folder
from askance.camera.sources.stills import ImageFile, files_below, read_files
from askance.errors import InputError
from askance.io.robot_logs import is_robot_log

__all__ = ["Frame", "Source", "as_source", "open_source"]

VIDEO_SUFFIXES = (".avi", ".h264", ".hevc", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".ts", ".webm")


def open_source(
    source: str | Path | int,
    *,
    split: str | None = None,
    topic: str | None = None,
    labels: str | Path | bool = True,
    fps: float | None = None,
) -> Source:
    """A video, an image, a folder of either, a dataset's root, a robot log, a stream's URL or a camera.

    `labels` is a Scalabel file or folder, True for the dataset's own, or False for none. `fps` says that a
    folder's images are consecutive frames at that rate, or with 0 that they are unrelated stills; without
    it, images count as consecutive where they look it.
    """
    text, path = str(source), Path(str(source)).expanduser()
    if re.match(r"[a-zA-Z][\w+.-]+://", text):
        return _open_stream(text)
    if (text.isdecimal() and not path.exists()) or re.match(r"/dev/(video\d|v4l/)", text):
        device = int(text) if text.isdecimal() else text
        return Source(f"camera {device}", lambda: read_ahead(camera_frames(device), drop=True), live=True)
    if not text or not path.exists():
        raise InputError(f"there is no file or folder {text!r}")
    if is_robot_log(path):
        return open_log(path, topic)
    if path.is_file() and path.suffix.lower() not in IMAGE_SUFFIXES:
        return _open_videos(path.parent, [path], path)
    return _open_files(path, split, labels, fps)


def as_source(frames: Any, limit: int | None = None) -> Source:
    """A source from its name, from several names, or from RGB arrays, which count as unrelated stills."""
    if isinstance(frames, Source):
        return frames.first(limit)
    if isinstance(frames, str | Path | int):
        return open_source(frames).first(limit)
    if isinstance(frames, Sequence) and frames and isinstance(frames[0], Source | str | Path):
        return _joined([as_source(part) for part in frames]).first(limit)

    def read() -> Iterator[Frame]:
        for number, item in enumerate(frames):
            yield item if isinstance(item, Frame) else Frame(number, as_rgb(item), "images")

    return Source("images in memory", read, len(frames) if isinstance(frames, Sequence) else None).first(
        limit
    )


def _joined(parts: Sequence[Source]) -> Source:
    if len(parts) == 1:
        return parts[0]

    def read() -> Iterator[Frame]:
        # Two sources may well hold files of one name.
        for number, part in enumerate(parts, 1):
            for frame in part:
                name = f"{number}/{frame.id}" if isinstance(frame.id, str) else frame.id
                yield replace(frame, id=name, sequence=f"{number}/{frame.sequence}")

    return Source(
        ", ".join(part.name for part in parts),
        read,
        _total(part.count for part in parts),
        any(part.live for part in parts),
        tuple(path for part in parts for path in part.paths),
    )


def _total(counts: Iterable[int | None]) -> int | None:
    known = list(counts)
    return None if None in known else sum(filter(None, known))


def _open_stream(url: str) -> Source:
    from askance.camera.sources.video import Video, without_secrets

    def read() -> Iterator[Frame]:
        video = Video(url, "stream")
        # A recording that is merely served from a URL can wait for us.
        return read_ahead(video, drop=video.live)

    return Source(without_secrets(url), read, live=True)


def _open_videos(root: Path, paths: Sequence[Path], named: Path) -> Source:
    from askance.camera.sources.video import Video

    def count(path: Path) -> int | None:
        video = Video(path, "")
        video.close()
        return video.count

    def read() -> Iterator[Frame]:
        videos = (Video(path, path.relative_to(root).as_posix()) for path in paths)
        return read_ahead(chain.from_iterable(videos), drop=False)

    return Source(str(named), read, _total(map(count, paths)), paths=(named, *paths))


def _open_files(path: Path, split: str | None, labels: str | Path | bool, fps: float | None) -> Source:
    root = path.resolve() if path.is_dir() else path.parent
    own_labels: Callable[[ImageFile], Detections | None] | None = None
    if path.is_file():
        files = [ImageFile(path, "", follows=False)]
    elif (found := cityscapes.find_images(root, split)) is not None:
        files, own_labels = found, cityscapes.read_labels
    elif (found := bdd100k.find_images(root, split)) is not None:
        files = found
        if labels is True and files and (root / "labels").is_dir():
            own_labels = bdd100k.ScalabelLabels(root / "labels", files)
    else:
        folder = root if split is None else split_folder(root, split)
        files, videos = _plain_files(root, folder, fps), files_below(folder, VIDEO_SUFFIXES)
        if videos and files:
            raise InputError(f"{path} holds both videos and images; name a video, or a folder of one kind")
        if videos:
            return _open_videos(root, videos, path)
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}) and no videos")
    paths = [path, *{file.path.parent for file in files}] if path.is_dir() else [path]
    if not isinstance(labels, bool):
        if not Path(labels).exists():
            raise InputError(f"there are no labels at {labels}")
        own_labels = bdd100k.ScalabelLabels(Path(labels), files)
        paths.append(Path(labels))
    frames = lambda: read_ahead(read_files(root, files, own_labels if labels else None), drop=False)  # noqa: E731
    return Source(str(path), frames, len(files), paths=tuple(paths))


def _plain_files(root: Path, folder: Path, fps: float | None) -> list[ImageFile]:
    files: list[ImageFile] = []
    number = 0
    for path in files_below(folder, IMAGE_SUFFIXES):
        sequence = path.parent.relative_to(root).as_posix()
        number = number + 1 if files and files[-1].sequence == sequence else 0
        files.append(
            ImageFile(path, sequence, None if fps is None else fps > 0, number / fps if fps else None)
        )
    return files
