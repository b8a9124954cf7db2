"""Pictures of one object's surroundings, from above and from the side, as SVG."""

from dataclasses import replace

import numpy as np
from markupsafe import Markup

from askance.arrays import Floats, Mask
from askance.geometry import box_corners
from askance.lidar.auditing.case_pictures import CasePicture
from askance.lidar.auditing.worst_cases import Case

_WIDTH, _HEIGHT = 400, 280
_SIDE_MARGIN_M = 0.3
# Points are shaded by height in the object, from its bottom face up.
_SHADES = ("#b4bcc8", "#667085", "#3b4252", "#11161f")
LABEL_COLOUR, PREDICTION_COLOUR = "#d62728", "#1f5fd6"


def _points(picture: CasePicture, dots: Floats, height: int) -> list[str]:
    """The background, and the picture's points at the pixels `dots`."""
    visible = ((dots >= 0) & (dots <= (_WIDTH, height))).all(axis=1)
    shades = np.digitize((picture.points[:, 2] - picture.box[2]) / picture.box[5] + 0.5, [0.12, 0.4, 0.7])
    parts = [f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#f5f7fa"/>']
    for shade, colour in enumerate(_SHADES):
        places = np.unique(dots[visible & (shades == shade)].round().astype(int), axis=0)
        path = "".join(f"M{x} {y}h0" for x, y in places.tolist())
        parts.append(f'<path d="{path}" stroke="{colour}" stroke-width="3.4" stroke-linecap="round"/>')
    return parts


def side_view(picture: CasePicture, case: Case) -> Markup:
    """Draw the object at its height. A dashed line marks the ground on which it stands when clean."""
    box, clean, per_metre = picture.box, case.pictures[0], _WIDTH / (1.7 * case.reach_m)
    # All of a case's pictures show the same heights.
    centres_m = [each.box[2] for each in case.pictures]
    top_m = max(centres_m) + box[5] / 2 + _SIDE_MARGIN_M
    height = round((np.ptp(centres_m) + box[5] + 2 * _SIDE_MARGIN_M) * per_metre)

    def pixels(places: Floats) -> Floats:
        from_top = places[..., [0, 2]] - (box[0], top_m)
        return np.asarray(from_top * (per_metre, -per_metre) + (_WIDTH / 2, 0)).round(1)

    def in_line(places: Floats) -> Mask:
        return np.asarray(np.abs(places[:, 1] - box[1]) < np.ptp(box_corners(box[None])[0, :, 1]) / 2 + 0.3)

    shown = replace(picture, points=picture.points[in_line(picture.points)])
    parts = _points(shown, pixels(shown.points), height)
    for boxes, colour in ((picture.label_boxes, LABEL_COLOUR), (picture.predicted_boxes, PREDICTION_COLOUR)):
        for corners in pixels(box_corners(boxes[in_line(boxes)])):
            (x0, y0), (x1, y1) = corners.min(axis=0), corners.max(axis=0)
            outline = f"M{x0:g} {y0:g}H{x1:g}V{y1:g}H{x0:g}z"
            parts.append(f'<path d="{outline}" fill="none" stroke="{colour}" stroke-width="2"/>')
    ground = (top_m - clean.box[2] + clean.box[5] / 2) * per_metre
    parts.append(
        f'<path d="M0 {ground:.1f}H{_WIDTH}" stroke="#1d2430" stroke-width="2" stroke-dasharray="8 6"/>'
    )
    opening = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="Points and boxes from the side">'
    return Markup(f"{opening}{''.join(parts)}</svg>")


def birds_eye(picture: CasePicture, reach_m: float) -> Markup:
    """Draw the object in the middle, with x to the right."""
    box, per_metre = picture.box, _WIDTH / (1.7 * reach_m)

    def pixels(places: Floats) -> Floats:
        return np.asarray(
            (places[..., :2] - box[:2]) * (per_metre, -per_metre) + (_WIDTH / 2, _HEIGHT / 2)
        ).round(1)

    parts = _points(picture, pixels(picture.points), _HEIGHT)
    for boxes, colour in ((picture.label_boxes, LABEL_COLOUR), (picture.predicted_boxes, PREDICTION_COLOUR)):
        fronts = boxes[:, :2] + boxes[:, 3:4] / 2 * np.column_stack(
            [np.cos(boxes[:, 6]), np.sin(boxes[:, 6])]
        )
        for (x0, y0), (x1, y1) in zip(pixels((boxes[:, :2] + fronts) / 2), pixels(fronts), strict=True):
            parts.append(f'<path d="M{x0:g} {y0:g}L{x1:g} {y1:g}" stroke="{colour}" stroke-width="2"/>')
        for corners in pixels(box_corners(boxes)[:, :4]).tolist():
            outline = " ".join(f"{x:g},{y:g}" for x, y in corners)
            parts.append(f'<polygon points="{outline}" fill="none" stroke="{colour}" stroke-width="2"/>')
    dx, dy = picture.origin[:2] - box[:2]
    arrow = f'transform="translate(24 24) rotate({-np.degrees(np.arctan2(dy, dx)):.0f})"'
    parts.append(
        f'<path d="M-14 0H14m-7 -6l7 6l-7 6" {arrow} fill="none" stroke="#1d2430" stroke-width="2"/>'
    )
    parts.append('<text x="44" y="30" font-size="17" fill="#1d2430">sensor</text>')
    parts.append(f'<path d="M12 {_HEIGHT - 12}h{per_metre:.1f}" stroke="#1d2430" stroke-width="2"/>')
    parts.append(f'<text x="12" y="{_HEIGHT - 18}" font-size="17" fill="#1d2430">1 m</text>')
    opening = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Points and boxes from above">'
    return Markup(f"{opening}{''.join(parts)}</svg>")
