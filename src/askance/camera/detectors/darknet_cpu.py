"""Light Darknet networks on a CPU, where PyTorch spends more time between their layers than in them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from askance.arrays import Array, Floats
from askance.camera.detectors import darknet_config as cfg
from askance.camera.images import keep_freed_memory
from askance.kernels.bordered import BorderedConvolution, Map, max_pooled
from askance.kernels.simd import padded
from askance.kernels.threads import share_out

_SLOPES = {"leaky": 0.1, "linear": 1.0, "relu": 0.0}
_IMAGE = -1


def is_light(layers: Sequence[cfg.Layer]) -> bool:
    """Whether it has depthwise layers. Others have wide ones, which PyTorch spreads over all its threads."""
    return any(map(_is_depthwise, layers))


def _is_depthwise(layer: cfg.Layer) -> bool:
    conv = layer.settings
    return isinstance(conv, cfg.Convolutional) and 1 < conv.groups == conv.filters == layer.channels_in


#: From the maps that a layer reads, its own, with a given `border`.
_Step = Callable[..., Map]


class LightNetwork:
    """From RGB images to the (rows, columns, channels) that each [yolo] layer reads, without gradients.

    Layers of rarer kinds run as their `modules`.
    """

    def __init__(self, layers: Sequence[cfg.Layer], modules: Sequence[nn.Module]) -> None:
        # Layers that pass their input on are left out, and their readers read that input.
        origins, self._heads = {_IMAGE: _IMAGE}, []
        self._borders, self._channels = {_IMAGE: 0}, {_IMAGE: 3}
        self._steps: list[tuple[int, list[int], _Step]] = []
        for index, (layer, module) in enumerate(zip(layers, modules, strict=True)):
            sources = [origins[source] for source in layer.sources]
            if isinstance(layer.settings, cfg.Yolo):
                self._heads.append(sources[0])
            if isinstance(layer.settings, cfg.Dropout | cfg.Yolo):
                origins[index] = sources[0]
                continue
            origins[index], self._borders[index], self._channels[index] = index, 0, layer.channels
            step = self._own_step(layer, module, sources) or partial(self._by_module, module, sources)
            self._steps.append((index, sources, step))
        last_use = {source: index for index, sources, _ in self._steps for source in sources}
        self._last_use = last_use | dict.fromkeys(self._heads, len(layers))

    def _own_step(self, layer: cfg.Layer, module: nn.Module, sources: list[int]) -> _Step | None:
        # The image alone is not padded to whole vectors, which only a dense layer can do without.
        whole = _IMAGE not in sources
        match settings := layer.settings:
            case cfg.Convolutional(activation=activation) if activation in _SLOPES:
                if not ((settings.groups == 1 < layer.channels_in) or (whole and _is_depthwise(layer))):
                    return None
                self._borders[sources[0]] = max(self._borders[sources[0]], settings.border)
                weights, bias = (own.detach().numpy() for own in module.parameters())
                depth = padded(layer.channels_in) if whole else layer.channels_in
                return BorderedConvolution(
                    weights, bias, depth, settings.stride, settings.border, _SLOPES[activation]
                )
            case cfg.Shortcut(activation="linear") if whole and len(sources) == 2:
                return _add
            case cfg.Maxpool(size=size, stride=stride) if whole:
                return lambda own, border: Map(
                    max_pooled(own.cells, own.border, size, stride, border), border
                )
            case cfg.Upsample(stride=stride):
                return lambda own, border: _joined(
                    [self._real(sources[0], own).repeat(stride, 0).repeat(stride, 1)], border
                )
            case cfg.Route(groups=1):
                return lambda *maps, border: _joined(list(map(self._real, sources, maps)), border)
        return None

    def _by_module(self, module: nn.Module, sources: list[int], *maps: Map, border: int) -> Map:
        # Copies, since a module may work in place.
        inputs = (torch.tensor(own)[None].permute(0, 3, 1, 2) for own in map(self._real, sources, maps))
        return _joined([module(*inputs)[0].permute(1, 2, 0).numpy()], border)

    def _real(self, index: int, own: Map) -> Floats:
        return own.inside[..., : self._channels[index]]

    def __call__(self, images: Sequence[Array]) -> list[list[Floats]]:
        """Each thread takes whole images, since one layer is too little to share."""
        keep_freed_memory()
        found = {}

        def work(first: int, last: int) -> None:
            found.update({index: self._run(images[index]) for index in range(first, last)})

        share_out(len(images), 1, work)
        return [found[index] for index in range(len(images))]

    def _run(self, image: Array) -> list[Floats]:
        maps = {_IMAGE: Map.unset(len(image), image.shape[1], 3, self._borders[_IMAGE])}
        np.divide(image, np.float32(255), out=maps[_IMAGE].inside)
        for index, sources, step in self._steps:
            maps[index] = step(*[maps[source] for source in sources], border=self._borders[index])
            for source in sources:
                if self._last_use[source] == index:
                    maps.pop(source, None)
        return [self._real(index, maps[index]) for index in self._heads]


def _joined(parts: Sequence[Floats], border: int) -> Map:
    """(height, width, channels) arrays one behind the other."""
    channels = sum(part.shape[2] for part in parts)
    own = Map.unset(parts[0].shape[0], parts[0].shape[1], padded(channels), border)
    np.concatenate(parts, 2, out=own.inside[..., :channels])
    own.inside[..., channels:] = 0
    return own


def _add(first: Map, second: Map, *, border: int) -> Map:
    height, width, depth = first.inside.shape
    total = Map.unset(height, width, depth, border)
    np.add(first.inside, second.inside, out=total.inside)
    return total
