"""Rows whose inputs stay in a data set, such as a folder of images, until a problem needs them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robfed_common.arrays import Indices
from robfed_common.errors import InputError

UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Items:
    """Stands in for a matrix of features that is one wide.

    Each row of `keys` holds a place in `paths`, an index into that data set, and a checksum of the
    label that was found there, which shows when a data set has changed or has no fixed order.

    `classes` are in the order in which the user's own code numbers them, if that is known.
    """

    paths: tuple[str, ...]
    keys: NDArray[np.int64]
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, path: str, checksums: Sequence[int]) -> Self:
        keys = [(0, index, each) for index, each in enumerate(checksums)]
        return cls((path,), np.array(keys, np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        starts = np.cumsum([0, *(len(part.paths) for part in parts)])
        keys = [np.add(part.keys, (starts[at], 0, 0)) for at, part in enumerate(parts)]
        paths = tuple(path for part in parts for path in part.paths)
        return cls(paths, np.concatenate(keys), max((part.classes for part in parts), key=len))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.keys), 1

    def __getitem__(self, rows: Indices | slice) -> Self:
        return type(self)(self.paths, self.keys[rows], self.classes)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Self:
        """Returns the items unchanged, since the problem converts the inputs as it fetches them."""
        return self

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InputError(
            "With task.dataset, only the problem sees the inputs. Whatever reads or forges "
            "features, as the attacks back-door and fake-rows do, needs a table."
        )

    __abs__ = __array__


def label_name(dataset: Any, label: Any) -> Any:
    """Returns the name of a label's class if the data set has names, and else the label.

    Names are preferred because each site numbers its classes as it pleases.
    """
    label = label.tolist() if hasattr(label, "tolist") else label
    names = class_names(dataset)
    return names[label] if len(names) and type(label) is int else label


def class_names(dataset: Any) -> Sequence[Any]:
    """Returns the data set's `classes`, if it has any."""
    while not hasattr(dataset, "classes") and hasattr(dataset, "dataset"):  # a `Subset`
        dataset = dataset.dataset
    return getattr(dataset, "classes", ())


def checksum(label: Any) -> int:
    """Returns a label's CRC-32.

    A number is first rounded to float32, since it may be listed in one precision and fetched in
    another.
    """
    text = str(np.float32(label) if isinstance(label, int | float) else label)
    return zlib.crc32(text.encode(errors="replace"))


def fetch(dataset: Any, path: str, index: int) -> tuple[Any, Any]:
    """Returns an item's input and its label."""
    try:
        item = dataset[index]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise TypeError("each item must be a pair of an input and a label")
        return item[0], label_name(dataset, item[1])
    except (LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read item {index} of {path}: {error}.") from error


def open_dataset(problem: Any, path: str) -> Any:
    """Opens a data set with the static method `dataset` of a problem or of its class."""
    try:
        dataset = problem.dataset(Path(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from error
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise InputError(
            f"`dataset` gave a {type(dataset).__name__} for {path}. Minibatches are drawn by "
            "index, so it needs __len__ and __getitem__."
        )
    return dataset
