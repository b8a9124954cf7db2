"""Sources on disk: images, videos, folders of either, datasets' roots and robot logs."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from askance.camera.images import IMAGE_SUFFIXES
from askance.camera.sources import coco, datasets, yolo
from askance.camera.sources.frames import Frame, Source, read_ahead, total_count
from askance.camera.sources.image_files import ImageFile, Labeller, files_below, read_files, split_folder
from askance.camera.sources.scalabel import ScalabelLabels
from askance.errors import InputError
from askance.io.receipts import written_by

VIDEO_SUFFIXES = (
    ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
    ".mts", ".ts", ".webm", ".wmv",
)  # fmt: skip


def open_files(path: Path, split: str | None, labels: str | Path | bool, fps: float | None) -> Source:
    """An image, a video, a folder of either or a dataset's root. The arguments are `open_source`'s."""
    root = path.resolve() if path.is_dir() else path.parent
    labeller: Labeller | None = None
    named_settings = path.is_file() and path.suffix.lower() in yolo.YAML_SUFFIXES
    settings = path if named_settings else yolo.settings_in(root) if path.is_dir() else None
    if settings and (paths := yolo.split_images(settings, split)) is not None:
        files = _plain_files(root, paths, fps)
    elif named_settings:
        raise InputError(f"{path} names no split of a YOLO dataset, such as val")
    elif path.is_file():
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            return _open_videos(path, root, [path], labels)
        files = [ImageFile(path, "", follows=False)]
    elif (found := datasets.cityscapes_images(root, split)) is not None:
        files, labeller = found, datasets.cityscapes_labels
    elif (found := datasets.bdd100k_images(root, split)) is not None:
        files = found
        if (
            labels is True
            and files
            and (root / "labels").is_dir()
            and files_below(root / "labels", (".json",))
        ):
            labeller = ScalabelLabels(root / "labels", files)
    else:
        if split in (None, "val") and (root / "valid" / coco.BESIDE_IMAGES).is_file():
            split = "valid"
        paths = files_below(
            root if split is None else split_folder(root, split), IMAGE_SUFFIXES + VIDEO_SUFFIXES
        )
        # A video that `watch` annotated is no camera footage, so it is read only when it is named.
        paths = [own for own in paths if own.suffix.lower() in IMAGE_SUFFIXES or not written_by(own)]
        videos = [own for own in paths if own.suffix.lower() in VIDEO_SUFFIXES]
        if 0 < len(videos) < len(paths):
            raise InputError(f"{path} holds both videos and images; name a video, or a folder of one kind")
        if videos:
            return _open_videos(path, root, videos, labels)
        files = _plain_files(root, paths, fps)
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(IMAGE_SUFFIXES)}) and no videos")
    inputs = [path, *{file.path.parent for file in files}] if path.is_dir() or settings else [path]
    if not isinstance(labels, bool):
        inputs.append(Path(labels).absolute())
        labeller = _named_labels(inputs[-1], files)
    elif labels and labeller is None:
        beside = (folder / coco.BESIDE_IMAGES for folder in dict.fromkeys(file.path.parent for file in files))
        own = [own for own in beside if own.is_file()]
        labeller = coco.coco_labeller(own, files) if own else yolo.own_labeller(files, settings)

    def read() -> Iterator[Frame]:
        return read_ahead(read_files(root, files, labeller if labels else None))

    return Source(str(path), read, len(files), paths=tuple(inputs))


def _plain_files(root: Path, paths: Sequence[Path], fps: float | None) -> list[ImageFile]:
    files: list[ImageFile] = []
    number = 0
    for path in paths:
        sequence = path.parent.relative_to(root).as_posix()
        number = number + 1 if files and files[-1].sequence == sequence else 0
        files.append(
            ImageFile(path, sequence, None if fps is None else fps > 0, number / fps if fps else None)
        )
    return files


def _named_labels(place: Path, files: Sequence[ImageFile]) -> Labeller:
    if not place.exists():
        raise InputError(f"there are no labels at {place}")
    if place.is_file() and place.suffix.lower() in yolo.YAML_SUFFIXES:
        labeller = yolo.own_labeller(files, place)
    elif paths := coco.coco_files(place, files):
        labeller = coco.coco_labeller(paths, files)
    else:
        labeller = yolo.named_labeller(place, files) if place.is_dir() else None
        labeller = labeller or ScalabelLabels(place, files)
    if labeller is None or all(labeller(file) is None for file in files):
        raise InputError(f"{place} has labels for none of these images, such as {files[0].path.name}")
    return labeller


def _open_videos(named: Path, root: Path, paths: Sequence[Path], labels: str | Path | bool) -> Source:
    from askance.camera.sources.video import Video

    if not isinstance(labels, bool):
        raise InputError(f"labels go with images, and {named} is video")
    counts = {}
    for path in paths:
        video = Video(path, "")
        video.close()
        if path == named or not video.annotated:
            counts[path] = video.count

    def read() -> Iterator[Frame]:
        videos = (Video(path, path.relative_to(root).as_posix()) for path in counts)
        return read_ahead(chain.from_iterable(videos))

    return Source(str(named), read, total_count(counts.values()), paths=(named, *counts))
