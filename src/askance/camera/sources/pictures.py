"""A video decoder's picture as a player shows it: upright, in square pixels and in standard dynamic range."""

from typing import Any

import cv2
import numpy as np

from askance.arrays import Array
from askance.camera.hdr import BT2020, HDR_TRANSFERS, UNSPECIFIED, tone_mapped
from askance.errors import InputError
from askance.limits import MAX_IMAGE_PIXELS, check_limit


def displayed(picture: Any, source: object, pixel_aspect: float = 1) -> Array:
    """A PyAV frame's RGB pixels. Those of 16 bits stay so, since the camera may use fewer of them."""
    width = max(round(picture.width * pixel_aspect), 1)
    check_limit(max(width, picture.width) * picture.height, MAX_IMAGE_PIXELS, "pixels", source)
    if picture.color_trc == UNSPECIFIED and BT2020 in (picture.color_primaries, picture.colorspace):
        raise InputError(
            f"{source} has the colours of HDR video (BT.2020), but does not say whether it is HLG, PQ or "
            "neither. Tag it, as with `ffmpeg -i IN -vf setparams=color_trc=TRANSFER OUT`, where TRANSFER is "
            "arib-std-b67 (HLG), smpte2084 (PQ) or bt709"
        )
    if picture.color_trc in HDR_TRANSFERS:
        matrix = BT2020 if picture.colorspace == UNSPECIFIED else None
        signal = picture.to_ndarray(format="rgb48le", src_colorspace=matrix)
        image = tone_mapped(signal, picture.color_trc, picture.color_primaries)
    else:
        image = picture.to_ndarray(format="rgb48le" if picture.format.components[0].bits == 16 else "rgb24")
    if width != picture.width:
        image = cv2.resize(image, (width, picture.height), interpolation=cv2.INTER_LINEAR)
    return np.ascontiguousarray(np.rot90(image, round(picture.rotation / 90)))
