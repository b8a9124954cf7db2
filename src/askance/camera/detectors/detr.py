"""Speeds up transformers' DETR by putting faster modules, with the same weights, in place of its own."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from askance.camera.detectors.relu_convolution import Convolution
from askance.camera.detectors.resnet import FoldedResNet
from askance.kernels.threads import parallel_map, torch_on_one_thread
from askance.models.devices import Runtime

_RESNETS = ("resnet50", "resnet101", "resnet152")


def is_standard_detr(config: Any) -> bool:
    """Whether a transformers configuration is that of a DETR on the last stage of one of timm's ResNets."""
    if config.model_type != "detr" or (backbone := config.backbone_config).model_type != "timm_backbone":
        return False
    return (
        backbone.backbone in _RESNETS and backbone.num_channels == 3 and backbone.out_indices[-1] in (4, -1)
    )


def speed_up(detr: Any, runtime: Runtime) -> None:
    """Changes a standard `DetrModel` in place."""
    detr.backbone.model = FoldedResNet(detr.backbone.model)
    for name, module in detr.named_modules():
        if name.endswith("_attn"):
            module.register_forward_pre_hook(_without_mask, with_kwargs=True)
    if runtime.device.type == "cpu" and runtime.dtype == torch.float32:
        detr.input_projection = Convolution(
            detr.input_projection.weight, detr.input_projection.bias, relu=False
        )
        for name, module in list(detr.named_modules()):
            if isinstance(module, nn.Linear):
                detr.set_submodule(name, _Linear(module))
        transformers.AttentionInterface.register("askance_parallel_heads", _parallel_attention)
        detr.config._attn_implementation = "askance_parallel_heads"
        for part in (detr.encoder, detr.decoder):
            part.forward = torch_on_one_thread()(part.forward)


def _without_mask(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Our batches have no padding, but transformers masks while a CUDA graph is captured, which is slower."""
    return args, kwargs | {"attention_mask": None}


def _parallel_attention(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, scaling: float, **__: Any
) -> tuple[Tensor, None]:
    """Attention with its heads shared among our threads, since PyTorch is held to one meanwhile."""

    def attend(head: tuple[Tensor, ...]) -> Tensor:
        return functional.scaled_dot_product_attention(head[0], head[1], head[2], scale=scaling).transpose(
            1, 2
        )

    heads = list(zip(*(torch.split(part, 1, 1) for part in (query, key, value)), strict=True))
    return torch.cat(parallel_map(attend, heads), 2), None


class _Linear(nn.Module):
    """A linear layer on (batch, tokens, channels) as a 1 × 1 convolution, so that it runs on our kernels."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.conv = Convolution(linear.weight[..., None, None], linear.bias, relu=False)

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = self.conv(tokens.mT[..., None])[..., 0].mT
        return output
