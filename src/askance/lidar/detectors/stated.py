"""What a user's detector may say about itself, whether it runs in this process or in another."""

from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat

from askance.lidar.scene import XYZI


class Stated(BaseModel, coerce_numbers_to_str=True):
    """Each field means what it does in `DetectorCard`."""

    name: str | None = None
    classes: tuple[str, ...] | None = None
    fields: Annotated[tuple[str, ...], Field(min_length=3)] = XYZI
    intensity_max: Annotated[FiniteFloat, Field(gt=0)] | None = None
    crops_to_view: bool = False
    weights_sha256: str | None = None
    batch_size: Annotated[int, Field(ge=1, le=1024)] = 1
