"""Deep images, HDR, pixels that are not square, and joined video."""

import struct
import zlib
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from askance import camera
from askance.camera.sources.pictures import displayed
from askance.errors import InputError
from tests.support.camera import ToyDetector, scene


def images(source, **options):
    return [frame.image for frame in camera.open_source(source, **options)]


def deep(image, bits):
    return image.astype(np.uint16) << (bits - 8)


def encode(path, pictures, codec="libx264", form="yuv420p", start=0, options=None, muxer=None, **settings):
    with av.open(str(path), "w", container_options=muxer) as container:
        stream = container.add_stream(codec, rate=25, options=options)
        height, width = pictures[0].shape[:2]
        for name, value in ({"height": height, "width": width, "pix_fmt": form} | settings).items():
            setattr(stream.codec_context, name, value)
        for number, pixels in enumerate(pictures):
            picture = av.VideoFrame.from_ndarray(
                pixels, format="rgb24" if pixels.itemsize == 1 else "rgb48le"
            )
            if settings.get("colorspace"):
                picture = picture.reformat(
                    format=form, dst_colorspace=settings["colorspace"], dst_color_range=1
                )
            picture.pts = start + number
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm", "grey.png", "grey.tif", "grey.pgm", "a.mkv"])
@pytest.mark.parametrize("bits", [10, 14, 16])
def test_fewer_than_16_bits_need_their_depth_stated(tmp_path, name, bits):
    image, path = scene(0)[..., :1].repeat(3, 2) if "grey" in name else scene(0), tmp_path / name
    if name == "a.mkv":
        encode(path, [deep(image, bits)], "ffv1", "gbrp16le")
    else:
        cv2.imwrite(path, deep(image[..., 0] if "grey" in name else image[..., ::-1], bits))
    assert np.array_equal(images(path, bit_depth=bits), [image])
    with pytest.raises(InputError, match="does not fit in the stated depth of 9"):
        images(path, bit_depth=9)
    if bits == 16:
        assert np.array_equal(images(path), [image])
    else:
        with pytest.raises(InputError, match=f"fits in {bits}.*--bit-depth"):
            images(path)


def test_a_dark_picture_whose_depth_can_be_known_needs_none_stated(tmp_path):
    dark = scene(0) // 16
    assert np.array_equal(next(iter(camera.as_source([dark * np.uint16(257)]))).image, dark)
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 4095 " + struct.pack(">2H", 0, 256))
    for stated in (None, 12):
        assert images(tmp_path / "a.pgm", bit_depth=stated)[0][0, :, 0].tolist() == [0, 16]


def test_negative_values_do_not_become_white(tmp_path):
    cv2.imwrite(tmp_path / "a.tif", np.int16([[-5, 100]]))
    with pytest.raises(InputError, match="range is unknown"):
        images(tmp_path / "a.tif")


def test_a_deep_colour_image_is_turned_by_its_exif_tag(tmp_path):
    tags = Image.Exif()
    tags[0x0112] = 6
    path = png_with(tmp_path / "a.png", deep(scene(0), 16), b"eXIf", tags.tobytes()[6:])
    assert np.array_equal(images(path), [np.rot90(scene(0), -1)])


def png_with(path, pixels, kind, content):
    png = cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()
    chunk = struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
    path.write_bytes(png[:33] + chunk + png[33:])
    return path


def test_darkness_within_a_16_bit_stream_and_a_counter_in_a_12_bit_one_mislead_nobody():
    bright, dark = deep(scene(0), 16), deep(scene(0), 12)
    peaks = [frame.image.max() for frame in camera.as_source([0 * dark, bright, dark])]
    assert peaks == [0, scene(0).max(), 15]
    dark[0, :4] = 60_000
    with pytest.raises(InputError, match="--bit-depth"):
        list(camera.as_source([0 * dark, dark]))
    assert np.array_equal(next(iter(camera.as_source([dark], bit_depth=12))).image[1:], scene(0)[1:])


def test_a_monitor_remembers_the_depth(tmp_path):
    frames = [deep(scene(seed), 12) for seed in range(12)]
    camera.calibrate(camera.as_source(frames, bit_depth=12), ToyDetector(), false_alarms=20).save(
        tmp_path / "m"
    )
    monitor, expected = camera.Monitor.load(tmp_path / "m", ToyDetector()), 2
    cv2.imwrite(tmp_path / "a.png", frames[0][..., ::-1])
    assert len(monitor.update(frames[0]).detections) == expected
    assert np.array_equal(next(monitor.watch(tmp_path / "a.png"))[0].image, scene(0))
    assert next(monitor.watch(camera.open_source(tmp_path / "a.png", bit_depth=16)))[0].image.max() == 15


def hdr_signal(nits, transfer):
    """The encoding of ITU-R BT.2100, from displayed light in BT.709's primaries."""
    light = nits @ np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]).T
    if transfer == 16:
        power = (light / 10_000) ** (2610 / 16384)
        return ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)
    light = light / 1000 * (light @ [0.2627, 0.6780, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
    return np.where(
        light <= 1 / 12, np.sqrt(3 * light), 0.178833 * np.log(abs(12 * light - 0.284669)) + 0.559911
    )


@pytest.mark.parametrize(("transfer", "white_signal"), [(16, 0.58), (18, 0.75)])
def test_hdr_keeps_ordinary_colours_and_the_order_of_highlights(tmp_path, transfer, white_signal):
    colours = np.array([(200, 100, 30), (40, 180, 90), (60, 70, 220), (128, 128, 128), (20, 20, 20)])
    bars = hdr_signal(203 * np.vstack([(colours / 255) ** 2.4, np.outer([1, 1.5, 4.5], [1, 1, 1])]), transfer)
    assert bars[5] == pytest.approx(white_signal, abs=0.002)
    signal = np.rint(bars[None].repeat(16, 0).repeat(16, 1) * 65535).astype(np.uint16)
    tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9, "color_range": 1}
    video = encode(tmp_path / "hdr.mp4", [signal], form="yuv444p10le", options={"qp": "0"}, **tags)
    png = png_with(tmp_path / "hdr.png", signal, b"cICP", bytes([9, transfer, 0, 1]))
    with av.open(str(video)) as container:
        picture = next(container.decode())
    whole, picture.color_primaries, picture.colorspace = displayed(picture, "it"), 2, 2
    assert np.array_equal(displayed(picture, "it"), whole)
    picture.color_primaries, picture.color_trc = 9, 2
    with pytest.raises(InputError, match=r"HDR.*does not say whether"):
        displayed(picture, "it")
    for path in (video, png):
        shown = images(path)[0][8, 8::16].astype(int)
        np.testing.assert_allclose(shown[:5], colours, atol=4)
        assert 240 < shown[5, 1] < shown[6, 1] < shown[7, 1]


@pytest.mark.parametrize(
    ("name", "aspect", "width"), [("a.mp4", "2", 192), ("a.mkv", "4/3", 128), ("a.ts", "1/2", 48)]
)
def test_pixels_are_made_square(tmp_path, name, aspect, width):
    [image] = images(encode(tmp_path / name, [scene(0)], sample_aspect_ratio=Fraction(aspect)))
    assert np.abs(image.astype(int) - cv2.resize(scene(0), (width, 64))).mean() < 6


def greys(first, size=(64, 96)):
    return [np.full((*size, 3), 20 * level, np.uint8) for level in range(first, first + 5)]


@pytest.mark.parametrize(
    ("codec", "first", "second", "shape"),
    [
        ("libx264", {}, {}, (64, 96)),
        ("libx264", {"start": 9000}, {}, (64, 96)),
        ("libx264", {}, {"width": 48, "height": 32, "sample_aspect_ratio": Fraction(4, 3)}, (32, 64)),
        ("libx265", {}, {"width": 128}, (64, 128)),
        ("mpeg2video", {}, {}, (64, 96)),
    ],
)
def test_joined_transport_streams_give_every_frame_in_rising_time(tmp_path, codec, first, second, shape):
    parts = (
        encode(tmp_path / "a.ts", greys(0), codec, **first),
        encode(tmp_path / "b.ts", greys(5), codec, **second),
    )
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = list(camera.open_source(tmp_path / "joined.ts"))
    assert [round(frame.image.mean() / 20) for frame in frames] == list(range(10))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(10) / 25)
    assert [frame.image.shape[:2] for frame in frames] == [(64, 96)] * 5 + [shape] * 5
    assert [frame.id for frame in frames if not frame.follows] == [0, 5]


def test_a_join_in_a_file_that_stamps_few_frames_keeps_its_rate(tmp_path):
    path = encode(tmp_path / "a.mpg", [scene(seed) for seed in range(12)])
    path.write_bytes(path.read_bytes() * 2)
    assert [frame.time_s for frame in camera.open_source(path)] == pytest.approx(np.arange(24) / 25)


def test_a_part_with_other_stream_numbers_is_not_dropped_unsaid(tmp_path):
    parts = (
        encode(tmp_path / "a.ts", greys(0)),
        encode(tmp_path / "b.ts", greys(5), muxer={"mpegts_start_pid": "400"}),
    )
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    with pytest.raises(InputError, match=r"after 5 frames.*separate files"):
        images(tmp_path / "joined.ts")


def test_a_lost_packet_is_not_taken_for_a_join(tmp_path):
    path = encode(tmp_path / "a.ts", [scene(seed) for seed in range(9)], options={"g": "3", "bf": "0"})
    whole, packets = images(path), np.fromfile(path, np.uint8).reshape(-1, 188)
    within_pictures = np.flatnonzero((packets[:, 1] == 1) & (packets[:, 2] == 0))
    # FFmpeg reports no loss within the first picture or the last.
    starts = np.flatnonzero((packets[:, 1] == 0x41) & (packets[:, 2] == 0))
    within_pictures = within_pictures[(within_pictures > starts[1]) & (within_pictures < starts[-1])]
    assert len(within_pictures) > 4
    for lost in within_pictures:
        np.delete(packets, lost, axis=0).tofile(path)
        frames = []
        with pytest.raises(InputError, match="damaged"):
            frames.extend(frame.image for frame in camera.open_source(path))
        assert all(map(np.array_equal, frames, whole))
