"""Any Python callable as a detector."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from askance.arrays import Floats
from askance.errors import InputError
from askance.execution.hashing import code_fingerprint, fingerprint
from askance.io.documents import validated
from askance.lidar.boxes import Detections
from askance.lidar.detectors.protocol import DetectorCard
from askance.lidar.detectors.stated import Stated
from askance.models.metadata import owner_of, stated_fingerprint
from askance.models.torch_modules import evaluating

_COLUMNS = ("boxes", "scores", "labels")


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


class _Attributes(Stated):
    on_gpu: bool = False


def _card_of(function: Any, spec: str | None) -> DetectorCard:
    owner = owner_of(function)
    holder, usual_name = (
        getattr(owner, "card", owner),
        spec or getattr(owner, "__name__", type(owner).__name__),
    )
    found = {key: getattr(function, key, getattr(holder, key, None)) for key in _Attributes.model_fields}
    if isinstance(found["classes"], Mapping):
        found["classes"] = list(found["classes"].values())
    given = {key: value for key, value in found.items() if value is not None}
    stated = validated(_Attributes, given, f"the attributes of the detector {usual_name}")
    name = stated.name or usual_name
    settings: dict[str, Any] = stated.model_dump(exclude={"name"}) | {"made_by_askance": True}
    if not (own := stated_fingerprint(function)):
        return DetectorCard(name, **settings)
    # A stated fingerprint such as "v1" need not be unique among a user's detectors.
    source = getattr(inspect.getmodule(owner), "__file__", None)
    known = fingerprint(own, name, usual_name, source, code_fingerprint(""))
    return DetectorCard(name, fingerprint=known, **settings)


class PythonDetector:
    """Checks the answers of a callable that takes a list of clouds.

    The callable may carry a whole `card`, or any of a card's fields as attributes.
    """

    user_code = True

    def __init__(self, function: Callable[[list[Floats]], Any], name: str | None = None) -> None:
        if not callable(function):
            raise InputError(
                f"{name or 'the detector'} is a {type(function).__name__}, which cannot be called"
            )
        self._function = function
        self.card = _card_of(function, name)

    def __call__(self, clouds: Sequence[Floats], /) -> list[Detections]:
        source, torch = f"the detector {self.card.name}", sys.modules.get("torch")
        try:
            with evaluating(self._function), nullcontext() if torch is None else torch.no_grad():
                # Copies, since some detectors shift or normalise their input in place.
                answers = list(self._function([cloud.copy() for cloud in clouds]))
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{source} raised {type(error).__name__}: {error} (ASKANCE_DEBUG=1 shows the traceback)"
            ) from error
        if len(answers) != len(clouds):
            raise InputError(
                f"{source} gave {len(answers)} answers for {len(clouds)} clouds; it must give one each"
            )
        return [_as_detections(answer, source) for answer in answers]
