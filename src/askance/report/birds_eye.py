"""A bird's-eye picture of one object's surroundings, as SVG."""

import numpy as np
from markupsafe import Markup

from askance.arrays import Floats
from askance.geometry import box_corners
from askance.lidar.auditing.worst_cases import CasePicture

_WIDTH, _HEIGHT = 400, 280
# Points are shaded by height in the object, from its bottom face up.
_SHADES = ("#b4bcc8", "#667085", "#3b4252", "#11161f")
LABEL_COLOUR, PREDICTION_COLOUR = "#d62728", "#1f5fd6"


def birds_eye(picture: CasePicture, reach_m: float) -> Markup:
    """Draw the object in the middle, facing right, with the points and boxes around it."""
    box, per_metre = picture.box, _WIDTH / (1.7 * reach_m)
    cos, sin = np.cos(box[6]), np.sin(box[6])

    def pixels(places: Floats) -> Floats:
        turned = (places[..., :2] - box[:2]) @ np.array([[cos, sin], [sin, -cos]])
        return np.asarray(turned * per_metre + (_WIDTH / 2, _HEIGHT / 2)).round(1)

    dots = pixels(picture.points)
    visible = ((dots >= 0) & (dots <= (_WIDTH, _HEIGHT))).all(axis=1)
    shades = np.digitize((picture.points[:, 2] - box[2]) / box[5] + 0.5, [0.12, 0.4, 0.7])
    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6" fill="#f5f7fa"/>']
    for shade, colour in enumerate(_SHADES):
        path = "".join(f"M{x:g} {y:g}h0" for x, y in dots[visible & (shades == shade)].tolist())
        parts.append(f'<path d="{path}" stroke="{colour}" stroke-width="3.4" stroke-linecap="round"/>')
    for boxes, colour in ((picture.label_boxes, LABEL_COLOUR), (picture.predicted_boxes, PREDICTION_COLOUR)):
        for corners in pixels(box_corners(boxes)[:, :4]).tolist():
            outline = " ".join(f"{x:g},{y:g}" for x, y in corners)
            parts.append(f'<polygon points="{outline}" fill="none" stroke="{colour}" stroke-width="2"/>')
    parts.append(f'<path d="M12 {_HEIGHT - 12}h{per_metre:.1f}" stroke="#1d2430" stroke-width="2"/>')
    parts.append(f'<text x="12" y="{_HEIGHT - 18}" font-size="13" fill="#1d2430">1 m</text>')
    opening = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Points and boxes from above">'
    return Markup(f"{opening}{''.join(parts)}</svg>")
