"""Object detectors from the Hugging Face hub, or from a folder in its layout."""

from functools import partial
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
from askance.camera.detectors.protocol import fitted
from askance.errors import InputError
from askance.execution.hashing import fingerprint
from askance.models.devices import Runtime

#: The longest side, for models that take any size. A 16:9 frame becomes 640 × 360.
DEFAULT_SIZE = 640
#: These are told where the padding is, and give boxes in fractions of the image. Others take the padding for
#: part of the image, and are trained on boxes in fractions of the whole.
_READ_PIXEL_MASK = (
    *("conditional_detr", "dab-detr", "deformable_detr", "detr"),
    *("lw_detr", "rf_detr", "table-transformer"),
)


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
        self._read_sizes(processor, _side_multiple(model.config), size)
        # The faster attention leaves out the mask.
        if is_standard_detr(model.config) and self._canvas is None:
            speed_up(model.model, runtime)
            self.capturable = True
        self._module = frozen(network, runtime)
        super().__init__(partial(self._module, canvas=self._canvas), runtime)

    def _read_sizes(self, processor: Any, multiple: int, size: int | None) -> None:
        """The processor's sizes, scaled so that the longest side is `size`."""

        def pair(sizes: Any, *keys: str) -> tuple[int, int] | None:
            first, second = (sizes.get(key) if sizes else None for key in keys)
            return (first, second) if first and second else None

        stretched = pair(processor.size, "width", "height")
        padded = getattr(processor, "do_pad", False)
        canvas = pair(getattr(processor, "pad_size", None), "width", "height") if padded else None
        box = stretched or pair(processor.size, "max_width", "max_height")
        edges = pair(processor.size, "longest_edge", "shortest_edge") if canvas and not box else None
        own = max(canvas or box or (DEFAULT_SIZE,))
        self.input_size = size or own
        self._stretches, self._multiple = stretched is not None, multiple
        scale = self.input_size / own
        self._canvas = canvas and _scaled(canvas, scale, multiple)
        #: What an image must fit in. If `_turns`, an upright image gets it with its sides exchanged.
        self._box = _scaled(box or edges or canvas or (own, own), scale, 1 if canvas else multiple)
        self._turns, self._rounds_down = edges is not None, box is not None
        self._version_1_size = stretched and fitted(stretched, (self.input_size,) * 2)
        if self._canvas or (box and not stretched):
            self.preprocessing = f"within {self._box}, padded to {self._canvas}"

    def _use_version_1(self) -> None:
        self._canvas, self._turns, self._rounds_down = None, False, False
        self._box = self._version_1_size or (self.input_size or DEFAULT_SIZE,) * 2
        self.network = partial(self._module, canvas=None)

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        box = self._box[::-1] if self._turns and height > width else self._box
        if self._canvas is not None:
            box = min(box[0], self._canvas[0]), min(box[1], self._canvas[1])
        size = box if self._stretches else fitted((width, height), box, self._rounds_down)
        return size if self._canvas else _scaled(size, 1, self._multiple)

    def _resize(self, image: Array, size: tuple[int, int]) -> Array:
        # The same 8-bit routine as in transformers' image processors.
        batch = torch.from_numpy(np.require(image, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
        return as_images(self._resize_batch(batch, size[::-1]))[0]

    def _resize_batch(self, batch: Tensor, shape: tuple[int, int]) -> Tensor:
        return functional.interpolate(batch, shape, mode="bilinear", antialias=True)


def _side_multiple(config: Any) -> int:
    """What an image's sides must be multiples of: a patch, a window of patches or the largest stride."""
    if config.model_type in ("lw_detr", "rf_detr"):
        backbone = config.backbone_config
        return int(backbone.patch_size * getattr(backbone, "num_windows_side", backbone.num_windows))
    return int(max(getattr(config, "feat_strides", [getattr(config, "patch_size", 1)])))


def _scaled(size: tuple[int, int], scale: float, multiple: int) -> tuple[int, int]:
    width, height = (max(round(side * scale / multiple), 1) * multiple for side in size)
    return width, height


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

    def forward(self, pixels: Tensor, canvas: tuple[int, int] | None) -> Candidates:
        """`canvas` is the width and height to pad to, on the right and below."""
        inputs = {"pixel_values": torch.addcmul(self.offset, pixels, self.gain)}
        height, width = pixels.shape[2:]
        masks = self.model.config.model_type in _READ_PIXEL_MASK
        if canvas is not None:
            if masks:
                inputs["pixel_mask"] = torch.ones_like(pixels[:, 0], dtype=torch.int64)
            borders = 0, canvas[0] - width, 0, canvas[1] - height
            inputs = {name: functional.pad(tensor, borders) for name, tensor in inputs.items()}
        output = self.model(**inputs)
        logits, boxes = output.logits.float(), output.pred_boxes.float()
        if canvas is not None and not masks:
            boxes = boxes * boxes.new_tensor([canvas[0] / width, canvas[1] / height] * 2)
        # DETR has one more class, for "no object". Its descendants score each class on its own.
        has_background = logits.shape[-1] > self.classes
        scores = logits.softmax(-1)[..., :-1] if has_background else logits.sigmoid()
        return Candidates(corners(boxes[..., :2], boxes[..., 2:]), scores)
