"""Triton kernels. Import these modules only if `has_triton`; callers fall back to PyTorch otherwise."""

import functools
import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch


@functools.cache
def has_triton(device: torch.device) -> bool:
    """Whether Triton can run here. It compiles a launcher, so it needs a C compiler and Python's headers."""
    if (
        device.type != "cuda"
        or find_spec("triton") is None
        or torch.cuda.get_device_capability(device)[0] < 8
    ):
        return False
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(compiler) and Path(sysconfig.get_path("include"), "Python.h").is_file()
