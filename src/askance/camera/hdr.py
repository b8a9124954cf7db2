"""HDR pictures as a standard camera would have given them, which is what detectors are trained on."""

import functools

import cv2
import numpy as np

from askance.arrays import Array

# Transfer functions and primaries, by their numbers in ITU-T H.273.
_PQ, _HLG, _BT2020 = 16, 18, 9
HDR_TRANSFERS = (_PQ, _HLG)
# White paper in HDR, by ITU-R BT.2408, and the peak of the display that HLG is defined for.
_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000
_BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
# Light up to this share of white is kept as it is. All that is brighter shares the levels that remain.
_KNEE = 0.8
_GAMMA = 2.4


def tone_mapped(signal: Array, transfer: int, primaries: int) -> Array:
    """8-bit BT.709 RGB, from 8-bit or 16-bit RGB in one of `HDR_TRANSFERS`."""
    light = _light_by_level(transfer, np.iinfo(signal.dtype).max)[signal]
    if transfer == _HLG:
        # HLG stores the light in the scene, which a display raises to a power of 1.2 in luminance.
        gain = cv2.transform(light, _BT2020_LUMINANCE) ** 0.2 * (_HLG_PEAK_NITS / _WHITE_NITS)
        light *= gain[..., None]
    if primaries == _BT2020:
        light = cv2.transform(light, _BT2020_TO_BT709)
    excess = np.maximum(light - _KNEE, 0)
    light = np.clip(light, 0, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return np.asarray(cv2.convertScaleAbs(light ** (1 / _GAMMA), alpha=255))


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
