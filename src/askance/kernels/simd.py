"""A vector of float32 for Numba, which cannot keep an array in registers by itself.

LLVM maps it onto two AVX-512, two AVX2 or four NEON registers. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir  # type: ignore[import-untyped]
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model

from askance.arrays import Floats

# Numba's cache is keyed on the same features.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 32 if "+avx512f" in _FEATURES else 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)

#: Within kernels, a vector. It has `+`, `-` and `*`.
Lanes = Any


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("float32_lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def aligned_rows(count: int, width: int) -> Floats:
    """Unset rows that start on a cache line, which NumPy's own do not."""
    return torch.empty(count, width, dtype=torch.float32).numpy()


def widened(values: Floats, *widths: int) -> Floats:
    """`values` with zeros appended along its last axes, up to `widths`."""
    wide = torch.zeros(*values.shape[: values.ndim - len(widths)], *widths, dtype=torch.float32).numpy()
    wide[tuple(map(slice, np.shape(values)))] = values
    return wide


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(start, [arguments[1]])


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _primitive(typing: Callable[..., Any]) -> Any:
    return intrinsic(typing)


@_primitive
def load(_: Any, array: Any, offset: Any) -> Any:
    """The vector `offset` values into a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return _LANES(array, types.int64), emit


@_primitive
def load_one(_: Any, array: Any, offset: Any) -> Any:
    """The value at `offset`, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(builder, builder.load(_address(context, builder, signature, arguments)))

    return _LANES(array, types.int64), emit


@_primitive
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.void(array, types.int64, _LANES), emit


@_primitive
def splat(_: Any, value: Any) -> Any:
    return _LANES(types.float32), lambda context, builder, signature, values: _spread(builder, values[0])


@_primitive
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(function, arguments)

    return _LANES(_LANES, _LANES, _LANES), emit


@_primitive
def relu(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(
            builder.fcmp_ordered("<", arguments[0], _VECTOR(None)), _VECTOR(None), arguments[0]
        )

    return _LANES(_LANES), emit


@_primitive
def larger(_: Any, a: Any, b: Any) -> Any:
    """`b`, unless `a` is larger. A NaN in `b` stays."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _LANES(_LANES, _LANES), emit


@_primitive
def nonzero_bits(_: Any, value: Any) -> Any:
    """An integer with a bit set for each lane that is not zero, the first lane's lowest."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        differs = builder.fcmp_unordered("!=", arguments[0], _VECTOR(None))
        return builder.zext(builder.bitcast(differs, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_LANES), emit


@_primitive
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line at `offset`, which may lie past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        # To read, into the second-level cache, as data.
        hints = map(cgutils.int32_t, (0, 2, 1))
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *hints]
        )

    return types.void(array, types.int64), emit


def _define(operation: Any, instruction: str) -> None:
    @_primitive
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _LANES(a, b), lambda context, builder, signature, values: getattr(builder, instruction)(
            *values
        )

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
