"""Checks the tensors that a user's trainer returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robfed_common.arrays import LARGEST_VALUE, Arrays, is_usable
from robfed_common.data.spelling import quote
from robfed_common.errors import InputError
from robfed_common.protocol.named_arrays import MAX_AXES
from robfed_common.trainer.calling import fault

MAX_NAME_LENGTH = 500


def first_arrays(tensors: object, what: str) -> Arrays:
    """Returns what `initial` gave as NumPy arrays, if every file and message can hold them."""
    given = _by_name(tensors, what)
    arrays = {name: _as_array(tensor, name, what) for name, tensor in given.items()}
    for name, array in arrays.items():
        # These are a key of safetensors' own, and what a ZIP archive or NumPy would change.
        is_taken = name == "__metadata__" or (name.endswith(".npy") and name[:-4] in arrays)
        if is_taken or "\\" in name or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
            raise InputError(f"{what} has a tensor {quote(name)}. No model's file takes that name.")
        if array.ndim > MAX_AXES:
            raise InputError(f"{what} has {quote(name)} with over {MAX_AXES} axes. Flatten it.")
        if not is_usable(array) and np.isnan(array).any():
            raise InputError(f"{what} returned NaN in {quote(name)}.")
    return arrays


def fitted_arrays(tensors: object, before: Arrays, what: str) -> Arrays:
    """Returns what `fit` gave as NumPy arrays, if it has the names and shapes of `before`.

    A name or a shape that `initial` lacks could come from the site's data, and so stays private.
    """
    given = _by_name(tensors, what)
    if missing := before.keys() - given.keys():
        raise fault(what, f"returned a dict that lacks the tensor {quote(min(missing))}")
    if extra := given.keys() - before.keys():
        raise fault(what, "returned a tensor that `initial` lacks", f": {quote(min(extra))}")
    arrays = {name: _as_array(given[name], name, what) for name in before}
    for name, array in arrays.items():
        if array.shape != (due := before[name].shape):
            told = f"returned {quote(name)} in another shape than {due}"
            raise fault(what, told, f": {array.shape}")
        if (dtype := before[name].dtype).kind != "f" and not _fits(array, dtype):
            raise fault(what, f"returned {quote(name)} with numbers that are no {dtype}")
    return arrays


def unbounded(array: NDArray[Any]) -> NDArray[np.bool_]:
    """Marks the entries that are NaN, infinite, or too large to compute with."""
    return np.asarray(~(np.abs(array) < np.float64(LARGEST_VALUE)))


def _by_name(tensors: object, what: str) -> Mapping[str, Any]:
    if isinstance(tensors, Mapping) and all(isinstance(name, str) for name in tensors):
        return tensors
    kind = type(tensors).__name__
    raise fault(what, f"returned a {kind}. It must return arrays by name, as a state_dict has them")


def _as_array(tensor: Any, name: str, what: str) -> NDArray[Any]:
    """Returns the tensor in a type that every file can hold. It is copied only if it must be."""
    try:
        if hasattr(tensor, "detach"):
            tensor = tensor.detach().cpu().to_dense()
            is_short = tensor.is_floating_point() and tensor.element_size() < 4
            tensor = (tensor.float() if is_short else tensor).numpy()  # NumPy has no bfloat16
        array = np.asarray(tensor, order="C")
    except (RuntimeError, TypeError, ValueError) as error:  # such as lists of unequal lengths
        raise fault(what, f"returned no array in {quote(name)}", f": {error}") from error
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind not in "biuf":
        raise fault(what, f"returned no real numbers in {quote(name)}", f", but {array.dtype}")
    return np.asarray(array, f"<{kind}{min(max(size, 4), 8) if kind == 'f' else size}")


def _fits(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    with np.errstate(invalid="ignore"):
        return array.dtype == dtype or np.array_equal(array.astype(dtype), array)
