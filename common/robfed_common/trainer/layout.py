"""A trainer's tensors: their names, shapes and roles, and their places in flat vectors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robfed_common.arrays import Arrays, Vector, is_usable
from robfed_common.data.spelling import quote
from robfed_common.errors import DivergedError, InputError
from robfed_common.protocol.limits import MAX_MODEL_SIZE
from robfed_common.trainer.base import Trainer

MAX_TENSORS = 10_000


def as_arrays(tensors: object, source: str) -> Arrays:
    """Returns finite NumPy copies of what the user's method `source` has returned."""
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise InputError(
            f"{source} returned a {type(tensors).__name__}. It must return arrays by name, as a "
            "state_dict has them."
        )
    arrays = {name: _as_array(tensor) for name, tensor in tensors.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise InputError(f"{source} returned {array.dtype} in {quote(name)}, not real numbers.")
        if array.dtype.kind == "f" and not is_usable(array):
            raise DivergedError(f"{source} returned NaN or infinity in {quote(name)}")
    return arrays


def _as_array(tensor: Any) -> NDArray[Any]:
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu().to_dense()
        is_short = tensor.is_floating_point() and tensor.element_size() < 4
        tensor = (tensor.float() if is_short else tensor).numpy()  # NumPy has no bfloat16
    array = np.asarray(tensor)
    return np.array(array, np.float32 if array.dtype == np.float16 else None, order="C")


@dataclass(frozen=True)
class Group:
    """Some tensors, which travel as one vector. `initial` has their first values."""

    initial: Arrays

    @property
    def size(self) -> int:
        return sum(array.size for array in self.initial.values())

    def flat(self, arrays: Arrays, dtype: DTypeLike = np.float64) -> Vector:
        pieces = [np.zeros(0), *(arrays[name].ravel() for name in self.initial)]
        return np.concatenate(pieces, dtype=dtype)

    def named(self, vector: Vector) -> Arrays:
        """Splits a vector into tensors of the first ones' shapes and types."""
        ends = accumulate(array.size for array in self.initial.values())
        return {
            name: _like(vector[end - first.size : end], first)
            for (name, first), end in zip(self.initial.items(), ends, strict=True)
        }


def _like(values: Vector, first: NDArray[Any]) -> NDArray[Any]:
    if first.dtype.kind != "f":
        limits = (0, 1) if first.dtype == bool else (np.iinfo(first.dtype).min, _most(first.dtype))
        values = values.round().clip(*limits)
    return values.astype(first.dtype, copy=False).reshape(first.shape)


def _most(dtype: np.dtype[Any]) -> int:
    return min(np.iinfo(dtype).max, 2**53)  # a float holds no larger integer exactly


@dataclass(frozen=True)
class Layout:
    """The tensors that are learned together, those that are measured, and those that are kept."""

    learned: Group
    statistics: Group
    kept: Group

    @classmethod
    def of(cls, trainer: Trainer, tensors: Arrays) -> Self:
        name = type(trainer).__name__
        patterns = _patterns(trainer.kept)
        if idle := [each for each in patterns if not _matching(tensors, [each])]:
            raise InputError(f"{name}.kept has {quote(idle[0])}, which fits none of its tensors.")
        kept = _matching(tensors, patterns)
        statistics = _matching(tensors, _patterns(trainer.statistics))
        statistics |= {key for key, array in tensors.items() if array.dtype.kind != "f"}
        roles = tensors.keys() - statistics - kept, statistics - kept, kept
        layout = cls(*(Group({key: tensors[key] for key in sorted(keys)}) for keys in roles))
        if not layout.learned.size:
            raise InputError(f"{name}.initial gives no floating-point weights to share.")
        if layout.size > MAX_MODEL_SIZE or len(layout.shared) > MAX_TENSORS:
            raise InputError(
                f"{name}.initial gives {layout.size:,} numbers in {len(layout.shared):,} tensors, "
                f"and the limits are {MAX_MODEL_SIZE:,} and {MAX_TENSORS:,}. Leave out the frozen."
            )
        return layout

    def surprise(self, trainer: Trainer, tensors: Arrays) -> str | None:
        """Says which of a site's tensors this layout would send against its will, or round."""
        if sent := _matching(self.shared, _patterns(trainer.kept)):
            return f"has {quote(min(sent))}, which `kept` must also name where data is None"
        for name, first in (self.statistics.initial | self.kept.initial).items():
            if first.dtype.kind != "f" and (tensors[name] % 1).any():
                return f"has fractions in {quote(name)}, which `initial` gives as whole numbers"
        return None

    @property
    def shared(self) -> Arrays:
        return self.learned.initial | self.statistics.initial

    @property
    def size(self) -> int:
        return self.learned.size + self.statistics.size


def misfit(found: Arrays, expected: Arrays) -> str | None:
    """Says which tensor is missing, extra or of another shape, if any is."""
    for name in sorted(found.keys() | expected.keys()):
        if name not in found:
            return f"lacks the tensor {quote(name)}"
        if name not in expected:
            return f"has a tensor {quote(name)} that `initial` lacks"
        if (shape := found[name].shape) != expected[name].shape:
            return f"has {quote(name)} in the shape {shape}, not {expected[name].shape}"
    return None


def _patterns(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _matching(names: Iterable[str], patterns: Sequence[str]) -> set[str]:
    return {name for name in names if any(fnmatchcase(name, each) for each in patterns)}
