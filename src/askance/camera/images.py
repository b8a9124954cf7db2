"""Images as upright (height, width, 3) uint8 RGB arrays."""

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


def refuse_one_image(images: object) -> None:
    """Refuse one image in place of a list, since each of its rows would pass for a narrow grey image."""
    if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (1, 3, 4):
        raise InputError(f"this is one image of shape {images.shape}; give a list of images")


def read_pixels(path: object, content: bytes | None = None) -> Array:
    """Decodes a file, or its `content`, and applies its EXIF rotation. All but deep grey becomes RGB."""
    try:
        with Image.open(str(path) if content is None else io.BytesIO(content), formats=_FORMATS) as image:
            check_limit(image.width * image.height, MAX_IMAGE_PIXELS, "pixels", path)
            _turn_upright(image)
            keep_mode = image.mode == "RGB" or image.mode.startswith(("I", "F"))
            pixels = np.array(image if keep_mode else image.convert("RGB"))
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from error
    # Pillow widens some 16-bit files to int32.
    return pixels.astype(np.uint16) if pixels.dtype == np.int32 and pixels.max() < 2**16 else pixels


def _turn_upright(image: Image.Image) -> None:
    image.load()
    image.getexif()
    # If `info` holds EXIF tags, Pillow rewrites them, and fails on any that a camera gave the wrong type.
    image.info.clear()
    ImageOps.exif_transpose(image, in_place=True)


def read_image(path: Path) -> Array:
    return as_rgb(read_pixels(path), path)


def decode_image(content: bytes, source: object) -> Array:
    return as_rgb(read_pixels(source, content), source)


def encoded(image: Array, suffix: str, *options: int) -> bytes:
    """An RGB image as the bytes of a `.png` or `.jpg` file. `options` are `cv2.imencode`'s parameters."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()
