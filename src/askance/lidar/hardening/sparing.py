"""Keeps labels from standing on nothing, which would teach a detector to invent objects."""

from dataclasses import replace

import numpy as np

from askance.geometry.containment import box_members
from askance.lidar.scene import ADDED, Scene


def sparing_objects(clean: Scene, attacked: Scene) -> Scene:
    """`attacked`, in which each object that has lost every point, where it stood, has them back.

    The `source_rows` of `attacked`, and of the result, are rows of `clean.points`.
    """
    boxes = attacked.objects.boxes
    emptied = np.bincount(box_members(attacked.points, boxes)[1], minlength=len(boxes)) == 0
    emptied &= (boxes == clean.objects.boxes).all(axis=1)
    spared = np.unique(box_members(clean.points, boxes[emptied])[0])
    if len(spared) == 0:
        return attacked
    sources = np.arange(len(attacked.points)) if attacked.source_rows is None else attacked.source_rows
    clouds, rows = [], []
    for (old, _, _), (new, _, _) in zip(clean.each_sweep(), attacked.each_sweep(), strict=True):
        # Weather moves a return along its ray, and a ray has only one.
        others, back = ~np.isin(sources[new], spared), spared[(spared >= old.start) & (spared < old.stop)]
        joined = np.concatenate([sources[new][others], back])
        order = np.argsort(np.where(joined == ADDED, len(clean.points), joined), kind="stable")
        clouds.append(np.concatenate([attacked.points[new][others], clean.points[back]])[order])
        rows.append(joined[order])
    return replace(attacked, source_rows=None).with_sweep_points(clouds, rows)
