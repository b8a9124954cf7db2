"""Where networks run and in which number format. Importing this imports PyTorch."""

import functools
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch

from askance.errors import InputError

_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def resolve_device(name: str | None) -> torch.device:
    """The device named `cpu`, `cuda` or `cuda:N`. None means a GPU if there is one, else the CPU."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name)
    if match is None:
        raise InputError(f"the device {name!r} is not cpu, cuda or cuda:N")
    if not torch.cuda.is_available():
        raise InputError(f"the device {name} was asked for, but PyTorch finds no GPU here; use --device cpu")
    index, count = int(match[1] or torch.cuda.current_device()), torch.cuda.device_count()
    if index >= count:
        raise InputError(f"there is no device {name}; the last GPU here is cuda:{count - 1}")
    return torch.device("cuda", index)


def resolve_precision(name: str, device: torch.device) -> torch.dtype:
    """The dtype of that name. Refuses one that `device` would have to emulate, which is slow."""
    if name not in _PRECISIONS:
        raise InputError(f"the precision {name!r} is not one of {', '.join(_PRECISIONS)}")
    if name == "float16" and device.type == "cpu":
        raise InputError("float16 is for GPUs; on a CPU use --precision float32 or bfloat16")
    if name == "bfloat16" and not has_bfloat16(device):
        raise InputError(f"this {device.type} device has no bfloat16 instructions; use --precision float32")
    return _PRECISIONS[name]


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        # oneDNN accepts bfloat16 on any AVX-512 processor, and emulates it on the older ones.
        return bool(torch.cpu._is_avx512_bf16_supported())
    supported = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", None)
    return supported is not None and bool(supported())


@functools.lru_cache(maxsize=1024)
def constant(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    """A small tensor that is made once for each device, since each copy to a GPU makes the host wait.

    Never write to the result.
    """
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


@contextmanager
def true_float32() -> Iterator[None]:
    """Within the block, PyTorch does not round float32 products to TF32 or bfloat16, whatever is set.

    Afterwards every setting is as it was, including whether it follows the level above it.
    """
    # The public attributes call these two, but `mkldnn.fp32_precision = ...` writes to the wrong level.
    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    backends = ("mkldnn", "cuda") if torch.cuda.is_available() else ("mkldnn",)
    levels = [("generic", "all"), *product(backends, ("all", "matmul", "conv", "rnn"))]
    with ExitStack() as restore:
        if any(read(*level) in ("tf32", "bf16") for level in levels):
            # A level with no value of its own reads as its parent. So parents go first: a level that still
            # differs after that has its own value, and only then is it safe to write that value back.
            for level in levels:
                if (value := read(*level)) != "ieee":
                    restore.callback(write, *level, value)
                    write(*level, "ieee")
        yield


@dataclass(frozen=True)
class Runtime:
    """A device and a number format. As text it reads "cpu, float32" or "NVIDIA H100, bfloat16"."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def resolve(cls, device: str | None = None, precision: str = "float32") -> "Runtime":
        """From the `--device` and `--precision` options."""
        place = resolve_device(device)
        return cls(place, resolve_precision(precision, place))

    def __str__(self) -> str:
        place = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "cpu"
        return f"{place}, {str(self.dtype).removeprefix('torch.')}"

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Run float32 modules in this number format: by autocast if it is reduced, and never in TF32."""
        reduced = self.dtype != torch.float32
        with true_float32(), torch.autocast(self.device.type, self.dtype if reduced else None, reduced):
            yield
