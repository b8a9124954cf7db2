"""What a result records about the software and machine that made it."""

import platform
import sys
from importlib import metadata

from pydantic import BaseModel

import askance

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
