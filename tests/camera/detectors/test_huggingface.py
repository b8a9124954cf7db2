import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional

from askance import camera
from askance.camera.detectors.network import as_batch
from askance.camera.detectors.relu_convolution import Convolution
from askance.errors import InputError
from tests.conftest import unavailable
from tests.support.camera import scene

DETR = "facebook/detr-resnet-50"


def assert_matches_pipeline(detector, name, image, **processor_options):
    processor = transformers.AutoImageProcessor.from_pretrained(name, **processor_options)
    pipeline = transformers.pipeline("object-detection", name, image_processor=processor, device="cpu")
    with torch.no_grad():
        outputs = pipeline.model(**processor(Image.fromarray(image), return_tensors="pt"))
    # The pipeline's own last step, before it cuts boxes down to whole pixels.
    [expected] = processor.post_process_object_detection(outputs, detector.min_score, [image.shape[:2]])
    [found], order = detector([image]), expected["scores"].argsort(descending=True)
    assert len(found) == len(order) > 0
    assert found.labels.tolist() == [
        pipeline.model.config.id2label[n] for n in expected["labels"][order].tolist()
    ]
    assert np.abs(found.scores - expected["scores"][order].numpy()).max() < 1e-3
    boxes = expected["boxes"][order].numpy().clip(0, image.shape[1::-1] * 2)
    assert np.abs(found.boxes - boxes).max() < 0.05


@pytest.fixture(scope="module")
def detr():
    try:
        return camera.load_detector(device="cpu")
    except InputError as error:
        unavailable(str(error))


@pytest.fixture(scope="module")
def street(real_data):
    return next(iter(camera.open_source(real_data / "bdd100k", labels=False))).image


def test_detr_matches_transformers(detr, street):
    assert detr.working_size(1280, 720) == (640, 360)
    assert_matches_pipeline(detr, DETR, street, size={"shortest_edge": 360, "longest_edge": 640})


def copy_of_detr(folder, **changes):
    for name in ("model.safetensors", "preprocessor_config.json"):
        (folder / name).symlink_to(hf_hub_download(DETR, name))
    config = json.loads(Path(hf_hub_download(DETR, "config.json")).read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return f"hf:{folder}"


def test_a_dilated_detr_matches_transformers(detr, street, tmp_path):
    name = copy_of_detr(tmp_path, dilation=True)
    transformers.AutoConfig.from_pretrained(tmp_path).save_pretrained(tmp_path)
    small = {"shortest_edge": 180, "longest_edge": 320}
    detector = camera.load_detector(name, size=320, min_score=0.1, device="cpu")
    assert_matches_pipeline(detector, tmp_path, street, size=small)
    assert detector.capturable


def test_detrs_hash_is_the_one_that_stored_monitors_hold(detr):
    assert detr.weights_sha256 == "e872402cdb0c4dc083d012422cd0bd474292144cc61748e04059416e7cacba4e"


def test_detr_without_our_kernels_as_on_a_gpu_gives_the_same_boxes(detr, street, monkeypatch):
    [expected] = detr([street])
    monkeypatch.setattr("askance.camera.detectors.relu_convolution.uses_cpu_kernels", lambda _: False)
    assert np.allclose(detr([street])[0].boxes, expected.boxes, atol=0.05)


def test_a_misshapen_tensor_never_reaches_our_kernels(detr, tmp_path):
    name, file = copy_of_detr(tmp_path), tmp_path / "model.safetensors"
    tensors = load_file(file) | {"model.encoder.layers.0.fc2.weight": torch.zeros(256, 4096)}
    file.unlink()
    save_file(tensors, file)
    with pytest.raises(InputError, match="cannot be loaded"):
        camera.load_detector(name, device="cpu")


def test_detrs_gradient_is_that_of_transformers_own_model(detr, street):
    batch = as_batch([street[300:396, 500:660]], detr.device).float().requires_grad_()
    [ours] = torch.autograd.grad(detr.candidates(batch).scores[..., 3].sum(), batch)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    logits = transformers.AutoModelForObjectDetection.from_pretrained(DETR)((batch / 255 - mean) / std).logits
    [expected] = torch.autograd.grad(logits.softmax(-1)[..., 3].sum(), batch)
    assert (ours - expected).norm() < 0.02 * expected.norm()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 2e-3), ("float16", 0.05), ("bfloat16", 0.15)]
)
def test_a_recorded_gpu_pass_follows_its_input_and_matches_the_cpu(detr, street, precision, tolerance):
    on_gpu = camera.load_detector(device="cuda", precision=precision)
    for _ in range(4):
        on_gpu([street[::-1]])
    assert np.allclose(on_gpu([street])[0].scores[:3], detr([street])[0].scores[:3], atol=tolerance)


def saved_yolos(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.YolosConfig(
        **sizes, image_size=[64, 96], num_detection_tokens=5, initializer_range=0.3
    )
    model = transformers.YolosForObjectDetection(config)
    model.class_labels_classifier.layers[-1].bias.data[0] += 8
    model.vit.embeddings.detection_tokens.data.normal_()
    model.save_pretrained(folder)
    transformers.YolosImageProcessor(size={"height": 32, "width": 48}).save_pretrained(folder)
    return model


def test_another_architecture_from_a_folder(tmp_path):
    model = saved_yolos(tmp_path)
    assert_matches_pipeline(camera.load_detector(f"hf:{tmp_path}", device="cpu"), tmp_path, scene(0))
    weights = {name: tensor for name, tensor in model.state_dict().items() if "bbox_predictor" not in name}
    model.save_pretrained(tmp_path, state_dict=weights)
    with pytest.raises(InputError, match="lacks 6 of its tensors"):
        camera.load_detector(f"hf:{tmp_path}")


def test_two_tensors_that_swap_names_change_the_fingerprint(tmp_path):
    model = saved_yolos(tmp_path)
    before = camera.load_detector(f"hf:{tmp_path}", device="cpu").cache_fingerprint()
    first, second, _ = model.bbox_predictor.layers
    first.weight, second.weight = second.weight, first.weight
    model.save_pretrained(tmp_path)
    assert camera.load_detector(f"hf:{tmp_path}", device="cpu").cache_fingerprint() not in (before, None)


@pytest.fixture(scope="module")
def rt_detr(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"depths": [1, 1, 1, 1], "hidden_sizes": [16, 32, 64, 128], "embedding_size": 16}
    config = transformers.RTDetrConfig(
        backbone_config=transformers.RTDetrResNetConfig(**sizes, out_indices=[2, 3, 4]),
        encoder_in_channels=[32, 64, 128],
        decoder_layers=1,
        num_queries=20,
    )
    model, folder = transformers.RTDetrForObjectDetection(config), tmp_path_factory.mktemp("rt_detr")
    # Untrained, its features would vanish and all its scores tie.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model.model(torch.rand(2, 3, 64, 64))
    model.eval().save_pretrained(folder)
    return model, folder


@pytest.mark.parametrize(
    ("sizes", "size", "expected"),
    [
        ({"height": 640, "width": 640}, 70, (64, 64)),
        ({"max_height": 200, "max_width": 200}, None, (192, 96)),
        ({"shortest_edge": 480, "longest_edge": 1333}, None, (640, 352)),
    ],
)
def test_rt_detr_gets_sides_that_are_multiples_of_32(rt_detr, sizes, size, expected):
    transformers.RTDetrImageProcessor(size=sizes).save_pretrained(rt_detr[1])
    detector = camera.load_detector(f"hf:{rt_detr[1]}", size=size, device="cpu")
    assert detector.working_size(1280, 720) == detector.working_size(*expected) == expected
    assert len(detector.propose([np.zeros((72, 128, 3), np.uint8)])[0])


@pytest.mark.parametrize("shape", [(90, 160), (200, 245)])
def test_a_padded_rt_detrs_boxes_are_where_its_processor_puts_labels(rt_detr, shape):
    model, folder = rt_detr
    processor = transformers.RTDetrImageProcessor(
        size={"max_height": 96, "max_width": 128},
        do_pad=True,
        pad_size={"height": 96, "width": 128},
        do_normalize=True,
    )
    processor.save_pretrained(folder)
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    whole = {"bbox": [0, 0, *shape[::-1]], "category_id": 0, "area": 1}
    inputs = processor(image, {"image_id": 0, "annotations": [whole]}, return_tensors="pt")
    # A label of the whole image shows which part of the canvas the image is, to a model in training.
    share = inputs.pop("labels")[0]["boxes"][0, 2:].numpy()
    with torch.no_grad():
        [expected] = processor.post_process_object_detection(model(**inputs), 0.05, [(1, 1)])
    boxes = expected["boxes"].numpy() * np.tile(shape[::-1] / share, 2)
    inside = (boxes[:, :2] < shape[::-1]).all(axis=1)
    [found] = camera.load_detector(f"hf:{folder}", device="cpu").propose([image])
    assert inside.sum() > 5
    for box, score in zip(boxes[inside], expected["scores"].numpy()[inside], strict=True):
        same_place = np.abs(found.boxes - box.clip(0, shape[::-1] * 2)).max(axis=1) < 0.05
        assert np.abs(found.scores[same_place] - score).min() < 1e-4


def test_a_padded_detr_matches_transformers_and_version_1_is_not_padded(detr, street, tmp_path):
    name = copy_of_detr(tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    transformers.DetrImageProcessor(
        size={"max_height": 320, "max_width": 320}, do_pad=True, pad_size={"height": 320, "width": 320}
    ).save_pretrained(tmp_path)
    detector = camera.load_detector(name, min_score=0.3, device="cpu")
    assert_matches_pipeline(detector, tmp_path, street)
    [old], [plain] = detector.as_in_version_1().propose([street]), detr._propose([detector.shrink(street)])
    assert np.allclose(old.boxes[:3], plain.boxes[:3] * 4, atol=0.1)


def test_detr_on_transformers_own_resnet_is_left_as_it_is(tmp_path):
    torch.manual_seed(0)
    sizes = {"depths": [1, 1, 1, 1], "hidden_sizes": [16, 32, 64, 128], "embedding_size": 16}
    backbone = transformers.ResNetConfig(**sizes, out_features=["stage4"])
    config = transformers.DetrConfig(
        backbone_config=backbone, encoder_layers=1, decoder_layers=1, num_queries=1
    )
    model = transformers.DetrForObjectDetection(config)
    model.class_labels_classifier.bias.data[0] += 8
    model.save_pretrained(tmp_path)
    transformers.DetrImageProcessor(size={"height": 64, "width": 96}).save_pretrained(tmp_path)
    assert_matches_pipeline(camera.load_detector(f"hf:{tmp_path}", device="cpu"), tmp_path, scene(0))


def test_nothing_in_a_models_folder_is_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(ran),)

    model, ran = saved_yolos(tmp_path), tmp_path / "ran"
    (tmp_path / "own.py").write_text(f"import os\nos.mkdir({str(ran)!r})\n")
    config = json.loads((tmp_path / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForObjectDetection": "own.Model"}
    # Honouring any of these would be an error.
    for key in ("attn_implementation", "_attn_implementation", "_attn_implementation_internal"):
        config[key] = "no_such_kernel"
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert len(camera.load_detector(f"hf:{tmp_path}", device="cpu")([scene(0)])[0])
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict() | {"more": MakesAFolder()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="cannot be loaded"):
        camera.load_detector(f"hf:{tmp_path}")
    assert not ran.exists()


@pytest.mark.parametrize(
    ("size", "stride", "residual"), [(1, 1, True), (1, 2, False), (3, 1, False), (3, 2, False)]
)
def test_skipping_zeros_changes_no_convolution(size, stride, residual):
    torch.manual_seed(0)
    features, weight, bias = (
        torch.randn(2, 128, 11, 13).relu(),
        torch.randn(128, 128, size, size),
        torch.randn(128),
    )
    added = torch.randn(2, 128, 11, 13) if residual else None
    expected = (
        functional.conv2d(features, weight, bias, stride, size // 2) + (added if residual else 0)
    ).relu()
    ours = Convolution(weight, bias, stride, relu=True).forward_kernel(features, added)
    assert torch.allclose(ours, expected, atol=1e-3)
