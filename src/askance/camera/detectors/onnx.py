"""ONNX exports of YOLO, YOLOX and RT-DETR."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from askance.arrays import Array
from askance.camera.detections import Detections
from askance.camera.detectors.class_names import names_beside
from askance.camera.detectors.onnx_layouts import (
    LAYOUTS,
    RTDETR_AUTHORS,
    WRAP_IT,
    YOLOV5,
    YOLOV8,
    YOLOX,
    Decoder,
    ExportMetadata,
    Layout,
    find_layout,
    how_to_state,
    layout_with_sizes,
)
from askance.camera.detectors.onnx_session import external_files, open_on_device, read_model
from askance.camera.detectors.protocol import NMS_IOU, Detector, fitted, select_boxes
from askance.camera.detectors.ultralytics import require_upright_boxes
from askance.camera.images import size_of
from askance.errors import InputError
from askance.execution.hashing import file_sha256, fingerprint
from askance.limits import MAX_IMAGE_PIXELS, check_limit

_DEFAULT_SIDE, _DEFAULT_STRIDE = 640, 32
_PADDING_GREY = 114
_NUMBER_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
#: The second input and the outputs of the export by RT-DETR's authors.
_SIZES_INPUT, _AUTHORS_OUTPUTS = "orig_target_sizes", ["boxes", "scores", "labels"]


class OnnxDetector(Detector):
    """Runs an export in ONNX Runtime, on images that are prepared as its makers prepare them."""

    classes: Sequence[str]

    def __init__(self, path: Path, layout: str | None, size: int | None, device: str | None) -> None:
        stated = LAYOUTS.get((layout or "").lower())
        if layout and stated is None:
            raise InputError(f"{layout!r} is no layout of ONNX detectors. {how_to_state(path)}")
        # This comes first, so that ONNX Runtime never opens a file outside the model's folder.
        self.files = (path, *external_files(model := read_model(path), path))
        self.name = str(path.absolute())
        self.spec = f"{self.name}@{stated.name}" if stated else None
        self._session, self.runtime = open_on_device(path, device)
        self.on_gpu = self.runtime == "cuda"
        metadata = ExportMetadata.of(self._session.get_modelmeta().custom_metadata_map, path)
        require_upright_boxes(metadata.task, path)
        self._read_inputs(metadata, size, path)
        if self._takes_sizes and stated is None:
            stated = layout_with_sizes(model, path)
        self._read_outputs(metadata, stated, path)
        count = self._decode.class_count or _score_head_size(model)
        self.classes = metadata.names or names_beside(path, count)
        if self._decode.class_count not in (None, len(self.classes)):
            raise InputError(
                f"{path} has {len(self.classes)} class names, but scores {count} classes if it is read as "
                f"{self._layout.name}. {how_to_state(path)}"
            )
        # Ultralytics' `predict` pads a model of any size only to whole strides. YOLOv5's fills a square.
        self._pads_to_stride = self._any_size and self._layout.placement == "centre" and bool(metadata.size)
        self.preprocessing = f"{self._layout.name}, {self._size[0]} × {self._size[1]}"
        self.weights_sha256 = fingerprint(*map(file_sha256, self.files), self.classes)
        self.model_fingerprint = fingerprint(self.weights_sha256, self.preprocessing)
        self._propose([np.full((*self._size[::-1], 3), _PADDING_GREY, np.uint8)])

    def _read_inputs(self, metadata: ExportMetadata, size: int | None, path: Path) -> None:
        self._input, *others = self._session.get_inputs()
        outputs = {output.name for output in self._session.get_outputs()}
        self._takes_sizes = [own.name for own in others] == [_SIZES_INPUT] and outputs >= {*_AUTHORS_OUTPUTS}
        if others and not self._takes_sizes:
            raise InputError(f"{path} takes {1 + len(others)} inputs, not one batch of images. {WRAP_IT}")
        shape = self._input.shape
        if (
            len(shape) != 4
            or (isinstance(shape[1], int) and shape[1] != 3)
            or self._input.type not in _NUMBER_TYPES
        ):
            raise InputError(
                f"{path} takes {self._input.type} {shape}, not float (batch, 3, height, width). {WRAP_IT}"
            )
        self._stride = metadata.stride or _DEFAULT_STRIDE
        self._any_size = not any(isinstance(side, int) for side in shape[2:])
        own = metadata.size or (_DEFAULT_SIDE, _DEFAULT_SIDE)
        free = own if size in (None, max(own)) else (size, size)
        width, height = (n if isinstance(n, int) else m for n, m in zip(shape[:1:-1], free, strict=True))
        self._size, self.input_size = (width, height), max(width, height)
        if size not in (None, self.input_size):
            raise InputError(f"{path} was exported for {width} × {height}, and takes no other size")
        self._fixed_batch = shape[0] if isinstance(shape[0], int) else metadata.nms_batch
        self.batch_size = self._fixed_batch or self.batch_size
        check_limit(
            self.batch_size * math.prod(self._padded(self._size)), MAX_IMAGE_PIXELS, "input pixels", path
        )

    def _read_outputs(self, metadata: ExportMetadata, stated: Layout | None, path: Path) -> None:
        if stated is not None and self._takes_sizes != (stated is RTDETR_AUTHORS):
            raise InputError(f"{path} does not have the inputs of {stated.name}. {how_to_state(path)}")
        canvas = self._padded(self._size)
        output, others = self._run(self._canvases(1, canvas), stated or YOLOV5)
        if any(np.shape(other) == (*output.shape[:2], 4) for other in others):
            raise InputError(f"{path} gives its boxes apart from its scores, which no layout does. {WRAP_IT}")
        # A segmentation model's second output holds a mask for each coefficient that follows a box.
        masks = others[0].shape[1] if len(others) == 1 and np.ndim(others[0]) == 4 else 0
        blank, extras = output[0], masks + metadata.keypoint_columns
        self._layout = stated or find_layout(blank, extras, metadata, canvas, path)
        self._decode = Decoder(self._layout, blank, extras, canvas, path)

    def _use_version_1(self) -> None:
        if self._layout not in (YOLOV5, YOLOV8):
            raise InputError(
                f"this monitor was calibrated on a misreading of {self.name}, whose layout is "
                f"{self._layout.name}: calibrate again"
            )
        if self._any_size:
            self._pads_to_stride, self._size = False, (max(self._size),) * 2

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        if self._layout.placement == "stretch":
            return self._padded(self._size)
        return fitted((width, height), self._size, round_down=self._layout is YOLOX)

    def _resize(self, image: Array, size: tuple[int, int]) -> Array:
        if self._layout is RTDETR_AUTHORS:
            return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))
        return super()._resize(image, size)

    def _propose(self, images: Sequence[Array]) -> list[Detections]:
        width, height = size_of(images[0])
        canvas = self._padded((width, height) if self._pads_to_stride else self._size)
        left, top = np.subtract(canvas, (width, height)) // 2 * (self._layout.placement == "centre")
        canvases = self._canvases(len(images), canvas)
        canvases[: len(images), top : top + height, left : left + width] = images
        nms_iou = NMS_IOU if self._layout.needs_nms else None
        return [
            select_boxes(
                *self._decode(output, canvas, self.classes), self.classes, nms_iou, self.name
            ).transformed((1, 1), (-left, -top))
            for output in self._run(canvases, self._layout)[0][: len(images)]
        ]

    def _padded(self, size: tuple[int, int]) -> tuple[int, int]:
        """`size`, rounded up to whole strides if the model takes any size."""
        width, height = (side + -side % self._stride * self._any_size for side in size)
        return width, height

    def _canvases(self, count: int, size: tuple[int, int]) -> Array:
        """A grey batch for `count` images, or for more if the model's batch size is fixed."""
        return np.full((self._fixed_batch or count, size[1], size[0], 3), _PADDING_GREY, np.uint8)

    def _run(self, canvases: Array, layout: Layout) -> tuple[Array, list[Any]]:
        """The first output, which has a matrix for each image, and the other outputs."""
        planes = canvases.transpose(0, 3, 1, 2)[:, :: -1 if layout.bgr_255 else 1]
        pixels = planes.astype(_NUMBER_TYPES[self._input.type], order="C")
        inputs: dict[str, Array] = {self._input.name: pixels if layout.bgr_255 else pixels / 255}
        try:
            if self._takes_sizes:
                inputs[_SIZES_INPUT] = np.full((len(pixels), 2), size_of(canvases[0]), np.int64)
                output, others = np.dstack(self._session.run(_AUTHORS_OUTPUTS, inputs)), []
            else:
                output, *others = self._session.run(None, inputs)
            output = np.asarray(output, np.float32)
        except Exception as error:
            raise InputError(f"{self.name} failed on a batch of shape {pixels.shape}: {error}") from error
        if output.ndim != 3 or len(output) != len(pixels):
            raise InputError(
                f"{self.name} gives {output.shape} for {len(pixels)} images, which fits none of the layouts "
                f"{', '.join(LAYOUTS)}. {WRAP_IT}"
            )
        return output, others


def _score_head_size(model: Any) -> int | None:
    """The number of classes of an RT-DETR, whose final boxes do not show it."""
    biases = (own for own in model.graph.initializer if "score_head" in own.name and len(own.dims) == 1)
    return next((bias.dims[0] for bias in biases), None)
