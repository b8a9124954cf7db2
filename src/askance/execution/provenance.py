"""What a result records about the models, software and machine that made it."""

import platform
import sys
from importlib import metadata
from typing import Any

from pydantic import BaseModel, Field, model_validator

import askance
from askance.models.record import ModelRecord

# Libraries whose version can move a figure. The optional ones are recorded if the run imported them.
_BASE = ("numpy", "scipy", "numba")
_OPTIONAL = ("torch", "transformers", "onnxruntime", "cv2", "av", "ultralytics")


class Environment(BaseModel, frozen=True):
    askance: str
    python: str
    platform: str
    libraries: dict[str, str]

    @classmethod
    def current(cls) -> "Environment":
        return cls(
            askance=askance.__version__,
            python=platform.python_version(),
            platform=f"{platform.system()} {platform.machine()}",
            libraries={name: metadata.version(name) for name in _BASE}
            | {name: str(sys.modules[name].__version__) for name in _OPTIONAL if name in sys.modules},
        )


class Provenance(BaseModel, frozen=True):
    """The base of every file's record of how it was made. Subclasses add what they know about the data."""

    models: list[ModelRecord] = []
    seed: int | None = None
    environment: Environment = Field(default_factory=Environment.current)
    #: The command that repeats the run. None if a detector or the data exists only in Python.
    command: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _list_single_model(cls, content: Any) -> Any:
        """The camera's version 1 files hold one `model`."""
        if not isinstance(content, dict) or "model" not in content:
            return content
        return {key: content[key] for key in content.keys() - {"model"}} | {"models": [content["model"]]}

    @property
    def model(self) -> ModelRecord:
        """The model of a run that has only one."""
        return self.models[0]
