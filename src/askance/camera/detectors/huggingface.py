"""Object detectors from the Hugging Face hub, or from a folder in its layout."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from askance.arrays import Array
from askance.camera.detectors.custom import combined_sha256, tensor_hashes
from askance.camera.detectors.detr import is_standard_detr, speed_up
from askance.camera.detectors.network import Candidates, NetworkDetector, as_images, corners, frozen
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
        self.files = (Path(name),) if Path(name).is_dir() else ()
        model, processor = _load(name)
        self.classes = [model.config.id2label[index] for index in range(model.config.num_labels)]
        network = _Network(model, processor, len(self.classes))
        # Hashed before batch norm is folded, so that the hash is that of the checkpoint's own tensors.
        hashes = tensor_hashes(network)
        self.weights_sha256 = combined_sha256(hashes, self.classes)
        self.model_fingerprint = fingerprint(
            hashes, model.config.to_json_string(), processor.to_json_string()
        )
        if is_standard_detr(model.config):
            speed_up(model.model, runtime)
            self.capturable = True
        self._patch_size = getattr(model.config, "patch_size", 1)
        width, height = processor.size.get("width"), processor.size.get("height")
        self._fixed_size = (width, height) if width and height else None
        self.input_size = size or max(self._fixed_size or (DEFAULT_SIZE,))
        super().__init__(frozen(network, runtime), runtime)

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        size = super().working_size(*(self._fixed_size or (width, height)))
        width, height = (max(round(side / self._patch_size), 1) * self._patch_size for side in size)
        return width, height

    def _resize(self, image: Array, size: tuple[int, int]) -> Array:
        # The same 8-bit routine as in transformers' image processors.
        batch = torch.from_numpy(np.require(image, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
        return as_images(self._resize_batch(batch, size[::-1]))[0]

    def _resize_batch(self, batch: Tensor, shape: tuple[int, int]) -> Tensor:
        return functional.interpolate(batch, shape, mode="bilinear", antialias=True)


def _load(name: str) -> tuple[Any, Any]:
    """The model and its image processor. No code in the model's repository is run."""
    # transformers would print a table of harmless leftovers in DETR's checkpoint.
    logging: Any = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        # Without attn_implementation=None, config.json could name an attention kernel to download and run.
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
    return model, processor


class _Network(nn.Module):
    """The processor's normalisation and the model, from RGB in 0 to 1 to `Candidates`."""

    gain: Tensor
    offset: Tensor

    def __init__(self, model: Any, processor: Any, classes: int) -> None:
        super().__init__()
        self.model, self.classes = model, classes
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
        rescale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
        self.register_buffer("gain", (rescale / torch.tensor(std)).reshape(-1, 1, 1))
        self.register_buffer("offset", (-torch.tensor(mean) / torch.tensor(std)).reshape(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Candidates:
        output = self.model(pixel_values=torch.addcmul(self.offset, pixels, self.gain))
        logits, boxes = output.logits.float(), output.pred_boxes.float()
        # DETR has one more class, for "no object". Its descendants score each class on its own.
        has_background = logits.shape[-1] > self.classes
        scores = logits.softmax(-1)[..., :-1] if has_background else logits.sigmoid()
        return Candidates(corners(boxes[..., :2], boxes[..., 2:]), scores)
