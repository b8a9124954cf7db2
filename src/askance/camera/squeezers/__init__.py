"""Squeezers: changes to an image that leave its objects alone and upset an attack.

A squeezer is written as stages joined by `+`, such as `mirror+rescale0.8+jpeg60`. A range, as in
`jpeg50-80`, is drawn afresh for each frame. To add a stage, call `STAGES.register`, or write
`python:module:factory` for a factory that returns a `Stage`.
"""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.camera.images import encoded, size_of
from askance.camera.squeezers.restoring import denoised, exposed
from askance.errors import InputError
from askance.kernels.thread_pool import helper_threads
from askance.registry import PYTHON_PREFIX, Registry, from_python


@dataclass(frozen=True)
class View:
    """A squeezed image of the frame's size, in which the frame's point p lies at `scale` × p + `offset`."""

    image: Array
    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)

    def to_frame(self, found: Detections) -> Detections:
        """Boxes found in this view, in the frame's pixels."""
        if (self.scale, self.offset) == ((1, 1), (0, 0)):
            return found
        (across, down), (left, top) = self.scale, self.offset
        return found.transformed((1 / across, 1 / down), (-left / across, -top / down))

    def then(self, later: "View") -> "View":
        """Chain two views: `later` was made from this view's image, and the result refers to the frame."""
        (across, down), (left, top) = later.scale, later.offset
        return View(
            later.image,
            (self.scale[0] * across, self.scale[1] * down),
            (self.offset[0] * across + left, self.offset[1] * down + top),
        )


@functools.cache
def _levels(bits: int) -> Array:
    steps = 2**bits - 1
    table: Array = np.round(np.round(np.arange(256) / 255 * steps) / steps * 255).astype(np.uint8)
    return table


def bit_depth(image: Array, bits: float) -> View:
    return View(cv2.LUT(image, _levels(round(bits))))


def median(image: Array, window: float) -> View:
    return View(cv2.medianBlur(image, round(window) | 1))


def non_local_means(image: Array, strength: float) -> View:
    # Feature squeezing's own windows: patches of 3, searched for within 11.
    return View(cv2.fastNlMeansDenoising(image, None, strength, 3, 11))


def jpeg(image: Array, quality: float) -> View:
    file = np.frombuffer(encoded(image, ".jpg", cv2.IMWRITE_JPEG_QUALITY, round(quality)), np.uint8)
    return View(np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB)))


def blur(image: Array, sigma: float) -> View:
    return View(cv2.GaussianBlur(image, (0, 0), sigma))


def mirror(image: Array, _: float) -> View:
    return View(cv2.flip(image, 1), (-1.0, 1.0), (image.shape[1], 0.0))


def rescale(image: Array, factor: float) -> View:
    """Shrunk in the middle of a canvas of the old size, so that all views fit one batch."""
    width, height = size_of(image)
    across, down = max(round(width * factor), 1), max(round(height * factor), 1)
    left, top = (width - across) // 2, (height - down) // 2
    smaller = cv2.resize(image, (across, down), interpolation=cv2.INTER_LINEAR)
    borders = top, height - down - top, left, width - across - left
    return View(
        cv2.copyMakeBorder(smaller, *borders, cv2.BORDER_REPLICATE),
        (across / width, down / height),
        (left, top),
    )


@dataclass(frozen=True)
class Stage:
    """A function from an RGB image and an amount to a `View`, with the amount's default and range."""

    apply: Callable[[Array, float], View]
    default: float = 0
    least: float = 0
    most: float = 0


STAGES = Registry("squeezer", {
    "bit": Stage(bit_depth, 5, 1, 8),
    "median": Stage(median, 3, 3, 15),
    "nlm": Stage(non_local_means, 4, 1, 50),
    "jpeg": Stage(jpeg, 75, 1, 100),
    "blur": Stage(blur, 1, 0.1, 10),
    "expose": Stage(lambda image, _: View(exposed(image))),
    "denoise": Stage(lambda image, sigma: View(denoised(image, sigma)), 4, 0, 50),
    "mirror": Stage(mirror),
    "rescale": Stage(rescale, 0.8, 0.1, 1),
})  # fmt: skip
_MOST_STAGES = 8
_STAGE_TEXT = re.compile(r"(.+?)(?:(\d*\.?\d+)(?:-(\d*\.?\d+))?)?")


@dataclass(frozen=True)
class Squeezer:
    text: str
    #: Each stage with the range of its amount.
    stages: tuple[tuple[Stage, float, float], ...]

    @classmethod
    def parse(cls, text: str) -> "Squeezer":
        if text.count("+") >= _MOST_STAGES:
            raise InputError(f"a squeezer has up to {_MOST_STAGES} stages, not {text.count('+') + 1:,}")
        return cls(text.strip(), tuple(_parse_stage(word.strip()) for word in text.split("+")))

    def __call__(self, image: Array, rng: np.random.Generator | None = None) -> View:
        return self.apply(image, self.draw(rng))

    def draw(self, rng: np.random.Generator | None) -> list[float]:
        """An amount for each stage."""
        return [
            low if low == high else np.random.default_rng(rng).uniform(low, high)
            for _, low, high in self.stages
        ]

    def apply(self, image: Array, amounts: Sequence[float]) -> View:
        view = View(image)
        for (stage, _, _), amount in zip(self.stages, amounts, strict=True):
            view = view.then(stage.apply(view.image, amount))
        return view


def _parse_stage(word: str) -> tuple[Stage, float, float]:
    """A stage, and the least and greatest amount to draw, from text such as `jpeg50-80`."""
    if word.startswith(PYTHON_PREFIX):
        stage = from_python(word, Stage, "a Stage")
        return stage, stage.default, stage.default
    # A registered name may itself end in digits.
    match = None if word in STAGES else _STAGE_TEXT.fullmatch(word)
    name, first, last = match.groups() if match else (word, None, None)
    if name not in STAGES:
        raise InputError(
            f"{word!r} is no squeezer; they are {', '.join(STAGES)} and python:module:factory, "
            "as in mirror+jpeg75"
        )
    stage = STAGES[name]
    low = float(first or stage.default)
    high = float(last or low)
    if not stage.least <= low <= high <= stage.most:
        takes = f"an amount from {stage.least:g} to {stage.most:g}" if stage.most else "no amount"
        raise InputError(f"{word!r}: {name} takes {takes}")
    return stage, low, high


def squeeze_all(jobs: Sequence[tuple[Squeezer, Array, np.random.Generator]]) -> list[View]:
    """The view for each squeezer and image, on as many threads as OpenCV uses. Amounts are drawn in order."""
    drawn = [(squeezer, image, squeezer.draw(rng)) for squeezer, image, rng in jobs]
    if cv2.getNumThreads() < 2 or len(jobs) < 2:
        return [Squeezer.apply(*job) for job in drawn]
    # This thread takes the first itself, so that a live monitor does not wait for another to wake.
    helpers = helper_threads(min(cv2.getNumThreads(), 8))
    others = [helpers.submit(Squeezer.apply, *job) for job in drawn[1:]]
    return [Squeezer.apply(*drawn[0]), *(job.result() for job in others)]
