"""Undoing darkness and noise, by as much as each image turns out to need."""

import cv2
import numpy as np

from askance.arrays import Array, Floats
from askance.kernels.jit import kernel

# Nearly every road scene has sky or a lamp this bright, by night too, so few are changed.
_HIGHLIGHT_LEVEL, _HIGHLIGHT_SHARE = 230, 0.0005
# The noise in luma and in the two chroma channels, at both levels of detail, for unit noise in R, G and B.
_NOISE_BY_LEVEL = np.outer([0.8, 1.1, 1.1], [1, 0.4])
_F = np.float32


def exposed(image: Array) -> Array:
    """Brightened until its highlights are near white."""
    sample = image.reshape(len(image), -1)[::2]
    if np.count_nonzero(sample >= _HIGHLIGHT_LEVEL) > _HIGHLIGHT_SHARE * sample.size:
        return image
    counts = cv2.calcHist([sample], [0], None, [256], [0, 256]).cumsum(dtype=np.float64)
    highlight = int(np.searchsorted(counts, counts[-1] * (1 - _HIGHLIGHT_SHARE)))
    return cv2.convertScaleAbs(image, alpha=_HIGHLIGHT_LEVEL / max(highlight, 4))


def noise_level(image: Array) -> float:
    """Immerkær's estimate of the noise's deviation, taken on red minus blue, where scenes are smooth."""
    total = _colour_roughness(np.ascontiguousarray(image).reshape(len(image), -1))
    return float(total / (image.size / 3) * np.sqrt(np.pi) / 12)


def denoised(image: Array, least_sigma: float) -> Array:
    """Without the detail that is no stronger than noise: Wiener filters on a Laplacian pyramid.

    Edges pass unchanged, so a detector's answer on a clean image hardly moves.
    """
    powers = ((_NOISE_BY_LEVEL * np.hypot(least_sigma, noise_level(image))) ** 2).astype(_F)
    colours = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
    luma, red, blue = cv2.split(colours)
    _denoise_planes((luma, red, blue), powers)
    return cv2.cvtColor(cv2.merge([luma, red, blue], colours), cv2.COLOR_YCrCb2RGB, colours)


# The pyramid is OpenCV's, borders included. It is worked out here a row at a time, because a live monitor has
# no time for full-size intermediate images.


@kernel
def _mirrored(index: int, size: int) -> int:
    return max(min(abs(index), 2 * size - 2 - index), 0)


@kernel
def _colour_roughness(rows: Array) -> int:
    """The sum of the absolute second differences, across and down, of red minus blue."""
    height, width, total = len(rows), rows.shape[1] // 3, 0
    down, colour = np.empty(3 * width, np.int16), np.empty(width + 2, np.int16)
    for y in range(height):
        above, here, below = rows[_mirrored(y - 1, height)], rows[y], rows[_mirrored(y + 1, height)]
        for x in range(3 * width):
            down[x] = np.int16(above[x]) + np.int16(below[x]) - 2 * np.int16(here[x])
        for x in range(width):
            colour[x + 1] = down[3 * x] - down[3 * x + 2]
        colour[0], colour[-1] = colour[1 + _mirrored(-1, width)], colour[1 + _mirrored(width, width)]
        for x in range(width):
            total += int(abs(np.int16(colour[x] + colour[x + 2] - 2 * colour[x + 1])))
    return total


@kernel
def _halved(plane: Array) -> Floats:
    height, width = plane.shape
    coarse, line = np.empty(((height + 1) // 2, (width + 1) // 2), _F), np.empty(width + 4, _F)
    for y in range(len(coarse)):
        a, b, c = plane[_mirrored(2 * y - 2, height)], plane[_mirrored(2 * y - 1, height)], plane[2 * y]
        d, e = plane[_mirrored(2 * y + 1, height)], plane[_mirrored(2 * y + 2, height)]
        for x in range(width):
            line[x + 2] = _F(a[x]) + _F(e[x]) + _F(4) * (_F(b[x]) + _F(d[x])) + _F(6) * _F(c[x])
        for x in (-2, -1, width, width + 1):
            line[x + 2] = line[_mirrored(x, width) + 2]
        row = coarse[y]
        for x in range(len(row)):
            near = line[2 * x + 1] + line[2 * x + 3]
            row[x] = (line[2 * x] + line[2 * x + 4] + _F(4) * near + _F(6) * line[2 * x + 2]) * _F(1 / 256)
    return coarse


@kernel
def _double_row(coarse: Floats, y: int, line: Floats, out: Floats) -> None:
    """Row `y` of `coarse` at twice its size."""
    height, width = coarse.shape
    above, here = coarse[_mirrored(y // 2 - 1, height)], coarse[y // 2]
    below = coarse[min(y // 2 + 1, height - 1)]
    a, b, c = (_F(0), _F(4 / 64), _F(4 / 64)) if y % 2 else (_F(1 / 64), _F(6 / 64), _F(1 / 64))
    for x in range(width):
        line[x + 1] = a * above[x] + b * here[x] + c * below[x]
    line[0], line[width + 1] = line[1 + _mirrored(-1, width)], line[width]
    for x in range(width):
        out[2 * x] = line[x] + _F(6) * line[x + 1] + line[x + 2]
        out[2 * x + 1] = _F(4) * (line[x + 1] + line[x + 2])


@kernel
def _rebuild(plane: Array, coarse: Floats, cleaned: Floats, noise_power: np.float32, whole: bool) -> None:
    """Make `plane` the `cleaned` coarse level plus its own detail, less what noise explains within 5 × 5."""
    height, width = plane.shape
    details, line, wide = np.empty((5, width), _F), np.empty(width + 4, _F), np.empty(width + 1, _F)
    floor = noise_power * _F(25) + _F(1e-9)
    for y in range(-2, height):
        if y + 2 < height:
            _double_row(coarse, y + 2, line, wide)
            detail, row = details[(y + 2) % 5], plane[y + 2]
            for x in range(width):
                detail[x] = _F(row[x]) - wide[x]
        if y < 0:
            continue
        _double_row(cleaned, y, line, wide)
        a, b, c = details[max(y - 2, 0) % 5], details[max(y - 1, 0) % 5], details[y % 5]
        d, e = details[min(y + 1, height - 1) % 5], details[min(y + 2, height - 1) % 5]
        for x in range(width):
            line[x + 2] = a[x] * a[x] + b[x] * b[x] + c[x] * c[x] + d[x] * d[x] + e[x] * e[x]
        line[0] = line[1] = line[2]
        line[width + 2] = line[width + 3] = line[width + 1]
        row = plane[y]
        for x in range(width):
            nearby = line[x] + line[x + 1] + line[x + 2] + line[x + 3] + line[x + 4]
            value = wide[x] + c[x] * (_F(1) - floor / max(nearby, floor))
            row[x] = np.rint(min(max(value, _F(0)), _F(255))) if whole else value


@kernel
def _denoise_planes(planes: tuple[Array, Array, Array], noise_powers: Floats) -> None:
    for index in range(3):
        half = _halved(planes[index])
        quarter, cleaned = _halved(half), half.copy()
        _rebuild(cleaned, quarter, quarter, noise_powers[index, 1], False)
        _rebuild(planes[index], half, cleaned, noise_powers[index, 0], True)
