import io

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from askance.camera import Squeezer
from askance.camera.squeezers import STAGES, squeeze_all
from askance.camera.squeezers.restoring import noise_level
from askance.errors import InputError
from tests.support.camera import boxes, hidden, scene


def squeezed(text, image, seed=0):
    return Squeezer.parse(text)(image, np.random.default_rng(seed)).image


def error(image, truth):
    return np.sqrt(np.mean((image.astype(float) - truth) ** 2))


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("shape", [(33, 47), (1, 1), (2, 90)])
def test_every_stage_keeps_the_shape_and_leaves_its_input_alone(stage, shape):
    image = scene(0)[: shape[0], : shape[1]].copy()
    image.flags.writeable = False
    result = squeezed(stage, image)
    assert (result.shape, result.dtype) == (image.shape, np.uint8)


@pytest.mark.parametrize("bits", range(1, 9))
def test_bit_depth_follows_its_formula(bits):
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, 2)
    steps = 2**bits - 1
    result = squeezed(f"bit{bits}", levels)
    assert np.abs(result - np.round(levels / 255 * steps) * 255 / steps).max() <= 0.5
    assert len(np.unique(result)) == 2**bits


def test_median_and_jpeg_agree_with_other_libraries():
    image, file = scene(0), io.BytesIO()
    assert np.array_equal(squeezed("median5", image), ndimage.median_filter(image, (5, 5, 1), mode="nearest"))
    Image.fromarray(image).save(file, "JPEG", quality=60)
    assert error(squeezed("jpeg60", image), np.array(Image.open(file))) < 0.5


@pytest.mark.parametrize(
    "text", ["mirror", "rescale0.7", "mirror+rescale0.6-0.9+bit4", "rescale0.8+mirror+rescale0.9"]
)
def test_geometric_views_map_boxes_back(text):
    image = np.zeros((201, 333, 3), np.uint8)
    image[40:90, 30:120] = 255
    view = Squeezer.parse(text)(image, np.random.default_rng(1))
    [(rows, columns)] = ndimage.find_objects((view.image[..., 0] > 127).astype(int))
    seen = boxes([[columns.start, rows.start, columns.stop, rows.stop]])
    assert not np.allclose(seen.boxes, [30, 40, 120, 90], atol=3)
    assert np.allclose(view.to_frame(seen).boxes, [30, 40, 120, 90], atol=1)


def test_a_range_is_drawn_from_the_generator():
    draws = [squeezed("jpeg20-90", scene(0), seed) for seed in (1, 1, 2)]
    assert np.array_equal(draws[0], draws[1])
    assert not np.array_equal(draws[0], draws[2])


def test_restoring_removes_noise_and_darkness_and_spares_a_clean_image(real_data):
    clean = np.array(Image.open(real_data / "darknet/dog.jpg").reduce(2))
    noisy = (
        (clean + np.random.default_rng(0).normal(0, 15, clean.shape)).round().clip(0, 255).astype(np.uint8)
    )
    assert noise_level(noisy) == pytest.approx(15, rel=0.1)
    for text in ("denoise4", "nlm20"):
        assert error(squeezed(text, noisy), clean) < 0.7 * error(noisy, clean)
    assert error(squeezed("expose+denoise4", clean), clean) < 4
    assert error(squeezed("expose", clean // 8), clean) < error(clean // 8, clean) / 5


def test_denoising_is_a_wiener_filter_on_opencvs_pyramid():
    def filtered(plane, sigmas):
        if not sigmas:
            return plane
        coarse, size = cv2.pyrDown(plane), plane.shape[::-1]
        detail = plane - cv2.pyrUp(coarse, dstsize=size)
        power = ndimage.uniform_filter(detail**2, 5, mode="nearest")
        kept = 1 - sigmas[0] ** 2 / np.maximum(power, sigmas[0] ** 2)
        return cv2.pyrUp(filtered(coarse, sigmas[1:]), dstsize=size) + kept * detail

    image = scene(0)[:61, :94].copy()
    sigma, planes = np.hypot(4, noise_level(image)), cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb))
    gains = zip(planes, (0.8, 1.1, 1.1), strict=True)
    colours = np.dstack([filtered(plane.astype(float), [g * sigma, 0.4 * g * sigma]) for plane, g in gains])
    expected = cv2.cvtColor(colours.round().clip(0, 255).astype(np.uint8), cv2.COLOR_YCrCb2RGB)
    assert error(squeezed("denoise4", image), expected) < 0.05


def test_denoising_removes_a_fine_pattern():
    flat = np.full_like(scene(0), 100)
    assert np.array_equal(squeezed("denoise4", hidden(flat)), flat)


@pytest.mark.parametrize(
    "text", ["", "bit9", "bit5+", "sharpen", "jpeg80-20", "mirror2", "rescale0", "median1e9"]
)
def test_bad_squeezers_are_refused(text):
    with pytest.raises(InputError):
        Squeezer.parse(text)


def test_too_many_stages_are_refused():
    with pytest.raises(InputError, match="up to 8 stages"):
        Squeezer.parse("+".join(["nlm"] * 9))


def test_views_made_side_by_side_are_those_made_in_turn(monkeypatch):
    def views(threads):
        monkeypatch.setattr(cv2, "getNumThreads", lambda: threads)
        squeezer, rng = Squeezer.parse("denoise2-9+jpeg20-90"), np.random.default_rng(0)
        return [view.image for view in squeeze_all([(squeezer, scene(n), rng) for n in range(5)])]

    assert np.array_equal(views(3), views(1))
