"""Images as upright (height, width, 3) uint8 RGB arrays."""

import functools
import io
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from askance.arrays import Array
from askance.errors import InputError
from askance.limits import MAX_IMAGE_PIXELS, check_limit

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


@functools.cache
def keep_freed_memory() -> None:
    """Spare each frame a thousand page faults.

    glibc hands freed memory back to the system beyond twice the largest block yet freed, up to 32 MiB.
    """
    np.empty(31 << 20, np.uint8)


def size_of(image: Array) -> tuple[int, int]:
    """Width and height."""
    return image.shape[1], image.shape[0]


def as_rgb(pixels: ArrayLike, source: object = "the image") -> Array:
    """Grey, RGB or RGBA pixels of 8 or 16 bits as 8-bit RGB."""
    image = np.asarray(pixels)
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or image.size == 0:
        raise InputError(f"{source} has shape {image.shape}; an image is (height, width, 3), in RGB")
    check_limit(image.shape[0] * image.shape[1], MAX_IMAGE_PIXELS, "pixels", source)
    if image.dtype.kind != "u" or image.itemsize > 2:
        raise InputError(f"{source} holds {image.dtype} values, whose range is unknown; give uint8 or uint16")
    if image.itemsize == 2:
        image = (image >> 8).astype(np.uint8)
    return np.ascontiguousarray(image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3])


def read_pixels(path: object, content: bytes | None = None) -> Array:
    """A file's upright pixels: 16-bit grey as it is, and anything else as RGB."""
    try:
        with Image.open(str(path) if content is None else io.BytesIO(content), formats=_FORMATS) as image:
            check_limit(image.width * image.height, MAX_IMAGE_PIXELS, "pixels", path)
            _turn_upright(image)
            as_it_is = image.mode == "RGB" or image.mode.startswith(("I", "F"))
            pixels = np.array(image if as_it_is else image.convert("RGB"))
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from error
    # Pillow widens some 16-bit files to int32.
    return pixels.astype(np.uint16) if pixels.dtype == np.int32 and pixels.max() < 2**16 else pixels


def _turn_upright(image: Image.Image) -> None:
    image.load()
    image.getexif()
    # Pillow would also write the tags back into `info`, and fail on any that a camera gave the wrong type.
    image.info.clear()
    ImageOps.exif_transpose(image, in_place=True)


def read_image(path: Path) -> Array:
    return as_rgb(read_pixels(path), path)


def decode_image(content: bytes, source: object) -> Array:
    return as_rgb(read_pixels(source, content), source)


def encoded(image: Array, suffix: str, *options: int) -> bytes:
    """The bytes of a `.png` or `.jpg` file. `options` are OpenCV's."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()
