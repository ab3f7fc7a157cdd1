"""Limits on what a coordinator may ask of a client."""

from functools import reduce
from operator import or_
from typing import Annotated, Any, ClassVar, Literal
from pydantic import Field, GetCoreSchemaHandler, GetPydanticSchema
from robfed_common.settings.base import (
    Count,
    NameOrTable,
    NonNegative,
    Positive,
    Settings,
    Share,
    added,
)

# The most work that a client will do for one request.
MAX_CG_ITERATIONS = MAX_LOCAL_STEPS = 1000
MAX_PRIVATE_STEPS = 100_000
