"""Overlaps, suppression and containment for arrays of boxes.

A 3D box is a row (x, y, z, length, width, height, yaw): x forward, y left, z up, the geometric centre,
and yaw counter-clockwise from +x. A 2D box is a row (x1, y1, x2, y2).
"""

from askance.geometry.boxes2d import iou_2d, nms_2d
from askance.geometry.boxes3d import box_corners, iou_3d, iou_bev, nms_bev
from askance.geometry.containment import box_owners, points_in_boxes

__all__ = ["box_corners", "box_owners", "iou_2d", "iou_3d", "iou_bev", "nms_2d", "nms_bev", "points_in_boxes"]
