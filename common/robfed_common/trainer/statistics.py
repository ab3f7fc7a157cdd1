"""How the tensors that are measured travel, and how their aggregate is applied.

A float travels as its new value, so that a mean of variances is never negative. An integer travels
as its change, so that a large one stays exact.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import Arrays, Vector
from robfed_common.data.spelling import quote
from robfed_common.trainer.calling import fault
from robfed_common.trainer.layout import Group

# A float32 and its remainder hold any smaller whole number, and a float64 mean keeps it.
LARGEST_CHANGE = 2**47


def reported(group: Group, before: Arrays, after: Arrays, what: str) -> Vector:
    """Returns, in float64, what a site says of these tensors after a round."""
    vector = np.empty(group.size)
    for name, place in group.views(vector).items():
        if group.blanks[name].dtype.kind == "f":
            place[...] = after[name]
            continue
        place[...] = np.subtract(_wide(after[name]), _wide(before[name]))
        if np.abs(place).max(initial=0) > LARGEST_CHANGE:
            told = f"changed {quote(name)} by more than can be averaged. List it in `kept`"
            raise fault(what, told)
    return vector


def applied(group: Group, before: Arrays, aggregate: Vector) -> Arrays:
    """Returns the tensors that follow from the aggregate of what the sites have `reported`."""
    return {
        name: values.astype(dtype)
        if (dtype := group.blanks[name].dtype).kind == "f"
        else _moved(before[name], values)
        for name, values in group.views(aggregate).items()
    }


def _moved(integers: NDArray[Any], change: Vector) -> NDArray[Any]:
    moved = np.add(_wide(integers), _wide(change.round().clip(-LARGEST_CHANGE, LARGEST_CHANGE)))
    if integers.dtype == bool:
        moved = moved.clip(0, 1)
    elif integers.itemsize < 8:
        moved = moved.clip(np.iinfo(integers.dtype).min, np.iinfo(integers.dtype).max)
    return np.asarray(moved).astype(integers.dtype)


def _wide(integers: NDArray[Any]) -> NDArray[np.int64]:
    """Converts to int64. A large uint64 wraps around, which a difference or a sum undoes."""
    return integers.astype(np.int64)
