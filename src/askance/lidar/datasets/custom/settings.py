"""What a user may say about a folder's clouds, in `askance.json`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import ClassVar

from askance.io.documents import read_json, validated
from askance.limits import MAX_CONFIG_BYTES

_FILE_NAME = "askance.json"


@dataclass(frozen=True)
class Settings:
    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    #: The columns of `.bin` and `.npy` clouds.
    fields: tuple[str, ...] | None = None
    intensity_max: float | None = None
    #: Where the sensor is.
    origin: tuple[float, float, float] | None = None

    def __post_init__(self) -> None:
        if self.fields is not None and not 3 <= len(self.fields) == len(set(self.fields) - {""}):
            raise ValueError("'fields' must be three or more different names")
        if self.intensity_max is not None and self.intensity_max <= 0:
            raise ValueError("'intensity_max' must be above 0")

    @classmethod
    def read(cls, root: Path) -> "Settings":
        path = root / _FILE_NAME
        return validated(cls, read_json(path, MAX_CONFIG_BYTES), path) if path.is_file() else cls()

    def write(self, root: Path) -> None:
        if stated := {key: value for key, value in asdict(self).items() if value is not None}:
            (root / _FILE_NAME).write_text(json.dumps(stated), "utf-8")
