"""Darknet's YOLO networks: reading their weights, and running them as PyTorch modules."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from askance.arrays import Array, Floats
from askance.camera.detectors import darknet_config as cfg
from askance.camera.detectors.class_names import names_beside
from askance.camera.detectors.darknet_onnx import DarknetSession
from askance.camera.detectors.network import Candidates, NetworkDetector, corners, frozen
from askance.camera.detectors.protocol import SCORE_FLOOR
from askance.errors import InputError
from askance.execution.hashing import file_sha256, fingerprint
from askance.models.devices import Runtime

# What OpenCV's importer adds to the variance. Darknet's forks differ among themselves by less.
_BATCH_NORM_EPSILON = 1e-6
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "leaky": functools.partial(nn.LeakyReLU, cfg.LEAKY_SLOPE, inplace=True),
    "linear": nn.Identity,
    "logistic": nn.Sigmoid,
    "mish": nn.Mish,
    "relu": functools.partial(nn.ReLU, inplace=True),
    "swish": nn.SiLU,
}


class DarknetDetector(NetworkDetector):
    """Images are stretched to the network's input, as Darknet and OpenCV do."""

    capturable = True

    def __init__(self, weights: Path, config: Path | None, size: int | None, runtime: Runtime) -> None:
        path = config or _config_beside(weights)
        self.config = cfg.read_config(path, size)
        self.name = f"{weights.absolute()}@{path.absolute()}" if config else str(weights.absolute())
        self.files = weights, path
        self.classes = names_beside(weights, self.config.classes)
        self.input_size = max(self.config.width, self.config.height)
        network = Darknet(self.config, _read_weights(weights, path, self.config))
        layers = [(layer.settings.model_dump(), layer.sources) for layer in self.config.layers]
        aspect = round(self.config.width / self.config.height, 3)
        self.weights_sha256 = fingerprint(file_sha256(weights), layers, aspect, self.classes)
        self.model_fingerprint = fingerprint(self.weights_sha256, self.config.width, self.config.height)
        super().__init__(frozen(network, runtime), runtime)
        self._layers = list(network.layers)

    @functools.cached_property
    def _session(self) -> DarknetSession | None:
        """For a mobile network on a CPU. A wide one such as YOLOv3 would gain little, and be slow to load."""
        mobile = any(layer.is_depthwise for layer in self.config.layers)
        on_cpu = not self.on_gpu and self.dtype == torch.float32
        return DarknetSession(self.config, self._layers) if mobile and on_cpu else None

    def _candidate_arrays(self, images: Sequence[Array]) -> list[tuple[Floats, Floats]]:
        if self._session is None:
            return super()._candidate_arrays(images)
        heads = [layer for layer in self._layers if isinstance(layer, _YoloHead)]
        decoded = (
            _concatenate(list(map(_YoloHead.decode_likely, heads, maps))) for maps in self._session(images)
        )
        return [(boxes[0].numpy(), scores[0].numpy()) for boxes, scores in decoded]

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        return self.config.width, self.config.height


def _config_beside(weights: Path) -> Path:
    if (own := weights.with_suffix(".cfg")).is_file():
        return own
    others = [path for path in weights.parent.glob("*.cfg") if path.name[0] != "."]
    if len(others) != 1:
        raise InputError(f"there is no {own.name} beside {weights}; name the configuration as WEIGHTS@CONFIG")
    return others[0]


def _read_weights(path: Path, config_path: Path, config: cfg.DarknetConfig) -> Tensor:
    """All the file's weights, as one flat tensor."""
    version = np.fromfile(path, "<i4", 3).tolist()
    if len(version) < 3:
        raise InputError(f"{path} is too short to be a Darknet weights file")
    # From version 0.2 the count of images seen takes eight bytes.
    header = 20 if version[0] * 10 + version[1] >= 2 else 16
    expected, found = header + 4 * sum(layer.weight_count for layer in config.layers), path.stat().st_size
    if found != expected:
        raise InputError(
            f"{path} has {found:,} bytes, and the network in {config_path} needs {expected:,}: "
            "the file is cut short, or belongs to another configuration"
        )
    return torch.from_numpy(np.fromfile(path, "<f4", offset=header))


class Darknet(nn.Module):
    """Maps (batch, 3, height, width) RGB from 0 to 1 to the candidates of all [yolo] layers."""

    def __init__(self, config: cfg.DarknetConfig, weights: Tensor) -> None:
        super().__init__()
        by_layer = torch.split(weights, [layer.weight_count for layer in config.layers])
        self.layers = nn.ModuleList(map(_module, config.layers, by_layer, [config] * len(by_layer)))
        self.sources = [layer.sources for layer in config.layers]
        self.last_use = {source: index for index, sources in enumerate(self.sources) for source in sources}

    def forward(self, pixels: Tensor) -> Candidates:
        outputs, heads = {-1: pixels}, []
        for index, (layer, sources) in enumerate(zip(self.layers, self.sources, strict=True)):
            inputs = [outputs[source] for source in sources]
            if isinstance(layer, _YoloHead):
                heads.append(layer(*inputs))
                outputs[index] = inputs[0]
            else:
                outputs[index] = layer(*inputs)
            outputs = {key: value for key, value in outputs.items() if self.last_use.get(key, 0) > index}
        return _concatenate(heads)


def _concatenate(heads: Sequence[Candidates]) -> Candidates:
    return Candidates(*(torch.cat(parts, dim=1) for parts in zip(*heads, strict=True)))


def _module(layer: cfg.Layer, weights: Tensor, config: cfg.DarknetConfig) -> nn.Module:
    match settings := layer.settings:
        case cfg.Convolutional():
            conv = _Convolution(settings, layer.channels_in, weights)
            return nn.Sequential(conv, _ACTIVATIONS[settings.activation]())
        case cfg.Maxpool(size=size, borders=(before, after)):
            padding = nn.ConstantPad2d((before, after, before, after), -torch.inf)
            return nn.Sequential(padding, nn.MaxPool2d(size, settings.stride))
        case cfg.Upsample():
            return nn.Upsample(scale_factor=settings.stride)
        case cfg.Route():
            return _Route(settings)
        case cfg.Shortcut():
            return _Shortcut(settings)
        case cfg.Yolo():
            return _YoloHead(settings, config)
    return nn.Identity()


class _Convolution(nn.Module):
    """With batch norm folded in. `weights` holds its biases, scales, means, variances and kernels."""

    def __init__(self, settings: cfg.Convolutional, channels: int, weights: Tensor) -> None:
        super().__init__()
        self.settings, filters = settings, settings.filters
        shape = filters, channels // settings.groups, settings.size, settings.size
        bias, kernels = weights[:filters], weights[-math.prod(shape) :].reshape(shape)
        if settings.batch_normalize:
            scale, mean, variance = weights[filters : 4 * filters].reshape(3, filters)
            gain = scale / (variance + _BATCH_NORM_EPSILON).sqrt()
            bias, kernels = bias - mean * gain, kernels * gain[:, None, None, None]
        self.weight, self.bias = nn.Parameter(kernels.clone()), nn.Parameter(bias.clone())

    def forward(self, features: Tensor) -> Tensor:
        conv = self.settings
        return functional.conv2d(features, self.weight, self.bias, conv.stride, conv.border, 1, conv.groups)


class _Route(nn.Module):
    def __init__(self, settings: cfg.Route) -> None:
        super().__init__()
        self.groups, self.group = settings.groups, settings.group_id

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = [features.chunk(self.groups, dim=1)[self.group] for features in inputs]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


class _Shortcut(nn.Module):
    def __init__(self, settings: cfg.Shortcut) -> None:
        super().__init__()
        self.activation: nn.Module = _ACTIVATIONS[settings.activation]()

    def forward(self, *inputs: Tensor) -> Tensor:
        total: Tensor = self.activation(functools.reduce(torch.add, inputs))
        return total


class _YoloHead(nn.Module):
    """Decodes a feature map into candidates, ordered by row, then column, then anchor."""

    anchors: Tensor

    def __init__(self, settings: cfg.Yolo, config: cfg.DarknetConfig) -> None:
        super().__init__()
        self.scale_xy, self.new_coords = settings.scale_x_y, settings.new_coords
        sizes = [settings.anchors[2 * anchor : 2 * anchor + 2] for anchor in settings.mask]
        self.register_buffer("anchors", torch.tensor(sizes) / torch.tensor([config.width, config.height]))

    def forward(self, features: Tensor) -> Candidates:
        batch, _, rows, columns = features.shape
        raw = features.float().permute(0, 2, 3, 1).reshape(batch, rows, columns, len(self.anchors), -1)
        x, y = torch.arange(columns, device=raw.device), torch.arange(rows, device=raw.device)
        found = self._decode(raw, x[:, None], y[:, None, None], self.anchors, rows, columns)
        return Candidates(*(part.flatten(1, 3) for part in found))

    def decode_likely(self, cells: Floats) -> Candidates:
        """Decodes one (rows, columns, channels) map, skipping anchors whose objectness is below the floor."""
        rows, columns, _ = cells.shape
        raw = cells.reshape(rows, columns, len(self.anchors), -1)
        floor = SCORE_FLOOR if self.new_coords else math.log(SCORE_FLOOR / (1 - SCORE_FLOOR))
        # The margin allows for rounding. The test is negated so that a NaN is kept, and refused later.
        kept = np.nonzero(~(raw[..., 4] < floor - 1e-3))
        y, x, anchor = map(torch.from_numpy, kept)
        return self._decode(torch.from_numpy(raw[kept][None]), x, y, self.anchors[anchor], rows, columns)

    def _decode(
        self, raw: Tensor, x: Tensor, y: Tensor, anchors: Tensor, rows: int, columns: int
    ) -> Candidates:
        # With new_coords, the layer before has already applied the logistic function.
        activated = raw if self.new_coords else raw.sigmoid()
        offsets = activated[..., :2] * self.scale_xy - (self.scale_xy - 1) / 2
        centres = torch.stack([(offsets[..., 0] + x) / columns, (offsets[..., 1] + y) / rows], dim=-1)
        scales = (2 * raw[..., 2:4]) ** 2 if self.new_coords else raw[..., 2:4].clamp(max=20).exp()
        return Candidates(corners(centres, scales * anchors), activated[..., 4:5] * activated[..., 5:])
