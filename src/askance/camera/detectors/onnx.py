"""ONNX exports in the YOLOv5 and YOLOv8 output layouts."""

import ast
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

from askance.arrays import Array, Floats
from askance.camera.detections import Detections
from askance.camera.detectors.class_names import names_beside
from askance.camera.detectors.protocol import NMS_IOU, Detector, select_boxes
from askance.camera.images import size_of
from askance.errors import InputError
from askance.execution.hashing import file_sha256, fingerprint
from askance.io.files import path_within
from askance.limits import MAX_IMAGE_PIXELS, check_limit

_DEFAULT_SIDE = 640
_PADDING_GREY = 114
_NUMBER_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class OnnxDetector(Detector):
    """Runs an export in ONNX Runtime. Images are letterboxed, as they are when either family is trained.

    YOLOv5 gives (batch, N, 5 + classes) with an objectness; YOLOv8 gives (batch, 4 + classes, N).
    """

    classes: Sequence[str]

    def __init__(self, path: Path, size: int | None, device: str | None) -> None:
        # This comes first, so that ONNX Runtime never opens a file outside the model's folder.
        self.name, self.files = str(path.absolute()), (path, *_external_files(path))
        self._session, self.runtime = _open(path, device)
        if len(self._session.get_inputs()) != 1:
            raise InputError(
                f"{path} takes {len(self._session.get_inputs())} inputs, not one batch of images"
            )
        self._input, self.on_gpu = self._session.get_inputs()[0], self.runtime == "cuda"
        shape = self._input.shape
        if len(shape) != 4 or shape[1] != 3 or self._input.type not in _NUMBER_TYPES:
            raise InputError(f"{path} takes {self._input.type} {shape}, not float (batch, 3, height, width)")
        self._height, self._width = (n if isinstance(n, int) else size or _DEFAULT_SIDE for n in shape[2:])
        self.input_size = max(self._width, self._height)
        if size not in (None, self.input_size):
            raise InputError(
                f"{path} was exported for {self._width} × {self._height}, and takes no other size"
            )
        self._fixed_batch = shape[0] if isinstance(shape[0], int) else None
        self.batch_size = self._fixed_batch or self.batch_size
        check_limit(self.batch_size * self._width * self._height, MAX_IMAGE_PIXELS, "input pixels", path)
        blank = self._run(self._canvases(1))[0]
        self.classes = _stored_names(self._session, path) or names_beside(
            path, self._decode(blank)[1].shape[1]
        )
        self.weights_sha256 = fingerprint(*map(file_sha256, self.files), self.classes)
        self.model_fingerprint = fingerprint(self.weights_sha256, self._width, self._height)

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        scale = min(self._width / width, self._height / height)
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def _propose(self, images: Sequence[Array]) -> list[Detections]:
        width, height = size_of(images[0])
        left, top = (self._width - width) // 2, (self._height - height) // 2
        canvases = self._canvases(len(images))
        canvases[: len(images), top : top + height, left : left + width] = images
        return [
            select_boxes(*self._decode(output), self.classes, NMS_IOU, self.name).transformed(
                (1, 1), (-left, -top)
            )
            for output in self._run(canvases)[: len(images)]
        ]

    def _canvases(self, count: int) -> Array:
        """A grey batch for `count` images, or for more if the model's batch size is fixed."""
        return np.full((self._fixed_batch or count, self._height, self._width, 3), _PADDING_GREY, np.uint8)

    def _run(self, canvases: Array) -> Array:
        pixels = canvases.transpose(0, 3, 1, 2).astype(_NUMBER_TYPES[self._input.type], order="C") / 255
        try:
            output = np.asarray(self._session.run(None, {self._input.name: pixels})[0], np.float32)
        except Exception as error:
            raise InputError(f"{self.name} failed on a batch of shape {pixels.shape}: {error}") from error
        if output.ndim != 3 or len(output) != len(pixels) or min(output.shape[1:]) < 5:
            raise InputError(
                f"{self.name} gives {output.shape} for {len(pixels)} images, which is neither YOLOv5's "
                "nor YOLOv8's output. Wrap it as a python: model"
            )
        return output

    def _decode(self, output: Array) -> tuple[Floats, Floats]:
        """One image's output as (N, 4) corner boxes in pixels and (N, classes) scores."""
        # There are far more candidates than classes, which tells the layouts apart.
        with_objectness = output.shape[0] > output.shape[1]
        rows = output if with_objectness else output.T
        if rows[:, 4:].min() < -1e-3 or rows[:, 4:].max() > 1 + 1e-3 or output.shape == (300, 6):
            raise InputError(
                f"{self.name} does not give raw boxes with class scores from 0 to 1; export it without NMS"
            )
        scores = rows[:, 4:5] * rows[:, 5:] if with_objectness else rows[:, 4:]
        centres, sizes = rows[:, :2], rows[:, 2:4]
        return np.hstack([centres - sizes / 2, centres + sizes / 2]), scores


def open_session(model: Path | bytes, threads: int, provider: Any = "CPUExecutionProvider") -> Any:
    """An ONNX Runtime session on `threads` threads, where 0 is one for each core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Idle threads would otherwise spin on the cores that decoding and the squeezers need.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=[provider])


def _open(path: Path, device: str | None) -> tuple[Any, str]:
    has_gpu = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    kind, _, index = (device or ("cuda" if has_gpu else "cpu")).partition(":")
    if kind != "cpu" and not (kind == "cuda" and has_gpu):
        raise InputError(f"ONNX Runtime cannot use the device {device!r} here; a GPU needs onnxruntime-gpu")
    provider = (
        "CPUExecutionProvider" if kind == "cpu" else ("CUDAExecutionProvider", {"device_id": index or 0})
    )
    # Workers are given their share of the cores in this variable, which ONNX Runtime does not read.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    try:
        return open_session(path, int(threads) if threads.isdecimal() else 0, provider), kind
    except Exception as error:
        raise InputError(f"{path} cannot be loaded as an ONNX model: {error}") from error


def _external_files(path: Path) -> list[Path]:
    """The files in which the model keeps weights ("external data"). They are not read here."""
    import onnx  # It is slow to import, and Darknet models need only `open_session`.
    from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]

    def locations(message: Message) -> Iterator[str]:
        # Every field is visited, since subgraphs, functions, attributes and sparse tensors hold tensors too.
        if isinstance(message, onnx.TensorProto):
            if message.data_location == onnx.TensorProto.EXTERNAL:
                yield from (
                    os.fsdecode(entry.value) for entry in message.external_data if entry.key == "location"
                )
            return
        for field, value in message.ListFields():
            if field.message_type is not None:
                for child in [value] if isinstance(value, Message) else value:
                    yield from locations(child)

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{path} cannot be loaded as an ONNX model: {error}") from error
    files = [path_within(path.parent, name, path) for name in sorted(set(locations(model)))]
    # In Hugging Face's cache, the model and its weights are both links into one other folder.
    folders = path.parent.resolve(), path.resolve().parent
    for file in files:
        if not any(map(Path(os.path.realpath(file)).is_relative_to, folders)):
            raise InputError(f"{path}: the link {file} leaves {path.parent}")
    return files


def _stored_names(session: Any, path: Path) -> tuple[str, ...]:
    """The class names in the model's metadata: a Python literal, such as `{0: 'person', 1: 'bicycle'}`."""
    text = session.get_modelmeta().custom_metadata_map.get("names", "()")
    try:
        names = ast.literal_eval(text)
        return tuple(str(names[index]) for index in range(len(names)))
    except (SyntaxError, ValueError, TypeError, KeyError, MemoryError, RecursionError) as error:
        raise InputError(f"{path}: its class names cannot be read ({text[:60]!r})") from error
