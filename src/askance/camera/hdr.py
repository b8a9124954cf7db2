"""HDR pictures as a standard camera would have given them, which is what detectors are trained on."""

import functools
import math

import numpy as np

from askance.arrays import Array
from askance.kernels.jit import kernel

# Transfer functions and primaries, by their numbers in ITU-T H.273.
_PQ, _HLG, BT2020, UNSPECIFIED = 16, 18, 9, 2
HDR_TRANSFERS = (_PQ, _HLG)
# White paper in HDR, by ITU-R BT.2408, and the peak of the display that HLG is defined for.
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_BT2020_LUMINANCE = 0.2627, 0.6780, 0.0593
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
# Light up to this share of white is kept as it is. All that is brighter shares the levels that remain.
_KNEE = 0.8
_GAMMA = 2.4
# Tables of light are indexed by its square root, in these steps, so that shadows get fine ones. They reach
# past the brightest light that PQ's purest red has in BT.709.
_STEPS, _BRIGHTEST = 4096, 100


def tone_mapped(signal: Array, transfer: int, primaries: int) -> Array:
    """8-bit BT.709 RGB, from 8-bit or 16-bit RGB in one of `HDR_TRANSFERS`."""
    pixels = np.ascontiguousarray(signal).reshape(-1, 3)
    light = _light_by_level(transfer, np.iinfo(signal.dtype).max)
    # The standard that defines both transfers gives them BT.2020's primaries.
    to_bt709 = _BT2020_TO_BT709 if primaries in (BT2020, UNSPECIFIED) else np.eye(3)
    return _looked_up(pixels, light, to_bt709, *_gains_and_levels(transfer)).reshape(signal.shape)


@kernel
def _looked_up(pixels: Array, light: Array, to_bt709: Array, gains: Array, levels: Array) -> Array:
    shown = np.empty(pixels.shape, np.uint8)
    for at in range(len(pixels)):
        red, green, blue = light[pixels[at, 0]], light[pixels[at, 1]], light[pixels[at, 2]]
        luminance = _BT2020_LUMINANCE[0] * red + _BT2020_LUMINANCE[1] * green + _BT2020_LUMINANCE[2] * blue
        gain = gains[int(math.sqrt(luminance) * _STEPS + 0.5)]
        for channel in range(3):
            mixed = to_bt709[channel, 0] * red + to_bt709[channel, 1] * green + to_bt709[channel, 2] * blue
            shown[at, channel] = levels[int(math.sqrt(max(gain * mixed, 0.0)) * _STEPS + 0.5)]
    return shown


@functools.cache
def _gains_and_levels(transfer: int) -> tuple[Array, Array]:
    """The display's gain for each luminance, and the 8-bit level for each displayed light."""
    light = np.arange(0, math.sqrt(_BRIGHTEST), 1 / _STEPS) ** 2
    # HLG stores the light in the scene, which a display raises to a power of 1.2 in luminance.
    gains = light**0.2 * (_HLG_PEAK_NITS / _WHITE_NITS) if transfer == _HLG else np.ones_like(light)
    excess = np.maximum(light - _KNEE, 0)
    compressed = np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return gains, np.rint(255 * compressed ** (1 / _GAMMA)).astype(np.uint8)


@functools.cache
def _light_by_level(transfer: int, top_level: int) -> Array:
    """By ITU-R BT.2100: the displayed light in units of white for PQ, and the scene's from 0 to 1 for HLG."""
    signal = np.linspace(0, 1, top_level + 1)
    if transfer == _HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)
    root = signal ** (1 / 78.84375)
    nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return np.asarray(nits / _WHITE_NITS, np.float32)
