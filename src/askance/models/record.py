"""What results, manifests and monitors record about a model."""

from typing import Annotated

from pydantic import AliasChoices, BaseModel, Field

#: The range of a camera model's input size, in pixels.
MIN_INPUT_SIDE, MAX_INPUT_SIDE = 32, 8192


class ModelRecord(BaseModel, frozen=True):
    """The aliases are the keys of version 1 files."""

    #: What reports call it.
    name: str
    #: The text that loads it, as given to --model. None for an object handed to the API.
    spec: str | None = Field(default=None, validation_alias=AliasChoices("spec", "model"))
    weights_sha256: str | None = Field(
        default=None, validation_alias=AliasChoices("weights_sha256", "sha256")
    )
    #: For a `python:` camera model, a hash of its factory's name and of the file that holds it.
    source_sha256: str | None = None
    #: The hash that its answers are cached under.
    fingerprint: str | None = None
    #: Where and how it ran, such as "cpu, float32".
    runtime: str | None = None
    #: LiDAR only: whether it ran inside `RepairedDetector`.
    repaired: bool = False
    #: Camera only: the longest side that it saw, and the score from which a box counted as found.
    input_size: Annotated[int, Field(ge=1, le=MAX_INPUT_SIDE)] | None = None
    min_score: Annotated[float, Field(gt=0, lt=1)] | None = None
    #: Camera only: how it is fed and read, such as an ONNX file's layout. None in version 1 files.
    preprocessing: str | None = None
