"""Writes a float32 graph in ONNX's file format.

`onnx.helper` does the same, but importing `onnx` takes 0.8 s, which a monitor would wait for at every start.
The numbers below are the field numbers of `onnx.proto`.
"""

import struct
from collections.abc import Sequence
from typing import Any

from askance.arrays import Array

# The first operator set that has Mish, and the version of the format that goes with it.
_OPSET, _IR_VERSION = 18, 8
_FLOAT32 = 1
#: For each type of attribute, its `AttributeType` and the field that holds its value.
_ATTRIBUTES = {float: (1, 2), int: (2, 3), str: (3, 4), list: (7, 8)}


class OnnxWriter:
    """A graph under construction, whose one input is named "input"."""

    def __init__(self, input_shape: Sequence[int]) -> None:
        self._input_shape = input_shape
        self._nodes: list[bytes] = []
        self._constants: list[bytes] = []

    def constant(self, value: Array) -> str:
        """Adds a tensor, and returns its name."""
        name, content = f"constant{len(self._constants)}", value.astype("<f4", copy=False).tobytes()
        self._constants.append(_message({1: value.shape, 2: _FLOAT32, 8: name, 9: content}))
        return name

    def node(self, operator: str, *inputs: str, **attributes: int | float | str | list[int]) -> str:
        """Adds an operator with one output, and returns that output's name."""
        return self.node_with_outputs(1, operator, *inputs, **attributes)[0]

    def node_with_outputs(
        self, count: int, operator: str, *inputs: str, **attributes: int | float | str | list[int]
    ) -> list[str]:
        outputs = [f"node{len(self._nodes)}.{number}" for number in range(count)]
        encoded = [_attribute(name, value) for name, value in attributes.items()]
        self._nodes.append(_message({1: inputs, 2: outputs, 4: operator, 5: encoded}))
        return outputs

    def to_bytes(self, outputs: Sequence[str]) -> bytes:
        shape = _message({1: [_message({1: side}) for side in self._input_shape]})
        ends = {11: _tensor_info("input", shape), 12: [_tensor_info(name, None) for name in outputs]}
        graph = _message({1: self._nodes, 2: "graph", 5: self._constants, **ends})
        return _message({1: _IR_VERSION, 7: graph, 8: _message({2: _OPSET})})


def _attribute(name: str, value: int | float | str | list[int]) -> bytes:
    kind, field = _ATTRIBUTES[type(value)]
    return _message({1: name, field: value, 20: kind})


def _tensor_info(name: str, shape: bytes | None) -> bytes:
    return _message({1: name, 2: _message({1: _message({1: _FLOAT32, 2: shape or []})})})


def _message(fields: dict[int, Any]) -> bytes:
    """A Protocol Buffers message. A list is a repeated field, and integers must not be negative."""
    parts = []
    for number, values in fields.items():
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, int):
                parts += [_varint(number << 3), _varint(value)]
            elif isinstance(value, float):
                parts += [_varint(number << 3 | 5), struct.pack("<f", value)]
            else:
                content = value.encode() if isinstance(value, str) else value
                parts += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(parts)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
