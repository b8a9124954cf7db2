import pickle
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from askance import camera
from askance.camera.detectors import as_detector
from askance.errors import InputError
from tests.support import camera as toy


def write_onnx(path, layout, batch="batch", names=None):
    """A 64 × 64 model with 21 anchors on one box. Class 0 scores one pixel's red, and class 1 its blue."""
    boxes = np.tile([32, 32, 16, 8], (21, 1)) + np.linspace(0, 0.5, 21)[:, None] * [1, 0, 0, 0]
    first = 5 if layout == "v5" else 4
    fixed, gains = np.zeros((21, first + 2)), np.zeros((3, 21, first + 2))
    fixed[:, :4], fixed[:, 4:first] = boxes, 0.9
    gains[0, :, first] = gains[2, :, first + 1] = np.linspace(1, 0.7, 21)
    if layout == "v8":
        fixed, gains = fixed.T, gains.transpose(0, 2, 1)
    constants = {
        "fixed": fixed.astype("f"),
        "gains": gains.astype("f"),
        "row": np.array(20),
        "column": np.array(32),
    }
    nodes = [
        helper.make_node("Gather", ["images", "row"], ["line"], axis=2),
        helper.make_node("Gather", ["line", "column"], ["pixel"], axis=2),
        helper.make_node("Einsum", ["pixel", "gains"], ["scores"], equation="bc,cij->bij"),
        helper.make_node("Add", ["scores", "fixed"], ["output"]),
    ]
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("images", [batch, 3, 64, 64]), ("output", [batch, *fixed.shape]))
    ]
    graph = helper.make_graph(
        nodes, "toy", *ends, [numpy_helper.from_array(v, k) for k, v in constants.items()]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, {"names": names or "{0: 'car', 1: 'person'}"})
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(("layout", "batch", "score"), [("v5", 1, 0.9), ("v8", "batch", 1), ("v8", 2, 1)])
def test_onnx_gives_one_box_an_object_in_the_images_own_pixels(tmp_path, layout, batch, score):
    # Letterboxed, this is a quarter of the size and 16 rows down, so the model's pixel is in the red band.
    image = np.zeros((128, 256, 3), np.uint8)
    image[8:28] = 255, 0, 0
    results = camera.load_detector(write_onnx(tmp_path / "toy.onnx", layout, batch))(
        [image, image[..., ::-1], image]
    )
    assert [found.labels.tolist() for found in results] == [["car"], ["person"], ["car"]]
    assert np.allclose(results[0].boxes, [[96, 48, 160, 80]])
    assert results[0].scores == pytest.approx([score])


def test_bad_onnx_models_are_refused(tmp_path):
    (tmp_path / "junk.onnx").write_bytes(b"junk")
    with pytest.raises(InputError, match="cannot be loaded"):
        camera.load_detector(tmp_path / "junk.onnx")
    with pytest.raises(InputError, match="takes no other size"):
        camera.load_detector(write_onnx(tmp_path / "a.onnx", "v8"), size=128)
    with pytest.raises(InputError, match="class names cannot be read"):
        camera.load_detector(write_onnx(tmp_path / "b.onnx", "v8", names="__import__('os').getcwd()"))
    with pytest.raises(InputError, match="has 3 class names"):
        camera.load_detector(write_onnx(tmp_path / "c.onnx", "v8", names="['a', 'b', 'c']"))([toy.scene(0)])


def test_a_gradient_attack_on_a_model_without_gradients_is_refused(tmp_path):
    with pytest.raises(InputError, match="Use noise or brightness"):
        camera.audit([toy.scene(0)], write_onnx(tmp_path / "toy.onnx", "v5"), ["cw"])


def test_a_pickled_model_is_not_opened(tmp_path):
    (tmp_path / "yolo.pt").write_bytes(b"pickle")
    with pytest.raises(InputError, match="would run the code in its pickle"):
        camera.load_detector(tmp_path / "yolo.pt")


@pytest.mark.parametrize(
    "wrap",
    [
        tuple,
        lambda c: dict(zip(("boxes", "scores", "labels"), c, strict=True)),
        lambda c: SimpleNamespace(boxes=c[0], scores=c[1], labels=c[2]),
    ],
)
def test_a_callable_may_answer_in_any_plain_form_and_is_scaled_back(wrap):
    def model(images):
        assert [image.shape for image in images] == [(32, 48, 3)]
        images[0][:] = 0
        return [
            wrap(
                (torch.tensor([[1.0, 2, 3, 4], [5, 5, 9, 9]], requires_grad=True), [0.9, 0.2], ["car", "car"])
            )
        ]

    [found] = as_detector(model, size=48)([toy.scene(0)])
    assert found.to_json() == {"boxes": [[2, 4, 6, 8]], "scores": [0.9], "labels": ["car"]}


def test_raw_anchors_are_suppressed_and_bgr_is_served():
    class Model:
        class_names, channel_order = ("car", "truck"), "bgr"

        def __call__(self, images):
            red = images[0][0, 0, 2] / 255
            return [([[0, 0, 10, 10], [1, 0, 11, 10]], [[0.9 * red, 0.6], [0.8 * red, 0.1]])]

    [found] = as_detector(Model())([np.full((12, 12, 3), (255, 0, 0), np.uint8)])
    assert found.to_json() == {"boxes": [[0, 0, 10, 10]], "scores": [0.9], "labels": ["car"]}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (list, "0 answers for a batch of 1"),
        (lambda: [([[0, 0, 5, np.nan]], [1], ["car"])], "not a finite number"),
        (lambda: [([[0, 0, 5, 5]], [87], ["car"])], "not from 0 to 1"),
        (lambda: [([[9, 9, 5, 5]], [1], ["car"])], "boxes are corners"),
        (lambda: [([[0, 0, 5, 5]], [1, 1], ["car"])], "1 boxes came with"),
        (lambda: [(np.ones((20_001, 4)), np.ones(20_001), ["car"] * 20_001)], "past the limit"),
        (lambda: [([[0.1, 0.1, 0.5, 0.5]], [1], ["car"])], "give them in pixels"),
        (lambda: [([[0, 0, 1e200, 1e200]], [1], ["car"])], "not a finite number"),
        (lambda: [np.ones((3, 6))], "give boxes, scores and labels"),
        (lambda: [([[0, 0, 5, 5]], [1], [-1])], "the label -1"),
        (lambda: [([[0, 0, 5, 5]], [1], [0.9])], "the label 0.9"),
        (lambda: [([[0, 0, 5, 5]], [1], ["x" * 999])], "letters in a class name"),
        (sys.exit, "SystemExit"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_model_is_bad_input(answer, message):
    with pytest.raises(InputError, match=message):
        as_detector(lambda images: answer())([toy.scene(0)])


def test_an_ultralytics_model_gets_bgr_and_gives_names():
    class Boxes(SimpleNamespace):
        def cpu(self):
            return self

        numpy = cpu

    class YOLO:
        __module__, names = "ultralytics.models.yolo.model", {0: "person", 1: "car"}

        def predict(self, images, conf, **_):
            found = Boxes(xyxy=np.array([[1, 2, 3, 4]]), conf=images[0][0, :1, 2] / 255, cls=np.array([1.0]))
            return [SimpleNamespace(boxes=found)]

    [found] = as_detector(YOLO())([np.full((720, 1280, 3), (255, 0, 0), np.uint8)])
    assert found.to_json() == {"boxes": [[2, 4, 6, 8]], "scores": [1], "labels": ["car"]}


@pytest.mark.parametrize("exported", [False, True])
def test_an_ultralytics_model_keeps_its_own_size_and_batch(exported):
    class YOLO:
        __module__, names = "ultralytics.models.yolo.model", {0: "car"}
        model, overrides = ("car.onnx", {}) if exported else (None, {"imgsz": [96, 320]})

        def predict(self, images, imgsz=640, **_):
            self.predictor = SimpleNamespace(model=SimpleNamespace(imgsz=[96, 320], batch=2, dynamic=False))
            assert imgsz == [96, 320]
            assert len(images) == 2 or not exported
            assert images[0].shape == (96, 192, 3)
            # The second box's sides have crossed.
            corners = np.array([[1, 2, 3, 4], [9, 9, 8, 8]])
            found = SimpleNamespace(xyxy=corners, conf=np.array([1, 0.1]), cls=np.zeros(2))
            boxes = SimpleNamespace(cpu=lambda: SimpleNamespace(numpy=lambda: found))
            return [SimpleNamespace(boxes=boxes)] * len(images)

    detector = as_detector(YOLO())
    assert detector.input_size == as_detector(YOLO(), size=320).input_size == 320
    results = detector([np.zeros((192, 384, 3), np.uint8)] * 3)
    assert [found.boxes.tolist() for found in results] == [[[2, 4, 6, 8]]] * 3
    if exported:
        with pytest.raises(InputError, match="takes no other size"):
            as_detector(YOLO(), size=640)


def test_boxes_are_clipped_to_the_image_except_for_version_1_monitors():
    boxes = [[-5, 2, 9, 99], [41, 0, 50, 9], [3, -9, 5, -1]]
    detector = as_detector(lambda images: [(boxes, [0.9, 0.8, 0.7], ["car"] * 3)])
    image = np.zeros((20, 40, 3), np.uint8)
    assert detector.as_in_version_1()([image])[0].boxes.tolist() == boxes
    assert detector([image])[0].boxes.tolist() == [[0, 2, 9, 20]]


def test_a_loaded_detector_travels_as_its_name():
    packed = pickle.dumps(camera.load_detector(toy.NETWORK, min_score=0.7))
    assert len(packed) < 500
    assert pickle.loads(packed).min_score == 0.7


def test_a_missing_extra_is_named(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("askance.camera.squeezers")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delitem(vars(camera), "Squeezer", raising=False)
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(InputError, match="'camera' extra"):
        camera.Squeezer  # noqa: B018


@pytest.mark.parametrize("names", [{0: "bus", 2: "car"}, {"2": "car"}, np.array(["bus", "van", "car"])])
def test_class_names_may_be_a_mapping_or_an_array(names):
    def model(images):
        return [([[0, 0, 5, 5]], [1], [2])]

    model.class_names = names
    detector = as_detector(model)
    assert (detector.class_indices("car"), detector([toy.scene(0)])[0].labels.tolist()) == ([2], ["car"])


def test_raw_anchors_given_as_centres_and_sizes_are_refused():
    def model(images):
        return [([[50, 40, 10, 10]], [[0.9]])]

    model.class_names = ["car"]
    with pytest.raises(InputError, match="boxes are corners"):
        as_detector(model)([toy.scene(0)])


def test_onnx_weights_in_another_file_are_part_of_the_models_hash(tmp_path):
    path = write_onnx(tmp_path / "toy.onnx", "v8")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin", size_threshold=100)
    before = camera.load_detector(path)
    (tmp_path / "weights.bin").write_bytes((tmp_path / "weights.bin").read_bytes()[:-4] + b"\1\0\0\0")
    after = camera.load_detector(path)
    assert before.weights_sha256 != after.weights_sha256
    assert before.cache_fingerprint() != after.cache_fingerprint()


def test_an_onnx_model_of_another_kind_is_refused(tmp_path):
    path = write_onnx(tmp_path / "toy.onnx", "v8")
    model = onnx.load(path)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("pixel", onnx.TensorProto.FLOAT, None))
    onnx.save(model, path)
    with pytest.raises(InputError, match="Wrap it as a python: model"):
        camera.load_detector(path)


def test_rows_of_padding_are_no_faulty_labels():
    def model(images):
        return [([[0, 0, 5, 5], [0, 0, 0, 0]], [1, 0], [0, -1])]

    model.class_names = ["car"]
    assert as_detector(model)([toy.scene(0)])[0].labels.tolist() == ["car"]


@pytest.mark.parametrize("labels", [torch.tensor([2]), np.array([b"2"]), [2]])
def test_labels_of_any_array_type_become_plain_text(labels):
    assert camera.Detections.checked([[0, 0, 5, 5]], [1], labels).labels.tolist() == ["2"]
