"""A model of named arrays, in the form in which a request carries it."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Arrays, Vector, is_usable
from robfed_common.errors import ProtocolError

MAX_AXES = 16
_DTYPES = frozenset(np.dtype(code).name for code in "?bBhHiIqQefd")

# A float32 holds no larger whole number exactly. An array that has one travels as 16-bit words.
LARGEST_WHOLE = 2**24
_WORD = np.dtype("<u2")


@dataclass(frozen=True, eq=False)
class NamedArray:
    """One array of a model. `values` are its entries in row-major order, or their words."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    values: Vector

    @property
    def is_in_words(self) -> bool:
        words = math.prod(self.shape) * np.dtype(self.dtype).itemsize // _WORD.itemsize
        return (
            np.dtype(self.dtype).kind in "iu" and math.prod(self.shape) < len(self.values) == words
        )


PackedModel: TypeAlias = tuple[NamedArray, ...]


def pack(model: Arrays) -> PackedModel:
    """Flattens the arrays, in the widest float type among them, as a frame has one."""
    common = np.result_type(np.float32, *{e.dtype for e in model.values() if e.dtype.kind == "f"})
    return tuple(
        NamedArray(name, array.dtype.name, array.shape, _exact(array).astype(common, copy=False))
        for name, array in model.items()
    )


def _exact(array: NDArray[Any]) -> NDArray[Any]:
    flat = array.ravel()
    if (
        flat.dtype.kind in "iu"
        and max(int(flat.max(initial=0)), -int(flat.min(initial=0))) > LARGEST_WHOLE
    ):
        return flat.view(_WORD)
    return flat


def unpack(model: PackedModel) -> Arrays:
    """Restores the arrays of a model that has passed `check_packed`."""
    with np.errstate(all="ignore"):
        return {each.name: _entries(each).reshape(each.shape) for each in model}


def _entries(array: NamedArray) -> NDArray[Any]:
    if array.is_in_words:
        return array.values.astype(_WORD).view(array.dtype)
    return array.values.astype(array.dtype, copy=False)


def check_packed(model: PackedModel, most: int) -> None:
    """Raises `ProtocolError` unless these are arrays of at most `most` numbers in all.

    Whether floats must be finite is for the task to say.
    """
    for each in model:
        fits = len(each.shape) <= MAX_AXES and each.dtype in _DTYPES
        fits = fits and (math.prod(each.shape) == len(each.values) or each.is_in_words)
        if not (fits and each.values.dtype.kind == "f"):
            raise ProtocolError("a model with an array of an impossible shape or type")
        if np.dtype(each.dtype).kind != "f" and not is_usable(each.values):
            raise ProtocolError("a model that is not finite")
    if (size := sum(math.prod(each.shape) for each in model)) > most:
        raise ProtocolError(f"a model of {size:,} numbers, over the {most:,} of this task")
    if any(math.prod(axis or 1 for axis in each.shape) > max(most, 1) for each in model):
        raise ProtocolError("a model with an array of an impossible shape or type")
