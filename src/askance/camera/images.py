"""Images as upright (height, width, 3) uint8 RGB arrays."""

import io
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from askance.arrays import Array
from askance.camera.hdr import HDR_TRANSFERS, tone_mapped
from askance.errors import InputError, as_input_error
from askance.limits import MAX_IMAGE_PIXELS, check_limit

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
# Cameras give 10, 12 or 14 bits in 16. A picture that reaches this value has more than that.
_ABOVE_14_BITS = 1 << 14


def size_of(image: Array) -> tuple[int, int]:
    """Width and height."""
    return image.shape[1], image.shape[0]


def three_channels(pixels: ArrayLike, source: object = "the image") -> Array:
    """Grey, RGB or RGBA pixels of 8 or 16 bits as RGB of the same type."""
    image = np.asarray(pixels)
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or image.size == 0:
        raise InputError(f"{source} has shape {image.shape}; an image is (height, width, 3), in RGB")
    check_limit(image.shape[0] * image.shape[1], MAX_IMAGE_PIXELS, "pixels", source)
    if image.dtype.kind != "u" or image.itemsize > 2:
        raise InputError(f"{source} holds {image.dtype} values, whose range is unknown; give uint8 or uint16")
    rgb = image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3]
    return np.ascontiguousarray(rgb, f"u{image.itemsize}")


class DepthConverter:
    """Brings one camera's frames to 8 bits, given how many `bits` of a 16-bit value it uses.

    A 12-bit picture cannot be told from a dark 16-bit one. So without `bits`, a dark frame is refused until a
    bright one has shown that the camera uses all 16.
    """

    def __init__(self, bits: int | None = None) -> None:
        self._bits = bits

    def __call__(self, image: Array, source: object) -> Array:
        if image.dtype != np.uint16:
            return image
        # Some cameras write a counter or their settings into the first or last rows.
        peak = int((image[2:-2] if len(image) > 16 else image).max())
        # A picture that was widened from 8 bits has only multiples of 257.
        if self._bits is None and 0 < peak < _ABOVE_14_BITS and (image % 257).any():
            raise InputError(
                f"{source} is stored in 16 bits, but its brightest value is {peak:,}, which fits in "
                f"{peak.bit_length()}. State the camera's depth with --bit-depth (bit_depth in Python): "
                "often 10, 12 or 14, and 16 if the picture is truly dark"
            )
        if self._bits is None and peak:
            self._bits = 16
        bits = self._bits or 16
        if peak >> bits:
            raise InputError(
                f"{source} holds the value {peak:,}, which does not fit in the stated depth of {bits} bits; "
                "correct it with --bit-depth (bit_depth in Python)"
            )
        shallow: Array = np.minimum(image >> (bits - 8), 255).astype(np.uint8)
        return shallow


def as_rgb(pixels: ArrayLike, source: object = "the image") -> Array:
    """Grey, RGB or RGBA pixels of 8 or a full 16 bits as 8-bit RGB."""
    return DepthConverter()(three_channels(pixels, source), source)


def refuse_one_image(images: object) -> None:
    """Refuse one image in place of a list, since each of its rows would pass for a narrow grey image."""
    if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (1, 3, 4):
        raise InputError(f"this is one image of shape {images.shape}; give a list of images")


class Decoded(NamedTuple):
    #: Upright, and at the file's own depth. Grey pixels have no axis of channels.
    pixels: Array
    #: Whether an EXIF tag turned or mirrored them.
    turned: bool


def decode(content: bytes, source: object) -> Decoded:
    """The pixels in the bytes of an image file."""
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            check_limit(image.width * image.height, MAX_IMAGE_PIXELS, "pixels", source)
            deep_colour = _is_deep_colour(image)
            # A PGM file states its white, which Pillow scales to 65,535.
            rescaled = image.format == "PPM" and image.tile[0][0] == "ppm"
            turned = image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
            _turn_upright(image)
            keep_mode = image.mode in ("L", "RGB") or image.mode.startswith(("I", "F"))
            pixels = np.array(image if keep_mode else image.convert("RGB"))
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{source} cannot be read as an image: {cause}") from error
    if deep_colour:
        deep = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if deep is None:
            raise InputError(f"{source} cannot be read as an image of 16 bits a channel")
        pixels = deep[..., ::-1]
    # Pillow widens some 16-bit files to int32.
    if pixels.dtype == np.int32 and 0 <= pixels.min() <= pixels.max() < 2**16:
        pixels = (pixels >> 8).astype(np.uint8) if rescaled else pixels.astype(np.uint16)
    # FFmpeg marks the PNG frames of HDR video by a chunk of four bytes, which Pillow ignores.
    tags = content[: content.find(b"IDAT")].partition(b"\0\0\0\4cICP")[2] if image.format == "PNG" else b""
    if len(tags) >= 4 and tags[1] in HDR_TRANSFERS:
        pixels = tone_mapped(three_channels(pixels, source), transfer=tags[1], primaries=tags[0])
    return Decoded(pixels, turned)


def _is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether the file has colour in 16 bits a channel, of which Pillow keeps only the upper 8."""
    layout = str(image.tile[0][3]) if image.tile else ""
    deep = "65535" in layout if image.format == "PPM" else image.format != "BMP" and ";16" in layout
    return deep and image.mode in ("RGB", "RGBA")


def _turn_upright(image: Image.Image) -> None:
    image.load()
    # If `info` holds EXIF tags, Pillow rewrites them, and fails on any that a camera gave the wrong type.
    for key in ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"):
        image.info.pop(key, None)
    ImageOps.exif_transpose(image, in_place=True)


def decode_file(path: Path) -> Decoded:
    with as_input_error(f"{path} cannot be read as an image", OSError):
        return decode(path.read_bytes(), path)


def decode_image(content: bytes, source: object) -> Array:
    return as_rgb(decode(content, source).pixels, source)


def encoded(image: Array, suffix: str, *options: int) -> bytes:
    """An RGB image as the bytes of a `.png` or `.jpg` file. `options` are `cv2.imencode`'s parameters."""
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()
