"""Detectors that are PyTorch networks, and so have gradients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from askance.arrays import Array, Floats
from askance.camera.detections import Detections
from askance.camera.detectors.protocol import NMS_IOU, Detector, select_boxes
from askance.camera.images import size_of
from askance.models.devices import Runtime, true_float32

# A live monitor's batches are so small that launching GPU kernels takes longer than running them. So batches
# up to this size are captured as a CUDA graph, once this many calls in a row have had the same shape.
_GRAPH_BATCH = 3
_GRAPH_AFTER_CALLS = 3


class Candidates(NamedTuple):
    """A network's raw boxes and scores, before any threshold or non-maximum suppression."""

    #: (batch, N, 4) as x1, y1, x2, y2, in fractions of the image's width and height.
    boxes: Tensor
    #: (batch, N, classes), from 0 to 1.
    scores: Tensor


def corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)


def as_batch(images: Sequence[Array], device: torch.device) -> Tensor:
    """Images of one size as a (batch, 3, height, width) uint8 tensor, channels last."""
    return torch.from_numpy(np.stack(images)).to(device).permute(0, 3, 1, 2)


def as_images(batch: Tensor) -> list[Array]:
    """The inverse of `as_batch`. The values must be whole numbers from 0 to 255."""
    return list(batch.detach().to(torch.uint8).permute(0, 2, 3, 1).contiguous().cpu().numpy())


def passing_gradient(value: Tensor, surrogate: Tensor) -> Tensor:
    """A straight-through estimator: the result equals `value`, and has the gradient of `surrogate`."""
    return surrogate + (value - surrogate).detach()


class NetworkDetector(Detector):
    """`network` maps (batch, 3, height, width) RGB from 0 to 1, at the working size, to `Candidates`."""

    classes: Sequence[str]
    nms_iou: float | None = NMS_IOU
    #: Whether it can be captured as a CUDA graph, which needs a network that never waits for the GPU.
    capturable = False

    def __init__(self, network: Callable[[Tensor], Candidates], runtime: Runtime) -> None:
        self.network, self.device, self.dtype = network, runtime.device, runtime.dtype
        self.runtime, self.on_gpu = str(runtime), runtime.device.type == "cuda"
        self.batch_size = 16 if self.on_gpu else 4
        self._last_shapes: list[torch.Size] = []
        self._graph: _CudaGraph | None = None

    def shrink_batch(self, batch: Tensor) -> Tensor:
        """A differentiable `shrink`, for a float batch of values from 0 to 255."""
        width, height = self.working_size(batch.shape[3], batch.shape[2])
        if (height, width) == batch.shape[2:]:
            return batch
        smaller = self._resize_batch(batch, (height, width))
        return passing_gradient((smaller.detach() + 0.5).floor(), smaller)

    def _resize_batch(self, batch: Tensor, shape: tuple[int, int]) -> Tensor:
        return functional.interpolate(batch, shape, mode="bilinear")

    def candidates(self, batch: Tensor) -> Candidates:
        """Runs the network, differentiably, on a batch of values from 0 to 255 at the working size."""
        pixels = (batch / 255).to(self.dtype).contiguous(memory_format=torch.channels_last)
        with true_float32():
            return self.network(pixels)

    def _propose(self, images: Sequence[Array]) -> list[Detections]:
        to_pixels = np.tile(size_of(images[0]), 2)
        return [
            select_boxes(boxes * to_pixels, scores, self.classes, self.nms_iou, self.name)
            for boxes, scores in self._candidate_arrays(images)
        ]

    def _candidate_arrays(self, images: Sequence[Array]) -> list[tuple[Floats, Floats]]:
        """Each image's candidate boxes and scores, as arrays. Those below the score floor may be left out."""
        with torch.no_grad():
            boxes, scores = (part.cpu().numpy() for part in self._run(as_batch(images, self.device)))
        return list(zip(boxes, scores, strict=True))

    def _run(self, batch: Tensor) -> Candidates:
        if self._graph is not None and self._graph.input.shape == batch.shape:
            return self._graph.replay(batch)
        if self.capturable and batch.is_cuda and len(batch) <= _GRAPH_BATCH:
            self._last_shapes = [*self._last_shapes[1 - _GRAPH_AFTER_CALLS :], batch.shape]
            if self._last_shapes.count(batch.shape) == _GRAPH_AFTER_CALLS:
                self._graph = _CudaGraph(self.candidates, batch)
                return self._graph.replay(batch)
        return self.candidates(batch)


class _CudaGraph:
    """A forward pass captured for batches of one shape."""

    def __init__(self, run: Callable[[Tensor], Candidates], example: Tensor) -> None:
        self.input = example.clone()
        with torch.cuda.device(example.device):
            stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()  # type: ignore[no-untyped-call]
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                run(self.input)
            with torch.cuda.graph(self.graph, stream=stream):
                self.output = run(self.input)

    def replay(self, batch: Tensor) -> Candidates:
        self.input.copy_(batch)
        self.graph.replay()
        return self.output


def frozen(network: nn.Module, runtime: Runtime) -> nn.Module:
    """The network on its device and in evaluation mode, with gradients for its input only."""
    network.eval().requires_grad_(False)
    return network.to(runtime.device, runtime.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]
