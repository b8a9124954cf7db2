"""Runs a mobile Darknet network in ONNX Runtime. On a CPU, PyTorch is slow at its many small layers."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from askance.arrays import Array, Floats
from askance.camera.detectors import darknet_config as cfg
from askance.camera.detectors.onnx_session import open_session
from askance.camera.detectors.onnx_writer import OnnxWriter
from askance.kernels.threads import parallel_for


class DarknetSession:
    """The layers of `config`, with the weights of `modules`."""

    def __init__(self, config: cfg.DarknetConfig, modules: Sequence[nn.Module]) -> None:
        # The layers are too small to split among threads, so each of our threads takes whole images.
        self._session = open_session(to_onnx(config, modules), threads=1)

    def __call__(self, images: Sequence[Array]) -> list[list[Floats]]:
        """For each RGB image, the (rows, columns, channels) features that each [yolo] layer decodes."""
        features = {}

        def run(start: int, stop: int) -> None:
            for index in range(start, stop):
                pixels = np.divide(images[index].transpose(2, 0, 1), np.float32(255), order="C")
                features[index] = [head[0] for head in self._session.run(None, {"input": pixels[None]})]

        parallel_for(len(images), 1, run)
        return [features[index] for index in range(len(images))]


def to_onnx(config: cfg.DarknetConfig, modules: Sequence[nn.Module]) -> bytes:
    """A model for one image, with an output for each [yolo] layer. PyTorch's exporter would take seconds."""
    graph, outputs, heads = OnnxWriter((1, 3, config.height, config.width)), {-1: "input"}, []
    for index, (layer, module) in enumerate(zip(config.layers, modules, strict=True)):
        outputs[index] = _layer(graph, layer.settings, module, [outputs[source] for source in layer.sources])
        if isinstance(layer.settings, cfg.Yolo):
            heads.append(graph.node("Transpose", outputs[index], perm=[0, 2, 3, 1]))
    return graph.to_bytes(heads)


def _layer(graph: OnnxWriter, settings: cfg.Settings, module: nn.Module, inputs: list[str]) -> str:
    match settings:
        case cfg.Convolutional(stride=stride, border=border, groups=groups):
            weights = [graph.constant(tensor.numpy()) for tensor in module.parameters()]
            total = graph.node(
                "Conv", *inputs, *weights, strides=[stride] * 2, pads=[border] * 4, group=groups
            )
            return _activation(graph, settings.activation, total)
        case cfg.Maxpool(size=size, stride=stride, borders=(before, after)):
            pads = [before, before, after, after]
            return graph.node("MaxPool", *inputs, kernel_shape=[size] * 2, strides=[stride] * 2, pads=pads)
        case cfg.Upsample(stride=stride):
            scales = graph.constant(np.array([1, 1, stride, stride]))
            nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return graph.node("Resize", *inputs, "", scales, **nearest)
        case cfg.Route(groups=groups):
            if groups > 1:
                splits = (
                    graph.node_with_outputs(groups, "Split", x, axis=1, num_outputs=groups) for x in inputs
                )
                inputs = [parts[settings.group_id] for parts in splits]
            return graph.node("Concat", *inputs, axis=1) if len(inputs) > 1 else inputs[0]
        case cfg.Shortcut():
            return _activation(graph, settings.activation, graph.node("Sum", *inputs))
    return inputs[0]


def _activation(graph: OnnxWriter, kind: cfg.Activation, features: str) -> str:
    match kind:
        case "linear":
            return features
        case "leaky":
            return graph.node("LeakyRelu", features, alpha=cfg.LEAKY_SLOPE)
        case "swish":
            return graph.node("Mul", features, graph.node("Sigmoid", features))
    return graph.node({"logistic": "Sigmoid", "mish": "Mish", "relu": "Relu"}[kind], features)
