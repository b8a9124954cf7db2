"""DETR on a ResNet, rebuilt to run faster with the same result.

On a CPU the whole network is ours, which also spares the seconds that transformers takes to import.
Elsewhere, only the backbone of transformers' model is replaced.
"""

import math
from typing import Any, Literal, NamedTuple

import torch
from pydantic import BaseModel, PositiveInt, ValidationError, model_validator
from torch import Tensor, nn
from torch.nn import functional

from askance.camera.detectors.rectified import Convolution
from askance.camera.detectors.resnet import CHANNELS, DEPTHS, FoldedResNet, Weights
from askance.kernels.threads import borrowing_threads, share_out

_POSITION_PERIOD = 10_000


class DetrConfig(BaseModel, frozen=True):
    """What we read of `config.json`. It validates only for the DETRs that we can rebuild."""

    model_type: Literal["detr"]
    activation_function: Literal["relu"]
    position_embedding_type: Literal["sine"]
    backbone: str
    dilation: bool
    d_model: PositiveInt
    num_queries: PositiveInt
    encoder_layers: PositiveInt
    encoder_attention_heads: PositiveInt
    encoder_ffn_dim: PositiveInt
    decoder_layers: PositiveInt
    decoder_attention_heads: PositiveInt
    decoder_ffn_dim: PositiveInt
    id2label: dict[int, str]

    @model_validator(mode="before")
    @classmethod
    def _find_backbone(cls, config: Any) -> Any:
        """transformers 5 describes it in `backbone_config`, and earlier versions at the top."""
        if not isinstance(config, dict):
            return config
        if isinstance(own := config.get("backbone_config"), dict):
            plain = own.get("model_type") == "timm_backbone" and own.get("output_stride") in (None, 16, 32)
            config = config | {"backbone": own.get("backbone"), "dilation": own.get("output_stride") == 16}
        else:
            plain = config.get("use_timm_backbone", True) and not config.get("backbone_kwargs")
        if not plain or str(config.get("backbone")) not in DEPTHS:
            raise ValueError("the backbone is no plain ResNet of timm's")
        return config


class Output(NamedTuple):
    logits: Tensor
    pred_boxes: Tensor


class Detr(nn.Module):
    """For a CPU. It is called as transformers' model is."""

    def __init__(self, config: DetrConfig, weights: Weights) -> None:
        super().__init__()
        inner, width = weights / "model", config.d_model
        self.backbone = FoldedResNet(inner / "backbone.conv_encoder.model", config.backbone, config.dilation)
        self.project = _Linear(inner / "input_projection", CHANNELS, width, 1, 1)
        self.queries = nn.Parameter(inner.take("query_position_embeddings.weight", config.num_queries, width))
        encoding = width, config.encoder_attention_heads, config.encoder_ffn_dim
        self.encoder = nn.ModuleList(
            _Layer(inner / f"encoder.layers.{index}", *encoding, decodes=False)
            for index in range(config.encoder_layers)
        )
        decoding = width, config.decoder_attention_heads, config.decoder_ffn_dim
        self.decoder = nn.ModuleList(
            _Layer(inner / f"decoder.layers.{index}", *decoding, decodes=True)
            for index in range(config.decoder_layers)
        )
        self.norm = _Norm(inner / "decoder.layernorm", width)
        self.classify = _Linear(weights / "class_labels_classifier", width, len(config.id2label) + 1)
        self.locate = nn.Sequential(
            _Linear(weights / "bbox_predictor.layers.0", width, width, relu=True),
            _Linear(weights / "bbox_predictor.layers.1", width, width, relu=True),
            _Linear(weights / "bbox_predictor.layers.2", width, 4),
        )

    def forward(self, pixel_values: Tensor) -> Output:
        [features] = self.backbone(pixel_values)
        with borrowing_threads():
            cells = self.project(features.flatten(2).mT)
            places = _places(features.shape[2], features.shape[3], cells.shape[-1])
            for layer in self.encoder:
                cells = layer(cells, places)
            objects, keys = cells.new_zeros(len(cells), *self.queries.shape), cells + places
            for layer in self.decoder:
                objects = layer(objects, self.queries, keys, cells)
            objects = self.norm(objects)
            return Output(self.classify(objects), self.locate(objects).sigmoid())


def _places(height: int, width: int, channels: int) -> Tensor:
    """Each cell's row and then its column, as sines and cosines by turns."""
    periods = _POSITION_PERIOD ** (torch.arange(channels // 4) * 4 / channels)
    turns = torch.cartesian_prod(*(torch.arange(1, side + 1) / side for side in (height, width)))
    angles = 2 * math.pi * turns[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class _Layer(nn.Module):
    def __init__(self, weights: Weights, width: int, heads: int, hidden: int, *, decodes: bool) -> None:
        super().__init__()
        self.among = _Attention(weights, "self_attn", width, heads)
        if decodes:
            self.across = _Attention(weights, "encoder_attn", width, heads)
        self.widen = _Linear(weights / "fc1", width, hidden, relu=True)
        self.narrow, self.norm = (
            _Linear(weights / "fc2", hidden, width),
            _Norm(weights / "final_layer_norm", width),
        )

    def forward(self, tokens: Tensor, places: Tensor, *keys_and_values: Tensor) -> Tensor:
        placed = tokens + places
        tokens = self.among(tokens, placed, placed, tokens)
        if keys_and_values:
            tokens = self.across(tokens, tokens + places, *keys_and_values)
        output: Tensor = self.norm(tokens + self.narrow(self.widen(tokens)))
        return output


class _Attention(nn.Module):
    """With its residual and its norm."""

    def __init__(self, weights: Weights, name: str, width: int, heads: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(_Linear(weights / f"{name}.{part}_proj", width, width) for part in "qkv")
        self.output = _Linear(weights / f"{name}.out_proj", width, width)
        self.norm, self.heads = _Norm(weights / f"{name}_layer_norm", width), heads

    def forward(self, tokens: Tensor, *inputs: Tensor) -> Tensor:
        queries, keys, values = (
            project(own).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for project, own in zip(self.inputs, inputs, strict=True)
        )
        parts: dict[int, Tensor] = {}

        def attend(first: int, last: int) -> None:
            heads = (own[:, first:last] for own in (queries, keys, values))
            parts[first] = functional.scaled_dot_product_attention(*heads).transpose(1, 2)

        share_out(self.heads, 1, attend)
        mixed = torch.cat([parts[first] for first in sorted(parts)], 2).flatten(2)
        output: Tensor = self.norm(tokens + self.output(mixed))
        return output


class _Linear(nn.Module):
    """For (batch, tokens, channels), as a 1 × 1 convolution."""

    def __init__(self, weights: Weights, inputs: int, outputs: int, *window: int, relu: bool = False) -> None:
        super().__init__()
        weight = weights.take("weight", outputs, inputs, *window).reshape(outputs, inputs, 1, 1)
        self.convolve = Convolution(weight, weights.take("bias", outputs), relu=relu)

    def forward(self, tokens: Tensor) -> Tensor:
        output: Tensor = self.convolve(tokens.mT[..., None])[..., 0].mT
        return output


class _Norm(nn.LayerNorm):
    def __init__(self, weights: Weights, width: int) -> None:
        super().__init__(width)
        self.load_state_dict({name: weights.take(name, width) for name in ("weight", "bias")})


def replace_backbone(model: Any) -> bool:
    """Speed up transformers' `model` in place if it is a DETR that we know, and say whether it was."""
    try:
        config, backbone = DetrConfig.model_validate(model.config.to_dict()), model.model.backbone
        backbone.model = FoldedResNet(Weights(backbone.model.state_dict()), config.backbone, config.dilation)
    except (ValidationError, KeyError):
        return False
    for name, module in model.named_modules():
        if name.endswith("_attn"):
            module.register_forward_pre_hook(_without_mask, with_kwargs=True)
    return True


def _without_mask(_: nn.Module, positional: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Our batches have no padding. While a CUDA graph records, transformers masks anyway, which is slower."""
    return positional, named | {"attention_mask": None}
