"""Undoing darkness and noise, by as much as each image turns out to need."""

import cv2
import numpy as np

from askance.arrays import Array, Floats
from askance.camera.images import size_of
from askance.geometry.jit import kernel

# Nearly every road scene has sky or a lamp this bright, by night too, so few are changed.
_HIGHLIGHT_LEVEL, _HIGHLIGHT_SHARE = 230, 0.0005
# The noise in the luma and the two chroma channels at each level of detail, for unit noise in R, G and B.
_NOISE_BY_LEVEL = np.outer([1, 0.4], [0.8, 1.1, 1.1])
_SECOND_DIFFERENCE = np.array([1, -2, 1], np.float32)


def exposed(image: Array) -> Array:
    """Brightened until its highlights are near white."""
    sample = np.ascontiguousarray(image[::2]).reshape(-1, 1)
    counts = cv2.calcHist([sample], [0], None, [256], [0, 256]).cumsum(dtype=np.float64)
    highlight = int(np.searchsorted(counts, counts[-1] * (1 - _HIGHLIGHT_SHARE)))
    if highlight >= _HIGHLIGHT_LEVEL:
        return image
    return cv2.convertScaleAbs(image, alpha=_HIGHLIGHT_LEVEL / max(highlight, 4))


def noise_level(image: Array) -> float:
    """Immerkær's estimate of the noise's standard deviation, taken on red minus blue, where scenes are smooth."""
    colour = cv2.subtract(cv2.extractChannel(image, 0), cv2.extractChannel(image, 2), dtype=cv2.CV_32F)
    residue = cv2.sepFilter2D(colour, -1, _SECOND_DIFFERENCE, _SECOND_DIFFERENCE)
    return float(cv2.norm(residue, cv2.NORM_L1) / residue.size * np.sqrt(np.pi) / 12)


def denoised(image: Array, least_sigma: float) -> Array:
    """Without the detail that is no stronger than noise: a Wiener filter on each level of a Laplacian pyramid.

    Edges pass unchanged, so a detector's answer on a clean image hardly moves.
    """
    noise = _NOISE_BY_LEVEL * np.hypot(least_sigma, noise_level(image))
    planes = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb))
    cleaned = [_filtered(plane.astype(np.float32), own) for plane, own in zip(planes, noise.T, strict=True)]
    return cv2.cvtColor(
        cv2.merge([cv2.convertScaleAbs(cv2.max(plane, 0)) for plane in cleaned]), cv2.COLOR_YCrCb2RGB
    )


def _filtered(plane: Array, noise: Floats) -> Array:
    if len(noise) == 0:
        return plane
    coarse = cv2.pyrDown(plane)
    detail = cv2.subtract(plane, cv2.pyrUp(coarse, dstsize=size_of(plane)), dst=plane)
    output = cv2.pyrUp(_filtered(coarse, noise[1:]), dstsize=size_of(plane))
    _add_strong_detail(output, detail, np.float32(noise[0] ** 2))
    return output


@kernel
def _add_strong_detail(output: Floats, detail: Floats, noise_power: np.float32) -> None:
    """Add `detail`, less the share of its power within 5 × 5 pixels that noise explains."""
    height, width = detail.shape
    power = np.empty(width + 4, np.float32)
    floor, one = noise_power * np.float32(25) + np.float32(1e-9), np.float32(1)
    for y in range(height):
        a, b, c = detail[max(y - 2, 0)], detail[max(y - 1, 0)], detail[y]
        d, e = detail[min(y + 1, height - 1)], detail[min(y + 2, height - 1)]
        for x in range(width):
            power[x + 2] = a[x] * a[x] + b[x] * b[x] + c[x] * c[x] + d[x] * d[x] + e[x] * e[x]
        power[:2], power[width + 2 :] = power[2], power[width + 1]
        row = output[y]
        for x in range(width):
            nearby = power[x] + power[x + 1] + power[x + 2] + power[x + 3] + power[x + 4]
            row[x] += c[x] * (one - floor / max(nearby, floor))
