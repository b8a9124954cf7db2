"""Sparse layers, with the parameter names and shapes of spconv 2."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn

from askance.lidar.networks.sparse.convolution import Product, convolve, prepared_product
from askance.lidar.networks.sparse.sites import Rulebook, Sites, SparseTensor, Triple, Window


class SparseConv(nn.Module):
    """A convolution without a bias, until a batch norm is folded into it."""

    def __init__(self, in_width: int, out_width: int, kernel: Triple = (3, 3, 3)) -> None:
        super().__init__()
        bound = 1 / math.sqrt(in_width * math.prod(kernel))
        self.weight = nn.Parameter(torch.empty(out_width, *kernel, in_width).uniform_(-bound, bound))
        self.bias: nn.Parameter | None = None
        #: Whether this layer stays in float32 when the network runs in reduced precision.
        self.keep_float32 = False
        self._frozen: Product | None = None

    def connect(self, sites: Sites) -> tuple[Sites, Rulebook]:
        """The output sites for these input sites, and the rulebook between them."""
        raise NotImplementedError

    def _taps(self) -> Tensor:
        return self.weight.flatten(1, 3).permute(1, 2, 0)

    def freeze(self, dtype: torch.dtype, relu: bool) -> None:
        self._frozen = prepared_product(
            self._taps() if self.keep_float32 else self._taps().to(dtype), self.bias, relu
        )

    def forward(self, given: SparseTensor) -> SparseTensor:
        sites, rulebook = self.connect(given.sites)
        if self._frozen is not None:
            return SparseTensor(self._frozen(given.features, rulebook.table), sites)
        features = convolve(given.features, self._taps(), rulebook, self.keep_float32)
        return SparseTensor(features if self.bias is None else features + self.bias, sites)


class SubmanifoldConv(SparseConv):
    """A 3×3×3 convolution that has outputs only where it has inputs."""

    def connect(self, sites: Sites) -> tuple[Sites, Rulebook]:
        return sites, sites.neighbours


class StridedConv(SparseConv):
    """An ordinary convolution, with outputs wherever its window holds an input."""

    def __init__(self, in_width: int, out_width: int, window: Window) -> None:
        super().__init__(in_width, out_width, window.kernel)
        self.window = window

    def connect(self, sites: Sites) -> tuple[Sites, Rulebook]:
        coarse = sites.strided(self.window)
        assert coarse.source is not None
        return coarse, coarse.source[1]


class InverseConv(SparseConv):
    """A transposed convolution back onto the sites that a strided one started from."""

    def connect(self, sites: Sites) -> tuple[Sites, Rulebook]:
        assert sites.source is not None
        return sites.source[0], sites.source[1].reverse


def batch_norm_1d(width: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(width, eps=1e-3, momentum=0.01)


class SparseSequence(nn.Sequential):
    """Sparse layers, and between them ordinary ones, which see only the features."""

    def forward(self, given: SparseTensor) -> SparseTensor:
        for layer in self:
            if isinstance(layer, SparseConv | SparseSequence):
                given = layer(given)
            elif self.training and len(given.features) == 1:
                # Batch norm refuses to train on a single row.
                given = SparseTensor(layer(given.features.repeat(2, 1))[:1], given.sites)
            else:
                given = SparseTensor(layer(given.features), given.sites)
        return given


def block(conv: SparseConv) -> SparseSequence:
    return SparseSequence(conv, batch_norm_1d(len(conv.weight)), nn.ReLU(inplace=True))


class ResidualBlock(SparseSequence):
    def __init__(self, width: int) -> None:
        first = {
            "conv1": SubmanifoldConv(width, width),
            "bn1": batch_norm_1d(width),
            "relu": nn.ReLU(inplace=True),
        }
        super().__init__(OrderedDict(**first, conv2=SubmanifoldConv(width, width), bn2=batch_norm_1d(width)))

    def forward(self, given: SparseTensor) -> SparseTensor:
        return SparseTensor((super().forward(given).features + given.features).relu_(), given.sites)


def freeze_sparse_layers(network: nn.Module, dtype: torch.dtype) -> None:
    """Lay out the weights of each convolution once, and fuse its ReLU. Batch norms must have been folded."""
    for sequence in [module for module in network.modules() if isinstance(module, SparseSequence)]:
        for index, layer in enumerate(list(sequence)):
            if isinstance(layer, SparseConv):
                relu = index + 2 < len(sequence) and isinstance(sequence[index + 2], nn.ReLU)
                layer.freeze(dtype, relu)
                if relu:
                    sequence[index + 2] = nn.Identity()
