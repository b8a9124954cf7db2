"""Object detectors from the Hugging Face hub, or from a folder in its layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from askance.arrays import Array
from askance.camera.detectors.custom import tensors_sha256
from askance.camera.detectors.detr import Detr, DetrConfig, replace_backbone
from askance.camera.detectors.network import Candidates, NetworkDetector, as_images, corners, frozen
from askance.camera.detectors.resnet import Weights
from askance.errors import InputError
from askance.execution.hashing import fingerprint
from askance.models.devices import Runtime

#: The longest side, for models that take any size. A 16:9 frame becomes 640 × 360.
DEFAULT_SIZE = 640


class HuggingFaceDetector(NetworkDetector):
    """DETR and its descendants, which give one box for each object and need no suppression."""

    nms_iou = None

    def __init__(self, name: str, size: int | None, runtime: Runtime) -> None:
        self.name = f"hf:{Path(name).absolute() if Path(name).is_dir() else name}"
        plain = runtime.device.type == "cpu" and runtime.dtype == torch.float32
        loaded = (_load_detr(name) if plain else None) or _load_any(name)
        network = _Network(loaded.model, loaded.processor, len(loaded.class_names))
        self.class_names, self.recordable = loaded.class_names, loaded.recordable
        self.sha256 = tensors_sha256([*loaded.tensors, network.gain, network.offset], self.class_names)
        self.files = (Path(name),) if Path(name).is_dir() else ()
        self._settings, self._multiple, own = loaded.settings, loaded.patch_size, loaded.processor.size
        self._fixed = (own["width"], own["height"]) if own.get("width") and own.get("height") else None
        self.input_size = size or max(self._fixed or (DEFAULT_SIZE,))
        super().__init__(frozen(network, runtime), runtime)

    def _model_fingerprint(self) -> str:
        return fingerprint(self.sha256, self._settings)

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        size = super().working_size(*(self._fixed or (width, height)))
        across, down = (max(round(side / self._multiple), 1) * self._multiple for side in size)
        return across, down

    def _resize(self, image: Array, size: tuple[int, int]) -> Array:
        # The same 8-bit routine as in transformers' image processors.
        batch = torch.from_numpy(np.require(image, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
        return as_images(self._resize_batch(batch, size[::-1]))[0]

    def _resize_batch(self, batch: Tensor, shape: tuple[int, int]) -> Tensor:
        return functional.interpolate(batch, shape, mode="bilinear", antialias=True)


@dataclass(frozen=True)
class _Loaded:
    model: nn.Module
    processor: Any
    class_names: list[str]
    #: The weights before any folding, so that the hash is the same on every device.
    tensors: Sequence[Tensor]
    settings: tuple[str, str]
    patch_size: int = 1
    recordable: bool = False


class _DetrProcessor(BaseModel):
    """What we read of `preprocessor_config.json`."""

    do_normalize: bool
    image_mean: tuple[float, float, float]
    image_std: tuple[float, float, float]
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    size: dict[str, int | None]


def _load_detr(name: str) -> _Loaded | None:
    """None for any other model and for any fault, which transformers will load or explain."""
    try:
        config = DetrConfig.model_validate_json(_file(name, "config.json").read_bytes())
        processor = _DetrProcessor.model_validate_json(_file(name, "preprocessor_config.json").read_bytes())
        weights = Weights(load_file(_file(name, "model.safetensors")))
        model, names = Detr(config, weights), [config.id2label[n] for n in range(len(config.id2label))]
    except Exception:
        return None
    return _Loaded(model, processor, names, weights.taken, (repr(config), repr(processor)))


def _file(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def _load_any(name: str) -> _Loaded:
    import transformers

    # transformers would print a table of harmless leftovers in DETR's checkpoint.
    logging: Any = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        # None is transformers' own choice. Left out, config.json could name a kernel to download and run.
        model, report = transformers.AutoModelForObjectDetection.from_pretrained(
            name,
            trust_remote_code=False,
            attn_implementation=None,
            dtype=torch.float32,
            output_loading_info=True,
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise InputError(f"hf:{name} cannot be loaded as an object detector: {str(error)[:400]}") from error
    finally:
        logging.set_verbosity(verbosity)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"hf:{name} lacks {len(missing)} of its tensors, such as {missing[0]}")
    config, tensors = model.config, list(model.state_dict().values())
    names = [config.id2label[index] for index in range(config.num_labels)]
    settings, patch_size = (
        (config.to_json_string(), processor.to_json_string()),
        getattr(config, "patch_size", 1),
    )
    return _Loaded(model, processor, names, tensors, settings, patch_size, replace_backbone(model))


class _Network(nn.Module):
    gain: Tensor
    offset: Tensor

    def __init__(self, model: Any, processor: Any, classes: int) -> None:
        super().__init__()
        self.model, self.classes = model, classes
        mean, spread = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
        rescale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
        self.register_buffer("gain", (rescale / torch.tensor(spread)).reshape(-1, 1, 1))
        self.register_buffer("offset", (-torch.tensor(mean) / torch.tensor(spread)).reshape(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Candidates:
        output = self.model(pixel_values=torch.addcmul(self.offset, pixels, self.gain))
        logits, boxes = output.logits.float(), output.pred_boxes.float()
        # DETR has one more class, for "no object". Its descendants score each class on its own.
        has_background = logits.shape[-1] > self.classes
        scores = logits.softmax(-1)[..., :-1] if has_background else logits.sigmoid()
        return Candidates(corners(boxes[..., :2], boxes[..., 2:]), scores)
