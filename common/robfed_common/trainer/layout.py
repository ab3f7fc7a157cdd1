"""A trainer's tensors: their names, shapes and roles, and their places in flat vectors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robfed_common.arrays import Arrays, Vector, is_usable
from robfed_common.data.spelling import quote
from robfed_common.errors import InputError
from robfed_common.trainer.base import Trainer
from robfed_common.trainer.calling import calling
from robfed_common.trainer.tensors import unbounded

# In float32, that many numbers stay within the 2 GiB of a protobuf message.
MAX_NUMBERS, MAX_TENSORS = 500_000_000, 10_000


class Constants(NamedTuple):
    """The entries of a tensor that start out infinite, as an attention mask's do, and stay so."""

    places: NDArray[np.bool_]
    values: Vector


@dataclass(frozen=True)
class Group:
    """Some tensors, which travel as one vector. `blanks` have their shapes and types."""

    blanks: Arrays

    @classmethod
    def of(cls, tensors: Arrays, names: Iterable[str]) -> Self:
        """Describes the named tensors, and holds on to none of their memory."""
        zeros = {name: np.zeros((), tensors[name].dtype) for name in sorted(names)}
        return cls({name: np.broadcast_to(zeros[name], tensors[name].shape) for name in zeros})

    @property
    def size(self) -> int:
        return sum(blank.size for blank in self.blanks.values())

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{blank.dtype for blank in self.blanks.values()})

    def flat(self, arrays: Arrays, dtype: DTypeLike) -> Vector:
        return np.concatenate([arrays[name].ravel() for name in self.blanks], dtype=dtype)

    def views(self, vector: Vector) -> Arrays:
        """Returns each tensor's stretch of a vector, in its shape."""
        ends = accumulate(blank.size for blank in self.blanks.values())
        return {
            name: vector[end - blank.size : end].reshape(blank.shape)
            for (name, blank), end in zip(self.blanks.items(), ends, strict=True)
        }

    def typed(self, arrays: Arrays) -> Arrays:
        """Returns these tensors of `arrays`, each in its own type."""
        return {name: np.asarray(arrays[name], blank.dtype) for name, blank in self.blanks.items()}


@dataclass(frozen=True)
class Layout:
    """The tensors that are learned together, and those that are measured.

    `kept` has the first values of those that stay at a site.
    """

    learned: Group
    statistics: Group
    kept: Arrays
    constants: Mapping[str, Constants]

    @classmethod
    def of(cls, trainer: Trainer, tensors: Arrays) -> Self:
        name, patterns = type(trainer).__name__, _patterns(trainer, "kept")
        if idle := [each for each in patterns if not _matching(tensors, [each])]:
            raise InputError(f"{name}.kept has {quote(idle[0])}, which fits none of its tensors.")
        kept = _matching(tensors, patterns)
        statistics = _matching(tensors, _patterns(trainer, "statistics"))
        statistics |= {key for key, array in tensors.items() if array.dtype.kind != "f"}
        places = {key: unbounded(array) for key, array in tensors.items() if not is_usable(array)}
        layout = cls(
            Group.of(tensors, tensors.keys() - statistics - kept),
            Group.of(tensors, statistics - kept),
            {key: tensors[key].copy() for key in sorted(kept)},
            {key: Constants(at, tensors[key][at]) for key, at in places.items()},
        )
        if not layout.learned.size:
            raise InputError(f"{name}.initial gives no floating-point weights to share.")
        if layout.size > MAX_NUMBERS or len(layout.shared) > MAX_TENSORS:
            raise InputError(
                f"{name}.initial gives {layout.size:,} numbers in {len(layout.shared):,} tensors, "
                f"and the limits are {MAX_NUMBERS:,} and {MAX_TENSORS:,}. Leave out the frozen."
            )
        return layout

    @property
    def shared(self) -> Arrays:
        return self.learned.blanks | self.statistics.blanks

    @property
    def size(self) -> int:
        return self.learned.size + self.statistics.size

    def unwilling(self, trainer: Trainer) -> set[str]:
        """Returns the tensors that a site's trainer would keep, and that this layout sends."""
        return _matching(self.shared, _patterns(trainer, "kept"))

    def is_finite(self, name: str, array: NDArray[Any]) -> bool:
        """Returns whether a tensor is finite, apart from its constant entries."""
        constants = self.constants.get(name)
        return is_usable(array if constants is None else array[~constants.places])

    def has_constants(self, name: str, array: NDArray[Any]) -> bool:
        """Returns whether a tensor still has any constant entries that it started with."""
        constants = self.constants.get(name)
        return constants is None or np.array_equal(array[constants.places], constants.values)

    def without_constants(self, arrays: Arrays) -> Arrays:
        """Returns the tensors with 0 for each constant entry, so that they can be subtracted."""
        names = arrays.keys() & self.constants.keys()
        return arrays | {n: np.where(self.constants[n].places, 0, arrays[n]) for n in names}

    def restore_constants(self, arrays: Arrays) -> None:
        for name in arrays.keys() & self.constants.keys():
            arrays[name][self.constants[name].places] = self.constants[name].values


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


def _patterns(trainer: Trainer, role: str) -> Sequence[str]:
    with calling(what := f"{type(trainer).__name__}.{role}", 0):
        given = getattr(trainer, role)
    patterns = () if given is None else [given] if isinstance(given, str) else given
    is_listed = isinstance(patterns, list | tuple | set | frozenset)
    if not (is_listed and all(isinstance(each, str) for each in patterns)):
        raise InputError(f'{what} must list patterns of names, as ("head.*",) does.')
    return sorted(patterns)


def _matching(names: Iterable[str], patterns: Sequence[str]) -> set[str]:
    return {name for name in names if any(fnmatchcase(name, each) for each in patterns)}
