"""Darknet's `.cfg` files, parsed and checked against size limits before the network is built."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, FiniteFloat

from askance.errors import InputError
from askance.io.documents import validated
from askance.io.files import read_text
from askance.limits import MAX_CONFIG_BYTES, check_limit
from askance.models.record import MAX_INPUT_SIDE

# YOLOv4 at 1536 × 1536 has 162 layers and about 1.5 billion activations.
MAX_LAYERS = 2_000
MAX_ACTIVATIONS = 2_000_000_000
MAX_CANDIDATE_SCORES = 100_000_000

LEAKY_SLOPE = 0.1
Activation = Literal["leaky", "linear", "logistic", "mish", "relu", "swish"]
_Count = Annotated[int, Field(ge=1, le=65_536)]
_Window = Annotated[int, Field(ge=1, le=64)]
_Commas = BeforeValidator(lambda text: [item.strip() for item in text.split(",") if item.strip()])
_Indices = Annotated[list[int], _Commas, Field(min_length=1, max_length=64)]


class Net(BaseModel):
    width: _Count
    height: _Count
    channels: Annotated[int, Field(ge=3, le=3)] = 3


class Convolutional(BaseModel):
    filters: _Count = 1
    size: _Window = 1
    stride: _Window = 1
    pad: bool = False
    padding: Annotated[int, Field(ge=0, le=64)] = 0
    groups: _Count = 1
    batch_normalize: bool = False
    activation: Activation = "logistic"

    @property
    def border(self) -> int:
        return self.size // 2 if self.pad else self.padding


class Maxpool(BaseModel):
    size: _Window
    stride: _Window = 1

    @property
    def borders(self) -> tuple[int, int]:
        """The padding before and after each row and column."""
        return (self.size - 1) // 2, self.size // 2


class Upsample(BaseModel):
    stride: _Window = 2


class Route(BaseModel):
    layers: _Indices
    groups: _Count = 1
    group_id: Annotated[int, Field(ge=0)] = 0


class Shortcut(BaseModel):
    layers: _Indices = Field(alias="from")
    activation: Activation = "linear"


class Dropout(BaseModel):
    pass


class Yolo(BaseModel):
    anchors: Annotated[list[Annotated[FiniteFloat, Field(gt=0)]], _Commas]
    mask: _Indices
    classes: _Count = 20
    scale_x_y: FiniteFloat = 1.0
    new_coords: bool = False


Settings = Convolutional | Maxpool | Upsample | Route | Shortcut | Dropout | Yolo
_SECTIONS: dict[str, Any] = {kind.__name__.lower(): kind for kind in Settings.__args__}
# These change what a layer computes, so they are refused. Other unknown options only affect training.
_UNSUPPORTED = {
    "antialiasing", "binary", "coordconv", "dilation", "flipped", "maxpool_depth", "scale", "share_index",
    "stride_x", "stride_y", "weights_type", "xnor",
}  # fmt: skip
_UNSUPPORTED_IN = {"maxpool": {"padding"}, "shortcut": {"alpha", "beta"}}
Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Layer:
    settings: Settings
    #: The indices of the layers that feed this one; -1 is the image.
    sources: tuple[int, ...]
    channels_in: int

    @property
    def is_depthwise(self) -> bool:
        return isinstance(self.settings, Convolutional) and 1 < self.settings.groups == self.channels_in

    @property
    def weight_count(self) -> int:
        if not isinstance(conv := self.settings, Convolutional):
            return 0
        per_filter = self.channels_in // conv.groups * conv.size**2 + (4 if conv.batch_normalize else 1)
        return conv.filters * per_filter


@dataclass(frozen=True)
class DarknetConfig:
    width: int
    height: int
    classes: int
    layers: tuple[Layer, ...]


def read_config(path: Path, longest_side: int | None = None) -> DarknetConfig:
    """The network in `path`, at its own input size or scaled to `longest_side`."""
    sections = _sections(path)
    if not sections or sections[0][1] not in ("net", "network"):
        raise InputError(f"{path} is not a Darknet configuration: it does not start with [net]")
    check_limit(len(sections), MAX_LAYERS, "layers", path)
    net = validated(Net, sections[0][2], sections[0][0])
    scale = (longest_side or max(net.width, net.height)) / max(net.width, net.height)
    width, height = round(net.width * scale), round(net.height * scale)
    check_limit(max(width, height), MAX_INPUT_SIDE, "pixels a side", path)
    shapes, layers = {-1: (3, height, width)}, []
    for index, (location, kind, options) in enumerate(sections[1:]):
        if kind not in _SECTIONS:
            raise InputError(f"{location}: [{kind}] is not supported; the layers are {', '.join(_SECTIONS)}")
        if unsupported := sorted(options.keys() & _UNSUPPORTED.union(_UNSUPPORTED_IN.get(kind, ()))):
            raise InputError(f"{location}: the option {unsupported[0]} is not supported")
        settings: Settings = validated(_SECTIONS[kind], options, location)
        sources = _sources(settings, index, location)
        shapes[index] = _output_shape(settings, [shapes[source] for source in sources], location)
        if min(shapes[index]) < 1:
            raise InputError(
                f"{location}: an input of {width} × {height} leaves this layer nothing to work on"
            )
        check_limit(_volume(shapes[index]), MAX_ACTIVATIONS // 8, "activations in one layer", location)
        layers.append(Layer(settings, sources, shapes[sources[0]][0]))
    check_limit(sum(map(_volume, shapes.values())), MAX_ACTIVATIONS, "activations", path)
    heads = {index: layer.settings for index, layer in enumerate(layers) if isinstance(layer.settings, Yolo)}
    check_limit(sum(_volume(shapes[index]) for index in heads), MAX_CANDIDATE_SCORES, "outputs", path)
    classes = {head.classes for head in heads.values()}
    if len(classes) != 1:
        raise InputError(f"{path} needs [yolo] layers that agree on the number of classes")
    return DarknetConfig(width, height, classes.pop(), tuple(layers))


def _volume(shape: Shape) -> int:
    return shape[0] * shape[1] * shape[2]


def _sections(path: Path) -> list[tuple[str, str, dict[str, str]]]:
    """For each section, its file and line (for messages), its kind and its options."""
    sections: list[tuple[str, str, dict[str, str]]] = []
    for number, text in enumerate(read_text(path, MAX_CONFIG_BYTES).splitlines(), 1):
        line = text.partition("#")[0].strip()
        if line.startswith("[") and line.endswith("]"):
            sections.append((f"{path}, line {number}", line[1:-1].strip().lower(), {}))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            # Darknet takes the first of a repeated option.
            sections[-1][2].setdefault(key.strip(), value.strip())
        elif line and line[0] != ";":
            raise InputError(f"{path}, line {number}: {line[:40]!r} is no [section] and no option of one")
    return sections


def _sources(settings: Settings, index: int, location: str) -> tuple[int, ...]:
    if not isinstance(settings, Route | Shortcut):
        return (index - 1,)
    named = tuple(layer if layer >= 0 else index + layer for layer in settings.layers)
    if not all(0 <= layer < index for layer in named):
        raise InputError(f"{location}: {settings.layers} names a layer that does not come before this one")
    return named if isinstance(settings, Route) else (index - 1, *named)


def _output_shape(settings: Settings, inputs: list[Shape], location: str) -> Shape:
    channels, height, width = inputs[0]
    match settings:
        case Convolutional(filters=filters, groups=groups, stride=stride):
            if channels % groups or filters % groups:
                raise InputError(
                    f"{location}: {groups} groups do not divide {channels} and {filters} channels"
                )
            growth = 2 * settings.border - settings.size
            return filters, (height + growth) // stride + 1, (width + growth) // stride + 1
        case Maxpool(stride=stride):
            return channels, (height - 1) // stride + 1, (width - 1) // stride + 1
        case Upsample(stride=stride):
            return channels, height * stride, width * stride
        case Route(groups=groups):
            if settings.group_id >= groups or any(
                shape[1:] != (height, width) or shape[0] % groups for shape in inputs
            ):
                raise InputError(
                    f"{location}: layers of shapes {inputs} cannot be joined; try a multiple of 32"
                )
            return sum(shape[0] for shape in inputs) // groups, height, width
        case Shortcut() if len(set(inputs)) > 1:
            raise InputError(f"{location}: layers of shapes {inputs} cannot be added")
        case Yolo(mask=mask, classes=classes):
            if not all(0 <= anchor < len(settings.anchors) // 2 for anchor in mask):
                raise InputError(f"{location}: the mask {mask} names an anchor that is not listed")
            if channels != len(mask) * (classes + 5):
                raise InputError(
                    f"{location}: {len(mask)} anchors and {classes} classes need "
                    f"{len(mask) * (classes + 5)} filters in the layer before, not {channels}"
                )
    return inputs[0]
