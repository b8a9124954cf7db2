"""A video decoder's picture as a player shows it: upright, in square pixels and in standard dynamic range."""

from typing import Any

import cv2
import numpy as np

from askance.arrays import Array
from askance.camera.hdr import HDR_TRANSFERS, tone_mapped
from askance.limits import MAX_IMAGE_PIXELS, check_limit


def displayed(picture: Any, source: object, pixel_aspect: float = 1) -> Array:
    """A PyAV frame's RGB pixels. Those of 16 bits stay so, since the camera may use fewer of them."""
    width = max(round(picture.width * pixel_aspect), 1)
    check_limit(max(width, picture.width) * picture.height, MAX_IMAGE_PIXELS, "pixels", source)
    hdr, deep = picture.color_trc in HDR_TRANSFERS, picture.format.components[0].bits == 16
    image = picture.to_ndarray(format="rgb48le" if hdr or deep else "rgb24")
    if hdr:
        image = tone_mapped(image, picture.color_trc, picture.color_primaries)
    if width != picture.width:
        image = cv2.resize(image, (width, picture.height), interpolation=cv2.INTER_LINEAR)
    return np.ascontiguousarray(np.rot90(image, round(picture.rotation / 90)))
