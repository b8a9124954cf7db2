"""A SIMD vector of float32 for Numba kernels, which cannot otherwise keep several values in registers.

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

# Numba's cache is keyed on the same features, so cached kernels never have another vector size.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
VECTOR_SIZE = 32 if "+avx512f" in _FEATURES else 16
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_SIZE)

#: The annotation for a vector inside a kernel. Vectors support `+`, `-` and `*`.
Vector = Any


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("float32_vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM_VECTOR))


def padded(width: int) -> int:
    """`width` rounded up to a whole number of vectors."""
    return -(-width // VECTOR_SIZE) * VECTOR_SIZE


def aligned_rows(count: int, width: int) -> Floats:
    """An uninitialised float32 matrix that starts on a cache line, which NumPy's arrays do not."""
    return torch.empty(count, width, dtype=torch.float32).numpy()


def zero_padded(values: Floats, *widths: int) -> Floats:
    """`values` with zeros appended along its last axes, up to `widths`."""
    wide = torch.zeros(*values.shape[: values.ndim - len(widths)], *widths, dtype=torch.float32).numpy()
    wide[tuple(map(slice, np.shape(values)))] = values
    return wide


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(start, [arguments[1]])


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_LLVM_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), VECTOR_SIZE)(None))


def _intrinsic(typing: Callable[..., Any]) -> Any:
    return intrinsic(typing)


@_intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The vector that starts `offset` values into a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _LLVM_VECTOR.as_pointer()), align=4)

    return _VECTOR(array, types.int64), emit


@_intrinsic
def load_one(_: Any, array: Any, offset: Any) -> Any:
    """The value at `offset`, in every element."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, builder.load(_address(context, builder, signature, arguments)))

    return _VECTOR(array, types.int64), emit


@_intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _LLVM_VECTOR.as_pointer()), align=4)

    return types.void(array, types.int64, _VECTOR), emit


@_intrinsic
def splat(_: Any, value: Any) -> Any:
    return _VECTOR(types.float32), lambda context, builder, signature, values: _broadcast(builder, values[0])


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{VECTOR_SIZE}f32")
        return builder.call(function, arguments)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), emit


@_intrinsic
def relu(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(
            builder.fcmp_ordered("<", arguments[0], _LLVM_VECTOR(None)), _LLVM_VECTOR(None), arguments[0]
        )

    return _VECTOR(_VECTOR), emit


@_intrinsic
def nonzero_bits(_: Any, value: Any) -> Any:
    """An integer with a bit set for each element that is not zero. Bit 0 is the first element."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        differs = builder.fcmp_unordered("!=", arguments[0], _LLVM_VECTOR(None))
        return builder.zext(builder.bitcast(differs, ir.IntType(VECTOR_SIZE)), ir.IntType(64))

    return types.int64(_VECTOR), emit


@_intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line at `offset`, which may lie past the array's end."""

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
    @_intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _VECTOR(a, b), lambda context, builder, signature, values: getattr(builder, instruction)(
            *values
        )

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _VECTOR else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
