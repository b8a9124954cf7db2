"""The fixed transforms between the frames of a robot log's TF tree."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from askance.arrays import Floats
from askance.errors import InputError
from askance.geometry.rigid import quaternion_poses
from askance.io.robot_logs import TRANSFORMS, RobotLog

# In metres, and in the parts of a quaternion.
_SAME = 1e-6


class _Link(NamedTuple):
    parent: str
    #: The child's place in its parent: x, y, z, and a quaternion with w first.
    pose: tuple[float, ...]
    moves: bool = False


class TfTree:
    """Each frame's link to its parent. As in tf2, a name's leading slash is dropped."""

    def __init__(self, source: Path) -> None:
        self._source = source
        self._links: dict[str, _Link] = {}

    def add(self, log: RobotLog, topic: str) -> None:
        for _, message in log.messages(topic):
            for stamped in message.transforms:
                place, turn = stamped.transform.translation, stamped.transform.rotation
                pose = place.x, place.y, place.z, turn.w, turn.x, turn.y, turn.z
                link = _Link(stamped.header.frame_id.lstrip("/"), pose)
                first = self._links.setdefault(child := stamped.child_frame_id.lstrip("/"), link)
                if first.parent != link.parent or any(
                    abs(old - new) > _SAME for old, new in zip(first.pose, pose, strict=True)
                ):
                    self._links[child] = first._replace(moves=True)

    def _ancestry(self, frame: str) -> list[str]:
        """The frame, its parent, and so on."""
        chain = [frame]
        while (link := self._links.get(chain[-1])) and link.parent not in chain:
            chain.append(link.parent)
        return chain

    def joins(self, first: str, second: str) -> bool:
        return not set(self._ancestry(first)).isdisjoint(self._ancestry(second))

    def _from_descendant(self, ancestor: str, frame: str) -> Floats:
        matrix = np.eye(4)
        while frame != ancestor:
            link = self._links[frame]
            pose, named = (
                np.array([link.pose]),
                f"{self._source}: the transform from {frame} to {link.parent}",
            )
            if link.moves:
                raise InputError(
                    f"{named} changes during the log; choose a frame that is fixed to the vehicle"
                )
            if not (np.isfinite(pose).all() and abs((norm := np.linalg.norm(pose[0, 3:])) - 1) < 0.1):
                raise InputError(f"{named} is not a position and a unit quaternion")
            matrix, frame = quaternion_poses(pose[:, :3], pose[:, 3:] / norm)[0] @ matrix, link.parent
        return matrix

    def between(self, target: str, source: str) -> Floats:
        """The (4, 4) matrix that takes points from the frame `source` to the frame `target`."""
        if not self.joins(target, source):
            known = sorted({*self._links, *(link.parent for link in self._links.values())})
            frames = f"its frames are {', '.join(known)}" if known else "it has no TF messages"
            raise InputError(
                f"{self._source} has no transform from {source!r} to {target!r}; {frames}. "
                "State the transform with --transform instead"
            )
        common = next(frame for frame in self._ancestry(source) if frame in self._ancestry(target))
        common_from_target, common_from_source = (
            self._from_descendant(common, own) for own in (target, source)
        )
        return np.asarray(np.linalg.inv(common_from_target) @ common_from_source)


def fixed_transform(log: RobotLog, target: str, source: str) -> Floats:
    """`TfTree.between`, from a log. /tf is long, so it is read only if /tf_static does not join the two."""
    tree, frames = TfTree(log.path), (target.lstrip("/"), source.lstrip("/"))
    topics = log.topics(TRANSFORMS)
    for static in (True, False):
        for topic in topics if not tree.joins(*frames) else ():
            if topic.endswith("static") == static:
                tree.add(log, topic)
    return tree.between(*frames)
