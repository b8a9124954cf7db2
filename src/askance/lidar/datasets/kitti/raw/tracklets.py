"""`tracklet_labels.xml`: for each object a class, a size, and a pose in each of a run of frames."""

import copy
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from askance.errors import MISSHAPEN, as_input_error
from askance.io.files import read_text
from askance.limits import MAX_LIST_BYTES

TRACKLETS = "tracklet_labels.xml"
_HEADER = '<?xml version="1.0" encoding="UTF-8" standalone="yes" ?>\n<!DOCTYPE boost_serialization>\n'
# The object benchmark's name for it.
_SITTING, _RAW_SITTING = "Person_sitting", "Person (sitting)"


class Label(NamedTuple):
    """One object in one frame."""

    track: str
    name: str
    #: In the LiDAR's frame, with z at the centre.
    box: tuple[float, ...]
    #: The stored pose, with its occlusion and truncation. None for a pseudo-label.
    pose: Element | None = None


def _text(element: Element, tag: str) -> str:
    if not (text := element.findtext(tag, "").strip()):
        raise ValueError(f"an item has no {tag}")
    return text


def read_tracklets(path: Path) -> dict[int, list[Label]]:
    """The labels of each frame that has any."""
    frames = defaultdict(list)
    with as_input_error(f"{path} does not hold KITTI's tracklets", ElementTree.ParseError, *MISSHAPEN):
        # Expat limits the expansion of entities, and ElementTree fetches no external ones.
        [tracklets] = ElementTree.fromstring(read_text(path, MAX_LIST_BYTES)).findall("tracklets")
        for number, item in enumerate(tracklets.findall("item")):
            name = _text(item, "objectType").replace(_RAW_SITTING, _SITTING)
            length, width, height = (float(_text(item, tag)) for tag in "lwh")
            for frame, pose in enumerate(item.findall("poses/item"), int(_text(item, "first_frame"))):
                x, y, bottom, yaw = (float(_text(pose, tag)) for tag in ("tx", "ty", "tz", "rz"))
                box = x, y, bottom + height / 2, length, width, height, yaw
                frames[frame].append(Label(item.get("track", str(number)), name, box, pose))
    return dict(frames)


def _add(parent: Element, **values: object) -> None:
    for tag, value in values.items():
        SubElement(parent, tag).text = str(value)


def _pose(label: Label) -> Element:
    x, y, z, _, _, height, yaw = label.box
    pose = Element("item")
    _add(pose, tx=x, ty=y, tz=round(z - height / 2, 12), rx=0, ry=0, rz=yaw)
    if label.pose is not None:
        pose.extend(copy.copy(part) for part in label.pose if pose.find(part.tag) is None)
    else:
        # The devkit's values for "not set".
        _add(pose, state=0, occlusion=-1, occlusion_kf=0, truncation=99, amt_occlusion=-1)
        _add(pose, amt_occlusion_kf=-1, amt_border_l=-1, amt_border_r=-1, amt_border_kf=-1)
    return pose


def _runs(frames: Iterable[tuple[int, list[Label]]]) -> list[tuple[int, list[Label]]]:
    """Each tracklet's first frame and labels, in an order that keeps the order of each frame's labels."""
    runs: list[tuple[int, list[Label]]] = []
    latest: dict[str, int] = {}
    for frame, labels in frames:
        before = -1
        for label in labels:
            first, run = runs[index] if (index := latest.get(label.track, -1)) > before else (-1, [])
            if not run or first + len(run) != frame or run[0].box[3:6] != label.box[3:6]:
                index = latest[label.track] = len(runs)
                runs.append((frame, run := []))
            run.append(label)
            before = index
    return runs


def write_tracklets(path: Path, frames: Iterable[tuple[int, list[Label]]]) -> None:
    """Write the labels of `frames`, which ascend.

    A tracklet has one size and no gaps, so a track that has either becomes several, with one `track`
    attribute.
    """
    root = Element("boost_serialization", signature="serialization::archive", version="9")
    tracklets, runs = SubElement(root, "tracklets"), _runs(frames)
    _add(tracklets, count=len(runs), item_version=1)
    for first, run in runs:
        track, name, (_, _, _, length, width, height, _), _ = run[0]
        item = SubElement(tracklets, "item", track=track)
        _add(item, objectType=name.replace(_SITTING, _RAW_SITTING), h=height, w=width, l=length)
        _add(item, first_frame=first)
        _add(poses := SubElement(item, "poses"), count=len(run), item_version=2)
        poses.extend(map(_pose, run))
        _add(item, finished=1)
    # Boost, which the devkit reads with, wants each class described where it first appears.
    firsts = ("tracklets", 0), ("tracklets/item", 1), ("tracklets/item/poses", 0), (".//poses/item", 2)
    for class_id, (place, version) in enumerate(firsts):
        if (element := root.find(place)) is not None:
            element.attrib |= {"class_id": str(class_id), "tracking_level": "0", "version": str(version)}
    ElementTree.indent(root, "\t")
    path.write_text(f"{_HEADER}{ElementTree.tostring(root, 'unicode')}\n", "utf-8")
