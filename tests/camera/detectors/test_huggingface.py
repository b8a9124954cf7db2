import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.nn import functional

from askance import camera
from askance.camera.detectors.network import as_batch
from askance.camera.detectors.rectified import RectifiedConvolution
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
    assert np.abs(found.boxes - expected["boxes"][order].numpy()).max() < 0.05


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


def test_detrs_gradient_is_pytorchs_own(detr, street, monkeypatch):
    def gradient():
        batch = as_batch([street[300:396, 500:660]], detr.device).float().requires_grad_()
        return torch.autograd.grad(detr.candidates(batch).scores[..., 3].sum(), batch)[0]

    ours = gradient()
    monkeypatch.setattr("askance.camera.detectors.detr._suits_our_kernels", lambda _: False)
    expected = gradient()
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


def test_another_architecture_from_a_folder(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.YolosConfig(
        **sizes, image_size=[64, 96], num_detection_tokens=5, initializer_range=0.3
    )
    model = transformers.YolosForObjectDetection(config)
    model.class_labels_classifier.layers[-1].bias.data[0] += 8
    model.vit.embeddings.detection_tokens.data.normal_()
    model.save_pretrained(tmp_path)
    transformers.YolosImageProcessor(size={"height": 32, "width": 48}).save_pretrained(tmp_path)
    assert_matches_pipeline(camera.load_detector(f"hf:{tmp_path}", device="cpu"), tmp_path, scene(0))
    weights = {name: tensor for name, tensor in model.state_dict().items() if "bbox_predictor" not in name}
    model.save_pretrained(tmp_path, state_dict=weights)
    with pytest.raises(InputError, match="lacks 6 of its tensors"):
        camera.load_detector(f"hf:{tmp_path}")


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
    ours = RectifiedConvolution(weight, bias, stride, rectify=True)(features, added)
    assert torch.allclose(ours, expected, atol=1e-3)
