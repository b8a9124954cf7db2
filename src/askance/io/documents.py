"""Reading JSON documents into Pydantic models, with errors that name the file and the field."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from askance.errors import InputError, as_input_error
from askance.io.files import read_text
from askance.io.receipts import refuse_unfinished

if TYPE_CHECKING:
    from pydantic import BaseModel

Model = TypeVar("Model", bound="BaseModel")
Value = TypeVar("Value")


def read_json(path: Path, max_bytes: int | None = None) -> Any:
    with as_input_error(f"{path} is not valid JSON", ValueError, RecursionError):
        return json.loads(read_text(path, max_bytes))


def validated(kind: type[Value], content: object, source: object) -> Value:
    """`content` as a `kind`, which is any type that Pydantic knows."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        faults = []
        for fault in error.errors()[:5]:
            field, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
            faults.append(f"{field}: {message}" if field else message)
        raise InputError(f"{source}: {'; '.join(faults)}") from error


def check_format(content: object, name: str, version: int, source: object) -> None:
    """Refuse `content` unless its `format` is `name` and its `format_version` is at most `version`."""
    if not isinstance(content, dict) or content.get("format") != name:
        raise InputError(f"{source} is not an {name} file")
    found = content.get("format_version")
    if type(found) is not int or found < 1:
        raise InputError(f"{source} has no valid format_version")
    if found > version:
        raise InputError(
            f"{source} has format version {found}, and this Askance reads up to {version}; upgrade Askance"
        )


def read_versioned(path: Path, model: type[Model]) -> Model:
    """Open a file that Askance saved. `model` gives `format` and `format_version` as field defaults."""
    refuse_unfinished(path)
    content, fields = read_json(path), model.model_fields
    check_format(content, fields["format"].default, fields["format_version"].default, path)
    return validated(model, content, path)
