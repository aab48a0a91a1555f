"""Constrained types that settings share."""

from typing import Annotated

from pydantic import Field

MAX_IMAGE_SIZE = 512

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(ge=1, le=2048)]
Widths = Annotated[tuple[Width, ...], Field(min_length=4, max_length=4)]
Depth = Annotated[int, Field(ge=0, le=32)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
