"""Small constant tensors, made once for each device."""

import functools
from typing import Any

import torch
from torch import Tensor


@functools.lru_cache(maxsize=1024)
def constant(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype = torch.int64) -> Tensor:
    """Copying from the host would make it wait for the GPU each time. Never write to the result."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)
