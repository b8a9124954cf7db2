"""A bird's-eye picture of one object's surroundings, as SVG."""

import numpy as np
from markupsafe import Markup

from askance.arrays import Floats
from askance.geometry import box_corners
from askance.lidar.auditing.case_pictures import CasePicture

_WIDTH, _HEIGHT = 400, 280
# Points are shaded by height in the object, from its bottom face up.
_SHADES = ("#b4bcc8", "#667085", "#3b4252", "#11161f")
LABEL_COLOUR, PREDICTION_COLOUR = "#d62728", "#1f5fd6"


def birds_eye(picture: CasePicture, reach_m: float) -> Markup:
    """Draw the object in the middle, with the vehicle's forward direction to the right."""
    box, per_metre = picture.box, _WIDTH / (1.7 * reach_m)

    def pixels(places: Floats) -> Floats:
        return np.asarray(
            (places[..., :2] - box[:2]) * (per_metre, -per_metre) + (_WIDTH / 2, _HEIGHT / 2)
        ).round(1)

    dots = pixels(picture.points)
    visible = ((dots >= 0) & (dots <= (_WIDTH, _HEIGHT))).all(axis=1)
    shades = np.digitize((picture.points[:, 2] - box[2]) / box[5] + 0.5, [0.12, 0.4, 0.7])
    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6" fill="#f5f7fa"/>']
    for shade, colour in enumerate(_SHADES):
        path = "".join(f"M{x:g} {y:g}h0" for x, y in dots[visible & (shades == shade)].tolist())
        parts.append(f'<path d="{path}" stroke="{colour}" stroke-width="3.4" stroke-linecap="round"/>')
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
