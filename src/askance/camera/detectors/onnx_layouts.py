"""The families of ONNX detectors: what each is fed, what it gives, and how to tell them apart."""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from askance.arrays import Array, Floats
from askance.camera.detections import uncrossed
from askance.errors import InputError

# Undecoded, YOLOX gives offsets in cells and logarithms of sizes. Most boxes in pixels have a larger number.
_LARGEST_UNDECODED = 8
# Boxes in fractions of the image stay below this.
_LARGEST_FRACTION = 2


@dataclass(frozen=True)
class Layout:
    name: str
    #: Where an image goes on the grey canvas, unless it is stretched to fill it.
    placement: Literal["centre", "top left", "stretch"] = "centre"
    #: Whether the model takes BGR from 0 to 255. Otherwise it takes RGB from 0 to 1.
    bgr_255: bool = False
    #: Whether it gives many boxes for each object, which must be suppressed.
    needs_nms: bool = True
    #: The first column of class scores, where rows have them. A column 4 before it is the objectness.
    first_class: int = 4


#: (N, 5 + classes): centre and size in pixels, objectness, class scores.
YOLOV5 = Layout("yolov5", first_class=5)
#: (4 + classes, N): centre and size in pixels, class scores.
YOLOV8 = Layout("yolov8")
#: (N, 6): corners in pixels, score, class.
END2END = Layout("end2end", needs_nms=False)
#: YOLOv5's columns, with a row for each grid cell. Boxes are relative to their cells unless decoded.
YOLOX = Layout("yolox", "top left", bgr_255=True, first_class=5)
#: Ultralytics': centre and size in fractions of the image, then either class scores or a score and a class.
RTDETR = Layout("rtdetr", "stretch", needs_nms=False)
#: The authors', with the image's size as a second input. Its three outputs are joined, and read as END2END.
RTDETR_AUTHORS = Layout("rtdetr-authors", "stretch", needs_nms=False)
LAYOUTS = {layout.name: layout for layout in (YOLOV5, YOLOV8, END2END, YOLOX, RTDETR, RTDETR_AUTHORS)}


class UnknownLayoutError(InputError):
    """Neither a file's metadata nor its output settles its layout."""


WRAP_IT = "Wrap it as a python: model, with --model python:module:factory"


def how_to_state(path: Path) -> str:
    return (
        f"State its layout as --model {path}@LAYOUT, which is one of {', '.join(LAYOUTS)}. "
        "If it has none of them, or needs other pixels (such as ones normalised by ImageNet's mean), "
        "wrap it as a python: model"
    )


@dataclass(frozen=True)
class ExportMetadata:
    """What Ultralytics' exporters write into a file. Others write nothing."""

    names: tuple[str, ...]
    task: str
    is_rtdetr: bool
    #: Whether it gives final boxes, being NMS-free or having NMS in its graph. Older exports do not say.
    end2end: bool
    #: NMS in the graph is unrolled for one batch size, even if the input's is dynamic.
    nms_batch: int | None
    #: Width and height.
    size: tuple[int, int] | None
    stride: int | None
    keypoint_columns: int

    @classmethod
    def of(cls, texts: Mapping[str, str], path: Path) -> "ExportMetadata":
        key = ""

        def value(name: str, default: Any = None) -> Any:
            nonlocal key
            key = name
            return ast.literal_eval(texts[name]) if name in texts else default

        try:
            names = value("names", ())
            names = tuple(str(names[index]) for index in range(len(names)))
            has_nms = bool(value("args", {}).get("nms"))
            size = np.broadcast_to(value("imgsz", 0), 2).astype(int).tolist()
            model = texts.get("head") or texts.get("description", "")
            return cls(
                names=names,
                task=texts.get("task", "detect"),
                is_rtdetr="rtdetr" in model.lower(),
                end2end=has_nms or bool(value("end2end")),
                nms_batch=max(int(value("batch", 1)), 1) if has_nms else None,
                size=(size[1], size[0]) if min(size) > 0 else None,
                stride=max(int(value("stride", 0)), 0) or None,
                keypoint_columns=math.prod(map(int, value("kpt_shape", [0]))),
            )
        except (SyntaxError, ValueError, TypeError, LookupError, AttributeError, MemoryError, RecursionError):
            what = "class names" if key == "names" else f"metadata {key!r}"
            raise InputError(f"{path}: its {what} cannot be read ({texts[key][:60]!r})") from None


def _grids(size: tuple[int, int]) -> list[Floats]:
    """The column, row and stride of each cell, for a model with three levels and for one with four."""
    cells = []
    for stride in (8, 16, 32, 64):
        row, column = np.indices((size[1] // stride, size[0] // stride)).reshape(2, -1)
        cells.append(np.column_stack([column, row, np.full_like(row, stride)]))
    return [np.vstack(cells[:count]).astype(np.float32) for count in (3, 4)]


def _ends_in_classes(rows: Array, classes: float = math.inf) -> bool:
    """Whether rows are a box, a score and the number of one of `classes`, or -1 for none."""
    numbers = rows[:, 5:]
    return rows.shape[1] == 6 and bool(((numbers % 1 == 0) & (numbers >= -1) & (numbers < classes)).all())


def _are_scores(values: Array) -> bool:
    return not (values.min(initial=0) < -1e-3 or values.max(initial=0) > 1 + 1e-3)


def _in_fractions(rows: Array) -> bool:
    return bool(0 < np.abs(rows[:, :4]).max(initial=0) < _LARGEST_FRACTION)


def _undecoded_grid(rows: Array, size: tuple[int, int]) -> Floats | None:
    """The cells of `rows`, if those are YOLOX's before decoding."""
    boxes = np.abs(rows[rows.any(axis=1), :4])
    if not boxes.size or np.median(boxes.max(axis=1)) > _LARGEST_UNDECODED:
        return None
    for grid in _grids(size):
        # Centres in fractions of the image are small too, but follow their cells across it.
        if len(grid) == len(rows) and np.abs(rows[:, :2] - grid[:, :2] * grid[:, 2:] / size).mean() > 0.2:
            return grid
    return None


def find_layout(
    output: Array, extras: int, metadata: ExportMetadata, size: tuple[int, int], path: Path
) -> Layout:
    """The layout that fits `output`, for a blank image. Each box has `extras` for masks or keypoints."""
    if metadata.is_rtdetr or metadata.end2end:
        return RTDETR if metadata.is_rtdetr else END2END
    # YOLOv5 has three anchors in each grid cell, and the other raw layouts have one.
    cells, named = [len(grid) for grid in _grids(size)], len(metadata.names)
    anchors = [3 * number for number in cells]
    rows = output[:, : output.shape[1] - extras]
    (count, columns), all_columns = rows.shape, output.shape[1]
    if columns > 5 and _are_scores(rows[:, 4:]) and _undecoded_grid(rows, size) is not None:
        return YOLOX
    if columns > 5 and count in anchors:
        return YOLOV5
    if named and columns in (6, 4 + named) and count not in cells and _in_fractions(rows):
        return RTDETR
    if named and count and _ends_in_classes(rows, named) and np.median(rows[:, 2:4] - rows[:, :2]) >= 0:
        return END2END
    if named and count == 4 + named + extras and (all_columns in cells or columns != 5 + named):
        return YOLOV8
    if named and columns == 5 + named and count not in cells:
        return YOLOV5
    if count <= all_columns and all_columns not in anchors and not _ends_in_classes(rows):
        return YOLOV8
    # Among these are decoded YOLOX and YOLOv6, which give the same shape for different pixels.
    raise UnknownLayoutError(
        f"{path} gives {output.shape} for an image, and its metadata does not say how to feed it or read "
        f"that. {how_to_state(path)}"
    )


def layout_with_sizes(model: Any, path: Path) -> Layout:
    """The layout of a `ModelProto` that has the inputs and outputs of the export by RT-DETR's authors."""
    # Only their own ResNet, whose stages have this name, shows that the model is theirs.
    if any("res_layers" in part.name for part in (*model.graph.node, *model.graph.initializer)):
        return RTDETR_AUTHORS
    raise UnknownLayoutError(
        f"{path} has the inputs and outputs of {RTDETR_AUTHORS.name}, but other families share those and are "
        f"fed otherwise. If it takes RGB from 0 to 1, as RT-DETR and D-FINE do, state that as --model "
        f"{path}@{RTDETR_AUTHORS.name}. If it takes normalised pixels, as the larger DEIMv2 models do, "
        "wrap it as a python: model"
    )


class Decoder:
    """Turns one image's output into boxes and scores. `blank` is the output for a blank image of `size`."""

    def __init__(self, layout: Layout, blank: Array, extras: int, size: tuple[int, int], path: Path) -> None:
        self._layout, self._extras, self._path = layout, extras, path
        rows = self._rows(blank)
        final_only = layout in (END2END, RTDETR_AUTHORS)
        self._final = final_only or (layout is RTDETR and _ends_in_classes(rows))
        self._grid = _undecoded_grid(rows, size) if layout is YOLOX else None
        #: The number of classes, where the output shows it.
        self.class_count = None if self._final else rows.shape[1] - layout.first_class
        if rows.shape[1] <= layout.first_class or (final_only and not _ends_in_classes(rows)):
            raise self._misfit(f"it gives {blank.shape} for an image")
        if self._grid is None and rows[:, :4].any() and _in_fractions(rows) != (layout is RTDETR):
            raise self._misfit(f"its boxes are {'not ' * (layout is RTDETR)}in fractions of the image")
        if layout is YOLOV5 and _undecoded_grid(rows, size) is not None:
            raise self._misfit("its boxes are relative to their grid cells, as YOLOX's are")

    def _misfit(self, reason: str) -> InputError:
        return InputError(
            f"{self._path} cannot be read as {self._layout.name}: {reason}. {how_to_state(self._path)}"
        )

    def _rows(self, output: Array) -> Array:
        rows = output.T if self._layout is YOLOV8 else output
        return rows[:, : max(rows.shape[1] - self._extras, 0)]

    def __call__(self, output: Array, size: tuple[int, int], classes: Sequence[str]) -> tuple[Floats, Floats]:
        """(N, 4) corners in the pixels of a canvas of `size`, and (N, classes) scores."""
        rows = self._rows(output)
        scores = rows[:, 4:5] if self._final else rows[:, 4:]
        if not _are_scores(scores):
            raise self._misfit("its scores are not from 0 to 1")
        if self._final:
            if not _ends_in_classes(rows, len(classes)):
                raise self._misfit(f"its last column is not the number of one of {len(classes)} classes")
            scores = scores * (rows[:, 5:] == np.arange(len(classes)))
        elif self._layout.first_class == 5:
            scores = scores[:, :1] * scores[:, 1:]
        if self._layout in (END2END, RTDETR_AUTHORS):
            return uncrossed(rows[:, :4]), scores
        centres, sizes = rows[:, :2], rows[:, 2:4]
        if self._layout is RTDETR:
            centres, sizes = centres * size, sizes * size
        elif self._grid is not None:
            stride = self._grid[:, 2:]
            centres, sizes = (centres + self._grid[:, :2]) * stride, np.exp(sizes) * stride
        return uncrossed(np.hstack([centres - sizes / 2, centres + sizes / 2])), scores
