"""The products of the 2D backbone in bfloat16, by PyTorch, which has the kernels for it."""

import numpy as np
import torch
from torch import Tensor

from askance.arrays import Floats, Ints
from askance.kernels.simd import aligned_rows, padded, widened

# PyTorch generates code for each new shape, so rows are multiplied in whole blocks, a chunk at a time.
_BLOCK, _CHUNK = 128, 1024


def _narrowed(values: Floats, width: int) -> Tensor:
    return torch.from_numpy(widened(values, width)).bfloat16()


class Bfloat16Product:
    """A `RowProduct` with ReLU. With `then`, each run of `len(then)` outputs is multiplied by that too."""

    def __init__(self, weights: Floats, bias: Floats, then: Floats | None = None) -> None:
        self._depth, self.width = weights.shape[1], padded(weights.shape[2])
        self._weights, self._bias = _narrowed(weights, self.width).flatten(0, 1), _narrowed(bias, self.width)
        self._then = None if then is None else _narrowed(then, padded(then.shape[1]))

    def __call__(self, rows: Floats, table: Ints, out: Floats | None = None) -> Floats:
        count = table.shape[1]
        out = aligned_rows(count, self.width) if out is None else out
        # A first row of zeros stands for the taps at -1.
        source = torch.empty(len(rows) + 1, self._depth, dtype=torch.bfloat16)
        source[0], source[1:] = 0, torch.from_numpy(rows)[:, : self._depth]
        windows = np.zeros((count + -count % _BLOCK, len(table)), np.int32)
        np.add(table.T, 1, out=windows[:count])
        for start in range(0, count, _CHUNK):
            chunk, target = torch.from_numpy(windows[start : start + _CHUNK]), out[start : start + _CHUNK]
            gathered = source.index_select(0, chunk.flatten()).view(len(chunk), -1)
            result = torch.addmm(self._bias, gathered, self._weights).relu_()
            if self._then is not None:
                result = torch.mm(result.view(-1, len(self._then)), self._then).view(len(chunk), -1)
            torch.from_numpy(target).copy_(result[: len(target)])
        return out
