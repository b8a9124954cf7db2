"""The base class of camera detectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, SupportsIndex

import cv2
import numpy as np
from numpy.typing import ArrayLike

from askance.arrays import Array, Floats
from askance.camera.detections import Detections, label_array, plain_class, refuse_flipped
from askance.camera.images import as_rgb, refuse_one_image, size_of
from askance.errors import InputError
from askance.execution.cache import AnswerCache
from askance.execution.hashing import code_fingerprint, fingerprint
from askance.execution.options import RunOptions
from askance.geometry import nms_2d
from askance.models.contract import Metadata, is_user_code
from askance.models.python import read_metadata
from askance.models.record import ModelRecord
from askance.models.specs import load_in_worker

#: The score from which a box counts as found.
MIN_SCORE = 0.5
#: Weaker boxes are kept down to this score, because distances compare them too.
SCORE_FLOOR = 0.05
NMS_IOU = 0.45
_MOST_BEFORE_NMS = 3000
_LIBRARIES = ("numpy", "onnxruntime", "onnxruntime-gpu", "timm", "torch", "transformers")


class Detector(ABC):
    """A batch of RGB images in, boxes in those images' pixels out."""

    #: What reports call it: the text that loads it, unless a user's model states a name.
    name: str
    #: The text that loads it, where that is not its name.
    spec: str | None = None
    #: A hash of the weights and class names, where they can be seen.
    weights_sha256: str | None = None
    #: For a built-in format, a hash of the weights and of all else in its files that the answers depend on.
    model_fingerprint: str | None = None
    #: For a `python:` model, a hash of its factory's name and of the file that holds it.
    source_sha256: str | None = None
    #: Where a user's callable or command comes from; see `UserModel.origin`.
    origin: object = None
    #: The files that the model was read from.
    files: tuple[Path, ...] = ()
    #: The longest side of what the model sees, or None if it takes images as they are.
    input_size: int | None = None
    #: How it is fed and read, beyond its input size. A monitor holds only while this stays the same.
    preprocessing: str = "resized"
    classes: Sequence[str] | None = None
    min_score: float = MIN_SCORE
    runtime: str = "cpu"
    on_gpu: bool = False
    batch_size: int = 4
    #: Loads the same detector again. Workers are sent this, rather than the weights.
    reload: Callable[[], "Detector"] | None = None
    #: The user's own object that this detector runs, or that a `python:` factory returned.
    user_model: Any = None
    _version_1 = False

    @property
    def user_code(self) -> bool:
        return self.user_model is not None or is_user_code(self)

    @property
    def metadata(self) -> Metadata:
        """What user code states about itself."""
        return read_metadata(self, "camera", self.name) if self.user_code else Metadata()

    @property
    def stated_version(self) -> str | None:
        return self.metadata.version

    @property
    def weights_version(self) -> str | None:
        # Not the hash of a user's modules: random weights differ at each load.
        return self.stated_version if self.user_code else self.weights_sha256

    def cache_fingerprint(self) -> str | None:
        """A hash of all that the answers depend on. None for user code that states no `fingerprint`."""
        if not self.user_code:
            return fingerprint(self.model_fingerprint, self._settings_fingerprint())
        # A stated fingerprint such as "v1" need not be unique among a user's detectors.
        model = self.metadata.model_dump_json(), self.spec, self.origin, self.files, self.weights_sha256
        return fingerprint(*model, self._settings_fingerprint()) if self.metadata.fingerprint else None

    def open_cache(self, options: RunOptions) -> AnswerCache:
        """This detector's stored answers. Call it once a run, in the main process."""
        name = self.spec or self.name, self.weights_sha256, self.source_sha256, self._settings_fingerprint()
        return AnswerCache.open("camera", name, self.cache_fingerprint(), options, compress=True)

    def record(self) -> ModelRecord:
        """What results, manifests and monitors record about this detector."""
        return ModelRecord(
            name=self.name,
            spec=self.spec or self.name,
            weights_sha256=self.weights_sha256,
            source_sha256=self.source_sha256,
            fingerprint=self.cache_fingerprint(),
            runtime=self.runtime,
            input_size=self.input_size,
            min_score=self.min_score,
            preprocessing=None if self._version_1 else self.preprocessing,
        )

    def as_in_version_1(self) -> "Detector":
        """A copy that answers as version 1 monitors expect, whose boxes were not clipped."""
        old = object.__new__(type(self))
        vars(old).update(vars(self), _version_1=True, reload=None)
        if (reload := self.reload) is not None:
            old.reload = lambda: reload().as_in_version_1()
        old._use_version_1()
        return old

    def _use_version_1(self) -> None:  # noqa: B027
        """Go back to that version's preprocessing, where it differs."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self.reload is None:
            return super().__reduce_ex__(protocol)
        return load_in_worker, (self.reload, self.name, self.weights_version), {"min_score": self.min_score}

    def _settings_fingerprint(self) -> str:
        """A hash of everything around the model: its settings, this package's code and the libraries."""
        libraries = [next(distributions(name=name), None) for name in _LIBRARIES]  # type: ignore[call-overload]
        versions = [library and library.version for library in libraries]
        code = code_fingerprint("camera", "geometry", "metrics", "kernels", "models")
        settings = self.input_size, self.preprocessing, self._version_1, self.min_score, self.runtime
        return fingerprint(*settings, versions, cv2.__version__, code)

    def working_size(self, width: int, height: int) -> tuple[int, int]:
        """The size at which the model sees an image. An image of that size keeps it."""
        if self.input_size is None:
            return width, height
        return fitted((width, height), (self.input_size, self.input_size))

    def shrink(self, image: Array) -> Array:
        """The pixels that the model sees, which are also the ones that squeezers work on."""
        size = self.working_size(*size_of(image))
        return image if size == size_of(image) else self._resize(image, size)

    def _resize(self, image: Array, size: tuple[int, int]) -> Array:
        return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)

    @abstractmethod
    def _propose(self, images: Sequence[Array]) -> list[Detections]:
        """Boxes for images that share one working size."""

    def propose(self, images: Sequence[ArrayLike]) -> list[Detections]:
        """Boxes, clipped to the image, under each class in which they reach the score floor."""
        refuse_one_image(images)
        frames = [as_rgb(image) for image in images]
        by_size: dict[tuple[int, int], list[int]] = {}
        for index, frame in enumerate(frames):
            by_size.setdefault(self.working_size(*size_of(frame)), []).append(index)
        found = {}
        for size, indices in by_size.items():
            for start in range(0, len(indices), self.batch_size):
                batch = indices[start : start + self.batch_size]
                proposed = self._propose([self.shrink(frames[index]) for index in batch])
                for index, boxes in zip(batch, proposed, strict=True):
                    own_size = size_of(frames[index])
                    scaled = boxes.transformed(np.divide(own_size, size).tolist())
                    found[index] = scaled if self._version_1 else scaled.clipped(*own_size)
        return [found[index] for index in range(len(frames))]

    def __call__(self, images: Sequence[ArrayLike]) -> list[Detections]:
        """One box for each object found."""
        return [found.confident(self.min_score) for found in self.propose(images)]

    def class_indices(self, name: str) -> list[int]:
        """The indices in `classes` of every spelling of the class."""
        names = self.classes or ()
        indices = [index for index, own in enumerate(names) if plain_class(own) == plain_class(name)]
        if names and not indices:
            raise InputError(f"{self.name} has no class {name!r}. Its classes are: {', '.join(names)}")
        return indices


def fitted(size: tuple[int, int], box: tuple[int, int], round_down: bool = False) -> tuple[int, int]:
    """`size` scaled, keeping its shape, until it just fits in `box`."""
    scale = min(box[0] / size[0], box[1] / size[1])
    # Without the 1e-9, the side that fills the box could be rounded down to a pixel short of it.
    width, height = (max(int(side * scale + 1e-9) if round_down else round(side * scale), 1) for side in size)
    return width, height


def select_boxes(
    boxes: Floats, scores: Floats, classes: Sequence[str], nms_iou: float | None, model: str
) -> Detections:
    """Proposals from a network's (N, 4) boxes and (N, classes) scores, suppressed within each class."""
    if scores.shape != (len(boxes), len(classes)) or boxes.shape[1:] != (4,):
        raise InputError(
            f"{model} has {len(classes)} class names, "
            f"but gave boxes of shape {boxes.shape} and scores of shape {scores.shape}"
        )
    # Written so that a NaN passes, and is refused below rather than taken for an empty road.
    rows, columns = np.divmod(np.flatnonzero(~(scores < SCORE_FLOOR)), len(classes))
    if not (np.isfinite(scores[rows, columns]).all() and np.isfinite(boxes[rows]).all()):
        raise InputError(f"{model} gave a box or a score that is not a finite number")
    best = np.argsort(-scores[rows, columns], kind="stable")[:_MOST_BEFORE_NMS]
    rows, columns = rows[best], columns[best]
    found = Detections(
        boxes[rows].astype(np.float64),
        scores[rows, columns].astype(np.float64),
        label_array([classes[index] for index in columns.tolist()], model),
    )
    refuse_flipped(found.boxes, model)
    return found if nms_iou is None else found[nms_2d(found.boxes, found.scores, nms_iou, columns)]
