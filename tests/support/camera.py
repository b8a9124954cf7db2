"""A toy road and a toy detector for it, cheap enough for thousands of frames.

A car is a red cell of the grid and a person a blue one. The detector also answers to a fine checkerboard
in the green channel, which no clean scene has, so a few grey levels fool it as they do a real network.
"""

from fractions import Fraction

import numpy as np
from PIL import Image

from askance.camera import Detections
from askance.camera.images import decode_image

CELL, ROWS, COLUMNS = 16, 4, 6
NAMES = ["car", "person"]
MODEL = "python:tests.support.camera:detector"
NETWORK = "python:tests.support.camera:network"
CHECKS = (np.indices((ROWS * CELL, COLUMNS * CELL)).sum(axis=0) % 2 * 2 - 1).astype(np.float32)
BOXES = np.array([(x, y, x + 1, y + 1) for y in range(ROWS) for x in range(COLUMNS)], np.float32) * CELL


def boxes(rows, scores=None, labels="car"):
    count = len(rows)
    names = [labels] * count if isinstance(labels, str) else labels
    return Detections.checked(rows, [1] * count if scores is None else scores, names)


def scene(seed, cars=2, jitter=None):
    """`jitter` seeds the sensor's noise alone, for the frames of a video."""
    rng = np.random.default_rng(seed)
    image = rng.uniform(50, 130, (2 * ROWS, 2 * COLUMNS, 1)).repeat(8, 0).repeat(8, 1).repeat(3, 2)
    image[:2, :8] = 245
    for cell in rng.permutation(np.arange(COLUMNS, ROWS * COLUMNS))[:cars]:
        left, top, right, bottom = BOXES[cell].astype(int)
        image[top:bottom, left:right, 0] += rng.uniform(85, 115)
    noise = np.random.default_rng([seed, jitter or 0]).normal(0, 1.5, image.shape)
    return (image + noise).round().clip(0, 255).astype(np.uint8)


def drive(frames, seed=0):
    return [scene(seed, jitter=number + 1) for number in range(frames)]


def hidden(image):
    """The image with its cars hidden by three grey levels."""
    return (image - 3 * CHECKS[..., None] * (0, 1, 0)).clip(0, 255).astype(np.uint8)


def logits(red, green, blue, checks):
    """From planes that run from 0 to 1, as arrays or tensors."""

    def cells(plane):
        return plane.reshape(-1, ROWS, CELL, COLUMNS, CELL).mean((2, 4)).reshape(-1, ROWS * COLUMNS)

    trick = 600 * cells(green * checks)
    return 24 * cells(red - green) - 6 + trick, 24 * cells(blue - green) - 6 - trick / 4


class ToyDetector:
    class_names = NAMES

    def __call__(self, images):
        planes = np.moveaxis(np.stack(images).astype(np.float32) / 255, -1, 0)
        scores = 1 / (1 + np.exp(-np.stack(logits(*planes, CHECKS), -1).clip(-50, 50)))
        return [(BOXES, own) for own in scores]


def detector():
    print("A model that prints must not spoil the JSON.")
    return ToyDetector()


def network():
    import torch

    class ToyNetwork(torch.nn.Module):
        class_names = NAMES

        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm2d(3)

        def candidates(self, batch):
            scores = torch.stack(logits(*self.norm(batch).unbind(1), torch.from_numpy(CHECKS)), -1).sigmoid()
            return torch.from_numpy(BOXES).expand(len(batch), -1, -1), scores

    return ToyNetwork()


def read_image(path):
    return decode_image(path.read_bytes(), path)


def write_images(folder, images):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"frame{number}.png", compress_level=1)
    return folder


def write_video(path, images, times_s=None, *, rotation=0, codec="libx264rgb", options=None):
    """Lossless by default."""
    import av

    lossless = codec == "libx264rgb"
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=25, options={"qp": "0"} if lossless else {})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = "rgb24" if lossless else "yuv420p"
        stream.codec_context.time_base = Fraction(1, 1000 if times_s else 25)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, image in enumerate(images):
            picture = av.VideoFrame.from_ndarray(image, format="rgb24")
            picture.pts = round(1000 * times_s[number]) if times_s else number
            picture.time_base = stream.codec_context.time_base
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))
    return path
