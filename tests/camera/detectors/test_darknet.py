import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
import torch

from askance import camera
from askance.camera.detectors import darknet_config
from askance.camera.detectors.darknet_onnx import to_onnx
from askance.camera.detectors.network import as_batch
from askance.errors import InputError
from tests.support.camera import read_image

SMALL = """[net]
width=64
height=32
[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=mish
[route]
layers=-1
groups=2
group_id=1
[maxpool]
size=2
stride=2
[convolutional]
filters=4
size=3
pad=1
activation=swish
[shortcut]
from=-2
activation=linear
[convolutional]
filters=14
size=1
activation=linear
[yolo]
mask=0,2
anchors=4,6, 8,8, 20,10
classes=2
num=3
scale_x_y=1.2
"""


def write_weights(config, path):
    """Seeded, and scaled so that activations neither die nor blow up."""
    rng, parts = np.random.default_rng(0), [np.array([0, 2, 0, 0, 0], np.int32)]
    for layer in darknet_config.read_config(config).layers:
        if layer.weight_count:
            conv = layer.settings
            fan_in = layer.channels_in // conv.groups * conv.size**2
            parts.append(rng.normal(0, 0.1, conv.filters).astype(np.float32))
            if conv.batch_normalize:
                parts.append(
                    rng.uniform([[0.8], [-0.1], [0.8]], [[1.2], [0.1], [1.2]], (3, conv.filters)).astype("f")
                )
            parts.append(rng.standard_normal(conv.filters * fan_in, np.float32) / np.float32(fan_in**0.5))
    with path.open("wb") as file:
        for part in parts:
            part.tofile(file)
    return path


def assert_matches_opencv(config, weights, images, size=None):
    detector = camera.load_detector(f"{weights}@{config}", size=size, device="cpu")
    net = cv2.dnn.readNetFromDarknet(str(config), str(weights))
    for image in images:
        net.setInput(cv2.dnn.blobFromImage(image, 1 / 255, detector.working_size(1, 1)))
        expected = np.concatenate(net.forward(net.getUnconnectedOutLayersNames()))
        with torch.no_grad():
            boxes, scores = detector.candidates(as_batch([detector.shrink(image)], detector.device))
        boxes, scores = boxes[0].numpy(), scores[0].numpy()
        centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        assert np.abs(np.hstack([centres, sizes]) - expected[:, :4]).max() < 1e-3
        # OpenCV sets scores under 0.2 to zero.
        kept = expected[:, 5:] > 0
        assert kept.any()
        assert np.abs(scores - expected[:, 5:])[kept].max() < 1e-3
        assert scores[~kept].max(initial=0) < 0.2 + 1e-3


@pytest.fixture(scope="module")
def dog(real_data):
    return read_image(real_data / "darknet/dog.jpg")


@pytest.fixture
def small(tmp_path):
    (tmp_path / "small.cfg").write_text(SMALL)
    return write_weights(tmp_path / "small.cfg", tmp_path / "small.weights")


def test_yolo_fastest_matches_opencv(real_data, dog):
    images = [frame.image for frame in camera.open_source(real_data / "bdd100k", labels=False).first(3)]
    name = real_data / "darknet/yolo-fastest-1.1-xl"
    assert_matches_opencv(f"{name}.cfg", f"{name}.weights", [dog, *images])
    [found] = camera.load_detector(f"{name}.weights")([dog])
    assert found.labels.tolist() == ["dog", "bicycle", "car"]
    assert np.allclose(found.scores, [0.96, 0.89, 0.84], atol=0.005)
    assert np.allclose(found.boxes[0], [114, 189, 114 + 271, 189 + 347], atol=1)


@pytest.mark.parametrize("name", ["yolov3", "yolov3-tiny"])
def test_yolov3_with_random_weights_matches_opencv(real_data, dog, tmp_path, name):
    config = real_data / f"darknet/{name}.cfg"
    text = "\n".join(
        line for line in config.read_text().splitlines() if not line.startswith(("width", "height"))
    )
    (tmp_path / "net.cfg").write_text(text.replace("[net]", "[net]\nwidth=160\nheight=128"))
    weights = write_weights(tmp_path / "net.cfg", tmp_path / "net.weights")
    assert_matches_opencv(tmp_path / "net.cfg", weights, [dog])
    weights.unlink()


def convolution(filters, size, activation="leaky", **options):
    settings = {"filters": filters, "size": size, "pad": 1, "activation": activation} | options
    return "[convolutional]\n" + "".join(f"{name}={value}\n" for name, value in settings.items())


def mobile_configuration(rng):
    """Every kind of layer, in odd sizes and a random order."""
    width, head = int(rng.choice([6, 16, 42])), "[yolo]\nmask=0,1\nanchors=4,6,9,8\nclasses=2\n"
    middle = [
        convolution(width, rng.choice([3, 5]), groups=width),
        convolution(width, 3, stride=2, groups=width) + "[upsample]\n",
        convolution(width, 2, "relu", pad=0) + convolution(width, 3, pad=0, padding=2, groups=width),
        convolution(width, 1, "linear") + "[dropout]\n[shortcut]\nfrom=-3\n",
        convolution(width, 3, "mish") + "[shortcut]\nfrom=-2\nactivation=leaky\n",
        convolution(width, 3, "swish", groups=2),
        f"[maxpool]\nsize={rng.choice([2, 3])}\nstride=2\n",
        convolution(width, 5) + "[maxpool]\nsize=5\n[route]\nlayers=-1,-3\n" + convolution(width, 1),
        "[route]\nlayers=-1\ngroups=2\ngroup_id=1\n" + convolution(width, 1),
        convolution(14, 1, "logistic") + head + "new_coords=1\n[route]\nlayers=-3\n",
    ]
    start = f"[net]\nwidth={rng.integers(32, 70)}\nheight={rng.integers(32, 70)}\n"
    start += rng.choice(["", convolution(3, 3, groups=3), "[maxpool]\nsize=2\n"]) + convolution(
        width, 3, stride=2
    )
    return start + "".join(rng.permutation(middle)) + convolution(14, 1, "linear") + head


@pytest.mark.parametrize("seed", range(12))
def test_mobile_networks_give_in_onnx_runtime_what_they_give_in_pytorch(tmp_path, seed):
    rng = np.random.default_rng(seed)
    (tmp_path / "net.cfg").write_text(mobile_configuration(rng))
    detector = camera.load_detector(
        write_weights(tmp_path / "net.cfg", tmp_path / "net.weights"), device="cpu"
    )
    images = list(rng.integers(0, 256, (3, *detector.working_size(1, 1)[::-1], 3), np.uint8))
    assert detector._session is not None
    # The file leaves the outputs' shapes to be inferred.
    model = onnx.load_from_string(to_onnx(detector.config, detector._layers))
    onnx.checker.check_model(onnx.shape_inference.infer_shapes(model, strict_mode=True), full_check=True)
    expected = detector.candidates(as_batch(images, detector.device))
    for (boxes, scores), all_boxes, all_scores in zip(
        detector._candidate_arrays(images), *expected, strict=True
    ):
        assert np.allclose(boxes, all_boxes, atol=1e-4)
        assert np.allclose(scores, all_scores, atol=1e-4)


def test_leaving_out_unlikely_cells_loses_no_proposal(real_data, dog):
    detector = camera.load_detector(real_data / "darknet/yolo-fastest-1.1-xl.weights", device="cpu")
    images = [dog, np.zeros_like(dog)]
    ours, detector._session = detector.propose(images), None
    assert len(ours[0]) > 5
    for found, expected in zip(ours, detector.propose(images), strict=True):
        assert found.labels.tolist() == expected.labels.tolist()
        assert np.allclose(found.scores, expected.scores, atol=1e-4)
        assert np.allclose(found.boxes, expected.boxes, atol=0.01)


def test_answers_depend_on_neither_batch_nor_threads(real_data, dog):
    detector = camera.load_detector(real_data / "darknet/yolo-fastest-1.1-xl.weights", device="cpu")
    images, before = [dog, dog[::-1], dog[:, ::-1]], torch.get_num_threads()
    alone = [detector.propose([image])[0] for image in images]
    torch.set_num_threads(2)
    try:
        together = detector.propose(images)
    finally:
        torch.set_num_threads(before)
    for found, expected in zip(together, alone, strict=True):
        assert np.array_equal(found.boxes, expected.boxes)
        assert np.array_equal(found.scores, expected.scores)


def test_a_weight_that_is_no_number_is_not_taken_for_an_empty_road(real_data, dog, tmp_path):
    name = real_data / "darknet/yolo-fastest-1.1-xl"
    weights = np.fromfile(f"{name}.weights", "<f4")
    weights[5] = np.nan
    weights.tofile(tmp_path / "net.weights")
    with pytest.raises(InputError, match="not a finite number"):
        camera.load_detector(f"{tmp_path / 'net.weights'}@{name}.cfg", device="cpu")([dog])


FORKING = """
import os, signal, sys, numpy, torch
from askance import camera
torch.set_num_threads(2)
detector = camera.load_detector(sys.argv[1], size=64, device="cpu")
images = [numpy.zeros((8, 8, 3), "u1")] * 2
detector(images)
assert "onnx" not in sys.modules
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
detector(images)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and knows where telemetry is kept")
def test_onnx_runtime_survives_a_fork_and_keeps_no_telemetry(real_data, tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / ".cache")}
    weights = real_data / "darknet/yolo-fastest-1.1-xl.weights"
    subprocess.run([sys.executable, "-c", FORKING, weights], env=env, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))


def test_the_later_layer_kinds_match_opencv(small, dog):
    assert_matches_opencv(small.with_suffix(".cfg"), small, [dog])


def test_a_configuration_as_people_save_it_is_the_same_model(small):
    before = camera.load_detector(small).weights_sha256
    untidy = "# YOLO\n; old\n" + SMALL.replace("=", " = ").replace("size = 3", "\tsize = 3  # odd").replace(
        "\n", "\r\n"
    )
    small.with_suffix(".cfg").write_text(untidy, "utf-8-sig")
    assert camera.load_detector(small).weights_sha256 == before


def test_class_names_come_from_beside_the_weights(small):
    assert camera.load_detector(small).classes == ("0", "1")
    (small.parent / "obj.names").write_text("car\r\nvan\r\n\r\n", "utf-8-sig")
    assert camera.load_detector(small).classes == ("car", "van")
    small.with_suffix(".names").write_text("car\n")
    with pytest.raises(InputError, match="holds 1 names"):
        camera.load_detector(small)


def test_weights_must_fit_their_configuration(small):
    small.write_bytes(small.read_bytes()[:-4])
    with pytest.raises(InputError, match="cut short, or belongs to another"):
        camera.load_detector(small)
    shutil.copy(small.with_suffix(".cfg"), small.with_name("a.cfg"))
    small.with_suffix(".cfg").rename(small.with_name("b.cfg"))
    with pytest.raises(InputError, match="WEIGHTS@CONFIG"):
        camera.load_detector(small)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters=8", "filters=2000000000", "filters"),
        ("filters=8", "filters=60000", "needs|cannot be added"),
        ("width=64\nheight=32", "width=60000\nheight=60000", "past the limit"),
        ("[maxpool]", "[upsample]\nstride=64\n" * 3 + "[maxpool]", "past the limit"),
        ("[maxpool]", "[dropout]\n" * 3000 + "[maxpool]", "past the limit"),
        ("width=64", "width=25600", "pixels a side"),
        ("from=-2", "from=" + "-2," * 9999, "at most 64"),
        ("[maxpool]", "[maxpool]\npadding=0", "padding is not supported"),
        ("from=-2", "from=9", "does not come before"),
        ("[maxpool]", "[reorg]", r"line 15: \[reorg\] is not supported"),
        ("pad=1", "dilation=2", "dilation is not supported"),
        ("mask=0,2", "mask=0,3", "anchor that is not listed"),
        ("classes=2", "classes=3", "need 16 filters"),
    ],
    ids=range(13),
)
def test_hostile_and_unsupported_configurations_are_refused(small, old, new, message):
    small.with_suffix(".cfg").write_text(SMALL.replace(old, new))
    with pytest.raises(InputError, match=message):
        camera.load_detector(small)


def test_fuzzed_configurations_run_or_are_refused(small):
    rng, lines, ran = np.random.default_rng(0), SMALL.splitlines(), 0
    values = ["0", "-1", "1", "2", "3", "64", "1e9", "nan", "", "x", "1,2", "-7,", "99999999999999999999"]
    for _ in range(400):
        changed = lines.copy()
        at = rng.integers(len(lines))
        key, equals, _ = lines[at].partition("=")
        changed[at] = f"{key}={rng.choice(values)}" if equals and rng.random() < 0.8 else rng.choice(lines)
        small.with_suffix(".cfg").write_text("\n".join(changed))
        try:
            camera.load_detector(small, min_score=0.9)([np.zeros((8, 8, 3), np.uint8)])
            ran += 1
        except InputError:
            pass
    assert 20 < ran < 300
