import pickle
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from askance import camera
from askance.camera.detectors import onnx_session
from askance.camera.monitor.model_verification import as_calibrated, load_as_recorded, verify_model
from askance.errors import InputError
from askance.models.record import ModelRecord
from tests.support.camera import read_image

CAR = {"names": "{0: 'car'}"}
# A quarter of its size, this is 64 × 32. A 64 × 64 model has 84 grid cells.
IMAGE = np.full((128, 256, 3), (255, 0, 51), np.uint8)


def rows(count, row, at=0):
    table = np.zeros((count, len(row)), np.float32)
    table[at] = row
    return table


def write(folder, output, metadata=None, shape=(1, 3, 64, 64), masks=0):
    """A model that gives `output` for any one image."""
    outputs = {"output0": output[None]} | ({"output1": np.zeros((1, masks, 4, 4), "f")} if masks else {})
    return save(folder, outputs, {"images": (onnx.TensorProto.FLOAT, shape)}, metadata)


def save(folder, outputs, inputs, metadata=None, weights=()):
    tensors = {name: numpy_helper.from_array(value) for name, value in outputs.items()}
    graph = helper.make_graph(
        [helper.make_node("Constant", [], [name], value=tensor) for name, tensor in tensors.items()],
        "toy",
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        [helper.make_tensor_value_info(name, tensor.data_type, None) for name, tensor in tensors.items()],
        weights,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, folder / "toy.onnx")
    (folder / "toy.names").write_text("car\n")
    return folder / "toy.onnx"


def fed(detector):
    """What the model is given for `IMAGE`, and what it finds."""
    session, given = detector._session, {}
    detector._session = SimpleNamespace(run=lambda names, own: given.update(own) or session.run(names, own))
    return given, detector([IMAGE])[0]


# Each has a car at 12, 28, 44, 44 of the model's input. Cell 35 is in column 3 and row 4, at stride 8.
DECODED, FINAL = [28, 36, 32, 16, 0.9, 1], [12, 28, 44, 44, 0.9, 0]
UNDECODED = rows(84, [0.5, 0.5, np.log(4), np.log(2), 0.9, 1], at=35)
FRACTIONS = [28 / 64, 36 / 64, 0.5, 0.25, 0.9]
#: The box in the image, the rows of the input that the image fills, and the channels there and elsewhere.
CENTRE = [48, 48, 176, 112], slice(16, 48), [1, 0, 0.2], 114 / 255
CORNER = [48, 112, 176, 128], slice(0, 32), [51, 0, 255], 114
STRETCH = [48, 56, 176, 88], slice(0, 64), [1, 0, 0.2], 0
CASES = {
    "v5": (rows(252, DECODED), {}, "", CENTRE),
    "v5, four levels": (rows(255, DECODED), {}, "", CENTRE),
    "v6": (rows(84, DECODED), {}, "@yolov5", CENTRE),
    "v8": (rows(84, DECODED[:5]).T, {}, "", CENTRE),
    "pose": (
        rows(84, [*DECODED[:5], 30, 30, 1]).T,
        CAR | {"task": "pose", "kpt_shape": "[1, 3]"},
        "",
        CENTRE,
    ),
    "NMS-free": (rows(84, FINAL), CAR | {"end2end": "True"}, "", CENTRE),
    "older v10": (rows(50, FINAL), CAR, "", CENTRE),
    "nms=True": (rows(252, FINAL), CAR | {"args": "{'nms': True}"}, "", CENTRE),
    "stated end2end": (rows(300, FINAL), {}, "@end2end", CENTRE),
    "YOLOX": (UNDECODED, {}, "", CORNER),
    "decoded YOLOX": (rows(84, DECODED), {}, "@YOLOX", CORNER),
    "RT-DETR": (rows(300, [*FRACTIONS, 0]), CAR | {"head": "RTDETRDecoder", "end2end": "True"}, "", STRETCH),
    "older RT-DETR": (rows(300, FRACTIONS), CAR, "", STRETCH),
}


def assert_read(detector, box, filled, channels, padding):
    given, found = fed(detector)
    expected = np.full((64, 64, 3), padding, float)
    expected[filled] = channels
    assert np.allclose(given["images"][0].transpose(1, 2, 0), expected)
    assert (found.labels.tolist(), found.scores) == (["car"], pytest.approx([0.9]))
    assert np.allclose(found.boxes, [box], atol=1e-3)
    return given


@pytest.mark.parametrize(("output", "metadata", "stated", "expected"), CASES.values(), ids=CASES)
def test_each_layout_is_fed_and_read_in_its_own_way(tmp_path, output, metadata, stated, expected):
    assert_read(camera.load_detector(f"{write(tmp_path, output, metadata)}{stated}"), *expected)


@pytest.mark.parametrize("output", [np.pad(UNDECODED, [(0, 0), (0, 79)]), rows(84, DECODED[:5] + [0] * 79).T])
def test_as_many_columns_as_cells_mislead_nobody(tmp_path, output):
    write(tmp_path, output).with_suffix(".names").unlink()
    [found] = camera.load_detector(tmp_path / "toy.onnx")([np.zeros((64, 64, 3), np.uint8)])
    assert (found.labels.tolist(), found.boxes.round(3).tolist()) == (["person"], [FINAL[:4]])


def test_mask_coefficients_are_no_classes(tmp_path):
    path = write(tmp_path, rows(84, [*DECODED[:5], -3, 7]).T, CAR | {"task": "segment"}, masks=2)
    assert_read(camera.load_detector(path), *CENTRE)


def test_an_export_in_float16_is_fed_so(tmp_path):
    outputs = {"output0": np.float16(rows(84, DECODED[:5]).T[None])}
    path = save(tmp_path, outputs, {"images": (onnx.TensorProto.FLOAT16, (1, 3, 64, 64))})
    given, found = fed(camera.load_detector(path))
    assert np.allclose(given["images"][0, :, 32, 32], CENTRE[2], atol=1e-3)
    assert np.allclose(found.boxes, [CENTRE[0]])


def test_scores_apart_from_their_boxes_are_not_taken_for_yolox(tmp_path):
    outputs = {"scores": np.full((1, 84, 6), 0.01, "f"), "boxes": rows(84, FINAL[:4])[None]}
    with pytest.raises(InputError, match="boxes apart from its scores"):
        camera.load_detector(save(tmp_path, outputs, {"images": (onnx.TensorProto.FLOAT, (1, 3, 64, 64))}))


def test_the_export_by_rt_detrs_authors(tmp_path):
    outputs = {"labels": np.int64([[0]]), "boxes": np.float32([[FINAL[:4]]]), "scores": np.float32([[0.9]])}
    inputs = {
        "images": (onnx.TensorProto.FLOAT, (1, 3, 64, 64)),
        "orig_target_sizes": (onnx.TensorProto.INT64, (1, 2)),
    }
    path = save(tmp_path, outputs, inputs)
    with pytest.raises(InputError, match=r"@rtdetr-authors.*normalised"):
        camera.load_detector(path)
    given = assert_read(camera.load_detector(f"{path}@rtdetr-authors"), *STRETCH)
    assert given["orig_target_sizes"].tolist() == [[64, 64]]
    path.with_suffix(".names").unlink()
    with pytest.raises(InputError, match=r"list them in toy\.names"):
        camera.load_detector(f"{path}@rtdetr-authors")
    names = "dec_score_head.bias", "backbone.res_layers.0"
    save(tmp_path, outputs, inputs, weights=[numpy_helper.from_array(np.zeros(80), name) for name in names])
    path.with_suffix(".names").unlink()
    assert camera.load_detector(path)([IMAGE])[0].labels.tolist() == ["person"]


@pytest.mark.parametrize(
    ("output", "metadata", "stated", "message"),
    [
        (rows(84, DECODED), {}, "", r"--model \S+@LAYOUT"),
        (rows(300, FINAL), {}, "", "@LAYOUT"),
        (rows(5, FINAL), {}, "", "@LAYOUT"),
        (rows(252, DECODED).T, {}, "", "@LAYOUT"),
        (rows(100, [*FINAL, 1]), {}, "", "@LAYOUT"),
        (rows(252, [*FRACTIONS, 1]), {}, "", "in fractions"),
        (rows(252, [28, 36, 32, 16, -4, 2]), {}, "", "not from 0 to 1"),
        (UNDECODED * 2, {}, "@yolov5", "relative to their grid cells"),
        (rows(84, DECODED), {}, "@rtdetr", "not in fractions"),
        (rows(84, DECODED), {}, "@rtdetr-authors", "does not have the inputs"),
        (rows(84, DECODED), {}, "@ssd", "is no layout"),
        (rows(300, DECODED), {}, "@end2end", "one of 1 classes"),
        (rows(84, DECODED).T, CAR | {"task": "obb"}, "", "task 'obb'"),
        (rows(84, DECODED).T, {"imgsz": "big"}, "", "'imgsz' cannot be read"),
        (rows(84, DECODED).T, {"imgsz": "99999"}, "", "past the limit"),
    ],
)
def test_anything_else_is_refused(tmp_path, output, metadata, stated, message):
    shape = (1, 3, "h", "w") if "imgsz" in metadata else (1, 3, 64, 64)
    with pytest.raises(InputError, match=message):
        camera.load_detector(f"{write(tmp_path, output, metadata, shape)}{stated}")


def test_a_dynamic_export_keeps_its_size_and_is_padded_to_its_stride(tmp_path):
    metadata = CAR | {"imgsz": "[96, 96]", "stride": "32"}
    path = write(tmp_path, rows(84, DECODED[:5]).T, metadata, (1, 3, "height", "width"))
    assert fed(camera.load_detector(path))[0]["images"].shape == (1, 3, 64, 96)
    assert fed(camera.load_detector(path, size=150))[0]["images"].shape == (1, 3, 96, 160)
    assert fed(camera.load_detector(path).as_in_version_1())[0]["images"].shape == (1, 3, 96, 96)


def test_a_trained_yolox_finds_the_dog(real_data):
    detector = camera.load_detector(real_data / "onnx/yolox_nano.onnx")
    [found] = detector([read_image(real_data / "darknet/dog.jpg")])
    scores = dict(zip(found.labels.tolist(), found.scores, strict=True))
    assert scores == pytest.approx({"dog": 0.86, "bicycle": 0.80, "car": 0.80}, abs=0.02)
    assert np.allclose(found.of_class("dog").boxes, [[130, 215, 320, 540]], atol=15)


def test_a_record_keeps_the_layout(tmp_path):
    path = write(tmp_path, rows(84, DECODED))
    detector = camera.load_detector(f"{path}@yolox")
    saved, other = detector.record(), camera.load_detector(f"{path}@yolov5")
    for again in (
        camera.load_detector(saved.spec),
        load_as_recorded(saved, path),
        pickle.loads(pickle.dumps(detector)),
    ):
        assert_read(as_calibrated(saved, again), *CORNER)
    assert other.cache_fingerprint() != detector.cache_fingerprint()
    with pytest.raises(InputError, match="read as 'yolox"):
        verify_model(SimpleNamespace(model=saved), other)


def test_a_version_1_record_keeps_its_reading_unless_that_was_wrong(tmp_path):
    saved = ModelRecord(name=str(path := write(tmp_path, rows(84, DECODED))), input_size=64)
    assert_read(as_calibrated(saved, load_as_recorded(saved, path)), *CENTRE)
    with pytest.raises(InputError, match="misreading"):
        as_calibrated(saved, load_as_recorded(saved, write(tmp_path, UNDECODED)))


@pytest.fixture
def gpus(monkeypatch):
    """A mock of onnxruntime-gpu. It starts on the GPUs in this list, and otherwise quietly on the CPU."""
    working, open_session = [], onnx_session.open_session

    def opening(path, threads, provider):
        session = open_session(path, threads)
        if provider[0] == "CUDAExecutionProvider" and int(provider[1]["device_id"]) in working:
            session.get_providers = lambda: [provider[0]]
        return session

    monkeypatch.setattr(onnx_session, "open_session", opening)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    return working


def test_the_device_that_ran_is_the_one_recorded(tmp_path, gpus):
    detector = camera.load_detector(path := write(tmp_path, UNDECODED))
    assert (detector.record().runtime, detector.on_gpu) == ("cpu", False)
    with pytest.raises(InputError, match="could not start on cuda"):
        camera.load_detector(path, device="cuda")
    gpus.append(0)
    assert camera.load_detector(path).record().runtime == "cuda"
    assert pickle.loads(pickle.dumps(detector)).runtime == "cpu"


def test_a_worker_takes_the_one_gpu_that_it_sees(tmp_path, gpus):
    gpus[:] = [1]
    packed = pickle.dumps(camera.load_detector(write(tmp_path, UNDECODED), device="cuda:1"))
    gpus[:] = [0]
    assert pickle.loads(packed).on_gpu
