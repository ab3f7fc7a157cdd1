"""A model of named arrays, in the form in which a request carries it."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from robfed_common.arrays import Arrays, Vector, is_usable
from robfed_common.errors import ProtocolError

MAX_AXES = 16
_DTYPES = frozenset(np.dtype(code).name for code in "?bBhHiIqQefd")


@dataclass(frozen=True, eq=False)
class NamedArray:
    """One array of a model. `values` are its entries in row-major order, as floats."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    values: Vector


PackedModel: TypeAlias = tuple[NamedArray, ...]


def pack(model: Arrays) -> PackedModel:
    """Flattens the arrays, in the narrowest float type that holds them all, as a frame has one."""
    # Small integers, such as BatchNorm's counters, must not double the size of a float32 model.
    wide = (e for e in model.values() if e.dtype.kind == "f" or np.abs(e).max(initial=0) > 2**24)
    common = np.result_type(np.float32, *wide)
    return tuple(
        NamedArray(name, array.dtype.name, array.shape, array.astype(common, copy=False).ravel())
        for name, array in model.items()
    )


def unpack(model: PackedModel) -> Arrays:
    """Restores the arrays of a model that has passed `check_packed`."""
    with np.errstate(all="ignore"):
        return {e.name: e.values.astype(e.dtype, copy=False).reshape(e.shape) for e in model}


def check_packed(model: PackedModel, most: int) -> None:
    """Raises `ProtocolError` unless these are finite arrays of at most `most` numbers in all."""
    if (size := sum(len(each.values) for each in model)) > most:
        raise ProtocolError(f"a model of {size:,} numbers, over the {most:,} of this task")
    for each in model:
        is_shaped = len(each.shape) <= MAX_AXES and math.prod(each.shape) == len(each.values)
        fits = is_shaped and math.prod(axis or 1 for axis in each.shape) <= max(most, 1)
        if not (fits and each.dtype in _DTYPES and each.values.dtype.kind == "f"):
            raise ProtocolError("a model with an array of an impossible shape or type")
        if not is_usable(each.values):
            raise ProtocolError("a model that is not finite")
