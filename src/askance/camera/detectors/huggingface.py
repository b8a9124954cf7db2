"""Object detectors from the Hugging Face hub, or from a folder in its layout."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from askance.arrays import Array
from askance.camera.detectors.custom import tensors_sha256
from askance.camera.detectors.detr import speed_up
from askance.camera.detectors.network import Candidates, NetworkDetector, as_batch, as_images, corners, frozen
from askance.errors import InputError
from askance.runs.devices import Runtime
from askance.runs.hashing import fingerprint

#: The longest side, for models that take any size. A 16:9 frame becomes 640 × 360.
DEFAULT_SIZE = 640


class HuggingFaceDetector(NetworkDetector):
    """DETR and its descendants, which give one box for each object and need no suppression."""

    nms_iou = None

    def __init__(self, name: str, size: int | None, runtime: Runtime) -> None:
        self.name = f"hf:{Path(name).absolute() if Path(name).is_dir() else name}"
        model, processor = _load(name)
        self.class_names = [model.config.id2label[index] for index in range(model.config.num_labels)]
        network = _Network(model, processor)
        self.sha256 = tensors_sha256(network, self.class_names)
        self.files = (Path(name),) if Path(name).is_dir() else ()
        self._settings = model.config.to_json_string(), processor.to_json_string()
        own = processor.size
        self._fixed = (own["width"], own["height"]) if own.get("width") and own.get("height") else None
        self._multiple = getattr(model.config, "patch_size", 1)
        self.input_size = size or max(self._fixed or (DEFAULT_SIZE,))
        self.recordable = speed_up(model)
        super().__init__(frozen(network, runtime), runtime)

    def _model_fingerprint(self) -> str:
        return fingerprint(self.sha256, self._settings)

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        size = super().working_size(*(self._fixed or (width, height)))
        across, down = (max(round(side / self._multiple), 1) * self._multiple for side in size)
        return across, down

    def _resize(self, image: Array, size: tuple[int, int]) -> Array:
        # The same 8-bit routine as in transformers' image processors.
        return as_images(self._resize_batch(as_batch([image], torch.device("cpu")), size[::-1]))[0]

    def _resize_batch(self, batch: Tensor, shape: tuple[int, int]) -> Tensor:
        return functional.interpolate(batch, shape, mode="bilinear", antialias=True)


def _load(name: str) -> tuple[Any, Any]:
    # transformers would print a table of harmless leftovers in DETR's checkpoint.
    logging: Any = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        model, report = transformers.AutoModelForObjectDetection.from_pretrained(
            name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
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
    gain: Tensor
    offset: Tensor

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model = model
        mean, spread = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
        rescale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
        self.register_buffer("gain", (rescale / torch.tensor(spread)).reshape(-1, 1, 1))
        self.register_buffer("offset", (-torch.tensor(mean) / torch.tensor(spread)).reshape(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Candidates:
        output = self.model(pixel_values=torch.addcmul(self.offset, pixels, self.gain))
        logits, boxes = output.logits.float(), output.pred_boxes.float()
        # DETR has one more class, for "no object". Its descendants score each class on its own.
        has_background = logits.shape[-1] > self.model.config.num_labels
        scores = logits.softmax(-1)[..., :-1] if has_background else logits.sigmoid()
        return Candidates(corners(boxes[..., :2], boxes[..., 2:]), scores)
