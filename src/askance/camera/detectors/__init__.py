"""Loading detectors. PyTorch, transformers and ONNX Runtime are imported only when needed."""

from functools import partial
from pathlib import Path
from typing import Any

from askance.camera.detectors.custom import CallableDetector, CustomDetector
from askance.camera.detectors.protocol import MIN_SCORE, SCORE_FLOOR, Detector
from askance.camera.detectors.ultralytics import UltralyticsDetector
from askance.errors import InputError, needs_extra
from askance.execution.hashing import file_sha256, fingerprint
from askance.models.command import CommandModel
from askance.models.python import PythonModel
from askance.models.record import MAX_INPUT_SIDE, MIN_INPUT_SIDE
from askance.models.specs import ModelSpec, call_factory

__all__ = ["DEFAULT_MODEL", "Detector", "as_detector", "load_detector"]

DEFAULT_MODEL = "hf:facebook/detr-resnet-50"


def load_detector(
    model: str | Path = DEFAULT_MODEL,
    *,
    size: int | None = None,
    min_score: float = MIN_SCORE,
    device: str | None = None,
    precision: str = "float32",
) -> Detector:
    """`hf:NAME`, a Darknet `.weights` file, `FILE.onnx[@LAYOUT]`, `python:module:factory` or `cmd:COMMAND`.

    `size` is the longest side of what the model sees. A box counts as found from `min_score`.
    """
    if not SCORE_FLOOR < min_score < 1:
        raise InputError(f"the least score must lie between {SCORE_FLOOR} and 1, not {min_score}")
    if size is not None and not MIN_INPUT_SIDE <= size <= MAX_INPUT_SIDE:
        raise InputError(f"the input size must be {MIN_INPUT_SIDE} to {MAX_INPUT_SIDE:,} pixels, not {size}")
    with needs_extra("camera", f"The model {model}"):
        detector = _load(str(model), size, device, precision)
    detector.min_score = min_score
    # A worker sees only the GPU that it was given, and takes none if this process runs on the CPU.
    own_device = (
        (device and device.partition(":")[0])
        if detector.user_code
        else ("cuda" if detector.on_gpu else "cpu")
    )
    detector.reload = partial(load_detector, model, size=size, device=own_device, precision=precision)
    return detector


def as_detector(
    model: Any, name: str | None = None, size: int | None = None, device: str | None = None
) -> Detector:
    """A detector from a model's name, a callable, a module with `candidates`, or an `ultralytics.YOLO`."""
    if isinstance(model, Detector):
        return model
    if isinstance(model, str | Path):
        return load_detector(model, size=size, device=device)
    name = name or f"python:{type(model).__module__}:{getattr(model, '__name__', type(model).__name__)}"
    if type(model).__module__.startswith("ultralytics."):
        return UltralyticsDetector(model, name, size, device)
    if hasattr(model, "candidates"):
        from askance.camera.detectors.custom_network import CustomNetworkDetector

        return CustomNetworkDetector(model, name, size)
    return CallableDetector(PythonModel(model, "camera", name), name, size)


def _load(model: str, size: int | None, device: str | None, precision: str) -> Detector:
    spec = ModelSpec.parse(model)
    suffix = Path(spec.target).suffix.lower() if spec.kind == "file" else None
    if spec.kind == "hf" or suffix == ".weights":
        return _load_network(spec, size, device, precision)
    if precision != "float32":
        raise InputError(f"{model} sets its own number format; --precision is for hf: and Darknet models")
    if spec.kind == "python":
        return _load_python(spec.target, size, device)
    if spec.kind == "cmd":
        return CallableDetector(CommandModel(spec.target, "camera"), model, size)
    if suffix == ".onnx":
        from askance.camera.detectors.onnx import OnnxDetector

        return OnnxDetector(Path(spec.target), spec.layout, size, device)
    if suffix == ".pt":
        raise InputError(
            f"opening {spec.target} would run the code in its pickle. If you trust it, write "
            "`def load(): return ultralytics.YOLO(PATH)` in a module and name it as python:module:load, "
            "or export it to ONNX"
        )
    raise InputError(
        f"{model} is no camera model: name hf:NAME, a Darknet .weights file, an .onnx file, "
        "python:module:factory or cmd:COMMAND"
    )


def _load_python(target: str, size: int | None, device: str | None) -> Detector:
    model, source = call_factory(target)
    detector = as_detector(model, f"python:{target}", size, device)
    detector.user_model, detector.spec = model, f"python:{target}"
    if source is not None and isinstance(detector, CustomDetector):
        detector.files = (source,)
        detector.source_sha256 = fingerprint(target.rpartition(":")[2], file_sha256(source))
    return detector


def _load_network(spec: ModelSpec, size: int | None, device: str | None, precision: str) -> Detector:
    from askance.models.devices import Runtime

    runtime = Runtime.resolve(device, precision)
    if spec.kind == "hf":
        from askance.camera.detectors.huggingface import HuggingFaceDetector

        return HuggingFaceDetector(spec.target, size, runtime)
    from askance.camera.detectors.darknet import DarknetDetector

    return DarknetDetector(Path(spec.target), spec.config, size, runtime)
