"""Triton kernels. Import the modules here only if `has_triton`; every one has a slower twin in PyTorch."""

import functools
import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch


@functools.cache
def has_triton(device: torch.device) -> bool:
    """Triton builds a small launcher on first use, for which it needs a C compiler and Python's headers."""
    if (
        device.type != "cuda"
        or find_spec("triton") is None
        or torch.cuda.get_device_capability(device)[0] < 8
    ):
        return False
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(compiler) and Path(sysconfig.get_path("include"), "Python.h").is_file()
