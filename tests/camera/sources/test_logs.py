import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from askance import camera
from askance.errors import InputError
from tests.support.camera import scene
from tests.support.robot_logs import compressed_message, image_message, write_log, write_mcap

COLOUR = np.full((6, 8, 3), (200, 100, 30), np.uint8)


def read(folder, messages, **options):
    path = write_log(folder, "ros1", [("/image", 1.0, message) for message in messages])
    return [frame.image for frame in camera.open_source(path, **options)]


def mosaic(pattern):
    return np.tile(COLOUR[0, 0, ["rgb".index(letter) for letter in pattern]].reshape(2, 2), (3, 4))


def test_raw_encodings_become_rgb(tmp_path):
    deep = COLOUR.astype(np.uint16) << 4
    stored = {
        "bgr8": COLOUR[..., ::-1],
        "8UC3": COLOUR[..., ::-1],
        "bgra8": COLOUR[..., [2, 1, 0, 0]],
        "rgb16": deep.astype(">u2"),
        "rgba16": np.dstack([deep, np.full((6, 8), 65535, np.uint16)]),
        "16UC3": deep[..., ::-1],
        "yuv422": np.tile(np.array([[82, 121], [177, 121]], np.uint8), (6, 4, 1)),
        "yuv422_yuy2": np.tile(np.array([[121, 82], [121, 177]], np.uint8), (6, 4, 1)),
    }
    for pattern in ("rggb", "bggr", "gbrg", "grbg"):
        stored[f"bayer_{pattern}8"] = mosaic(pattern)
        stored[f"bayer_{pattern}16"] = (mosaic(pattern).astype(np.uint16) << 4).astype(">u2")
    messages = [image_message(pixels, encoding, padding=3) for encoding, pixels in stored.items()]
    for encoding, image in zip(stored, read(tmp_path, messages, bit_depth=12), strict=True):
        np.testing.assert_allclose(image.astype(int), COLOUR, atol=2, err_msg=encoding)


@pytest.mark.parametrize("encoding", ["nv12", "nv21", "nv24"])
def test_planar_images_come_back_as_ffmpeg_was_given_them(tmp_path, encoding):
    image = cv2.GaussianBlur(scene(0), (0, 0), 5)
    planes = av.VideoFrame.from_ndarray(image, format="rgb24").reformat(format=encoding).planes
    luma, chroma = (np.frombuffer(own, np.uint8).reshape(own.height, -1) for own in planes)
    wide = 2 if encoding == "nv24" else 1
    luma, chroma = luma[:, :96], chroma[:, : 96 * wide]
    padded = np.append(np.pad(luma, ((0, 0), (0, 32))), np.pad(chroma, ((0, 0), (0, 32 * wide))))
    tight, fields = np.append(luma, chroma), image_message(luma, encoding)[1]
    layouts = [(tight, 96), (padded, 128), (tight, len(tight) // 64)]
    for got in read(tmp_path, [("Image", fields | {"data": data, "step": step}) for data, step in layouts]):
        np.testing.assert_allclose(got.astype(int), image, atol=6)


def test_compressed_images_follow_their_format_string(tmp_path):
    # What image_transport hands to OpenCV under each format.
    given = {
        "png": COLOUR[..., ::-1],
        "rgb8; jpeg compressed bgr8": COLOUR[..., ::-1],
        "rgb8; png compressed rgb8": COLOUR,
        "rgb8; tiff compressed ": COLOUR,
        "bgr8; tiff compressed ": COLOUR[..., ::-1],
        "rgb16; png compressed bgr16": COLOUR[..., ::-1].astype(np.uint16) << 4,
        "bayer_rggb8; png compressed ": mosaic("rggb"),
        "bayer_grbg16; png compressed ": mosaic("grbg").astype(np.uint16) << 4,
        "bayer_bggr8; jpeg compressed bgr8": COLOUR[..., ::-1],
        "bayer_gbrg12; png compressed ": mosaic("gbrg").astype(np.uint16) << 4,
        "bgr16; png compressed bgr8": COLOUR[..., ::-1] >> 4,
    }
    codecs = (next(own for own in ("png", "jpeg", "tiff") if own in text) for text in given)
    files = (
        cv2.imencode(f".{codec}", pixels)[1] for codec, pixels in zip(codecs, given.values(), strict=True)
    )
    for text, image in zip(
        given, read(tmp_path, map(compressed_message, files, given), bit_depth=12), strict=True
    ):
        expected = COLOUR & 0xF0 if text.startswith("bgr16") else COLOUR
        np.testing.assert_allclose(image.astype(int), expected, atol=2, err_msg=text)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (image_message(np.ones((2, 2), np.float32), "32FC1"), "depth map"),
        (compressed_message(bytes(20), "16UC1; compressedDepth png"), "depth map"),
        (image_message(np.zeros((2, 2), np.int8), "8SC1"), "8SC1"),
        (compressed_message(bytes(20), "zstd"), "zstd"),
        (image_message(np.zeros((6, 8), np.uint8), "nv12"), "too few"),
        (image_message(np.full((6, 8), 4095, np.uint16), "mono16"), "--bit-depth"),
        (compressed_message(bytes(20), "h264"), "no key frame"),
    ],
)
def test_what_is_no_picture_is_refused_by_name(tmp_path, message, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, [message])


def foxglove(seconds, content, codec):
    """A Foxglove image or video message, as ROS 1 stores it."""
    sized = (struct.pack("<I", len(part)) + part for part in (b"camera", content, codec.encode()))
    return 1, struct.pack("<II", seconds, 0) + b"".join(sized)


@pytest.mark.parametrize(("encoder", "codec"), [("libx264", "h264"), ("libx265", "h265")])
def test_foxglove_video_starts_at_its_first_key_frame(tmp_path, encoder, codec):
    context = av.CodecContext.create(encoder, "w")
    context.width, context.height, context.pix_fmt, context.time_base = 96, 64, "yuv420p", Fraction(1, 25)
    context.options = {"tune": "zerolatency", f"{encoder[3:]}-params": "keyint=3:scenecut=0:repeat-headers=1"}
    greys = [
        av.VideoFrame.from_ndarray(np.full((64, 96, 3), 30 * n, np.uint8), format="rgb24") for n in range(6)
    ]
    packets = [packet for picture in (*greys, None) for packet in context.encode(picture)]
    messages = [foxglove(10 + n, bytes(packet), codec) for n, packet in enumerate(packets)]
    still = foxglove(1, cv2.imencode(".png", COLOUR[..., ::-1])[1].tobytes(), "png")
    channels = [
        ("/video", "foxglove_msgs/CompressedVideo", "ros1", messages[1:]),
        ("/still", "foxglove_msgs/CompressedImage", "ros1", [still]),
    ]
    path = write_mcap(tmp_path / "drive.mcap", "ros1", channels)
    frames = list(camera.open_source(path, topic="video"))
    assert [(frame.time_s, round(frame.image.mean() / 30)) for frame in frames] == [(0, 3), (1, 4), (2, 5)]
    assert np.array_equal(next(iter(camera.open_source(path, topic="still"))).image, COLOUR)
