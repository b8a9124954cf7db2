"""Any Python callable as a detector."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from askance.arrays import Floats
from askance.errors import InputError
from askance.lidar.boxes import Detections
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.scene import XYZI
from askance.runs.user_code import user_code_fingerprint

_COLUMNS = ("boxes", "scores", "labels")


@contextmanager
def _inference_only(function: object) -> Iterator[None]:
    """Keep a PyTorch model that came in training mode from updating its batch-norm statistics."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    owner = getattr(function, "__self__", function)
    closure = (cell.cell_contents for cell in getattr(owner, "__closure__", None) or ())
    held = [owner, *getattr(owner, "__dict__", {}).values(), *closure]
    training = [
        part
        for model in held
        if isinstance(model, torch.nn.Module)
        for part in model.modules()
        if part.training
    ]
    for part in training:
        part.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for part in training:
            part.training = True


def _as_detections(answer: Any, source: str) -> Detections:
    if isinstance(answer, Mapping) and all(name in answer for name in _COLUMNS):
        columns = [answer[name] for name in _COLUMNS]
    elif all(hasattr(answer, name) for name in _COLUMNS):
        columns = [getattr(answer, name) for name in _COLUMNS]
    elif isinstance(answer, tuple | list) and len(answer) == len(_COLUMNS):
        columns = list(answer)
    else:
        raise InputError(
            f"{source} must give boxes, scores and labels for each cloud, not a {type(answer).__name__}"
        )
    boxes, scores, labels = (column.tolist() if hasattr(column, "cpu") else column for column in columns)
    try:
        found = Detections.checked(boxes, scores, labels, source=source)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} gave boxes or scores that are not arrays of numbers: {error}") from error
    velocities = getattr(answer, "velocities", None)
    return found if velocities is None else Detections(found.boxes, found.scores, found.labels, velocities)


class PythonDetector:
    """Checks the answers of a callable that takes a list of clouds.

    The callable may carry a whole `card`, or any of a card's fields as attributes.
    """

    def __init__(self, function: Callable[[list[Floats]], Any], name: str | None = None) -> None:
        if not callable(function):
            raise InputError(
                f"{name or 'the detector'} is a {type(function).__name__}, which cannot be called"
            )
        self._function = function
        stated = getattr(function, "card", function)
        classes = getattr(stated, "classes", None)
        self.card = DetectorCard(
            name=str(
                getattr(stated, "name", None)
                or name
                or getattr(function, "__name__", type(function).__name__)
            ),
            classes=None if classes is None else tuple(map(str, classes)),
            fields=tuple(getattr(stated, "fields", XYZI)),
            intensity_max=getattr(stated, "intensity_max", None),
            crops_to_view=bool(getattr(stated, "crops_to_view", False)),
            fingerprint=getattr(stated, "fingerprint", None) or user_code_fingerprint(function),
            weights_sha256=getattr(stated, "weights_sha256", None),
            runtime=getattr(stated, "runtime", None),
            batch_size=int(getattr(stated, "batch_size", 1)),
        )

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]:
        source = f"the detector {self.card.name}"
        try:
            with _inference_only(self._function):
                # Copies, since some detectors shift or normalise their input in place.
                answers = list(self._function([cloud.copy() for cloud in clouds]))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{source} raised {type(error).__name__}: {error} (ASKANCE_DEBUG=1 shows the traceback)"
            ) from error
        if len(answers) != len(clouds):
            raise InputError(
                f"{source} gave {len(answers)} answers for {len(clouds)} clouds; it must give one each"
            )
        return [_as_detections(answer, source) for answer in answers]
