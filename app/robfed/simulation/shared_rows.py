"""The sites' rows in a local run, as throw-away files that the client processes map into memory.

No process then copies its rows, and an attacker that knows them all shares the honest sites' pages.
"""

import mmap
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from robfed.processes.threads import MOST_THREADS, side_by_side
from robfed_common.data.records_file import from_arrays, to_arrays
from robfed_common.data.shard import Shard
from robfed_common.files.storage import writing

ALIGNMENT = 64

# Where a shard lies, as JSON can hold it: its `file`, and the arrays of each of its `parts`.
Address: TypeAlias = dict[str, Any]


def share(shards: Mapping[str, Shard], folder: Path) -> dict[str, Address]:
    """Writes the shards to a few files in a new folder, and returns the address of each."""

    def write(names: Sequence[str]) -> dict[str, Address]:
        with writing(path := folder / names[0]) as file:
            return {name: _write_shard(shards[name], file) | {"file": str(path)} for name in names}

    folder.mkdir()
    hands = filter(None, (list(shards)[at::MOST_THREADS] for at in range(MOST_THREADS)))
    return {name: each for hand in side_by_side(write, hands) for name, each in hand.items()}


class SharedRows:
    """Opens shards by their addresses. A change to their arrays stays within the process."""

    def __init__(self) -> None:
        self._mapped = cache(_map)

    def open(self, address: Address) -> Shard:
        buffer, parts = self._mapped(address["file"]), {}
        for part, places in address["parts"].items():
            arrays = {name: np.ndarray(buffer=buffer, **place) for name, place in places.items()}
            parts[part] = from_arrays(arrays)
        return Shard(**parts)


def _write_shard(shard: Shard, file: IO[bytes]) -> Address:
    parts = {
        part: {name: _write_array(array, file) for name, array in to_arrays(records).items()}
        for part, records in vars(shard).items()
        if records is not None
    }
    return {"parts": parts}


def _write_array(array: NDArray[Any], file: IO[bytes]) -> dict[str, Any]:
    """Returns the arguments with which `np.ndarray` finds the array in the file."""
    order: Literal["C", "F"] = "F" if np.isfortran(array) else "C"  # it decides how sums round
    file.write(bytes(-file.tell() % ALIGNMENT))
    place = {"shape": array.shape, "dtype": array.dtype.str, "offset": file.tell(), "order": order}
    file.write(array.ravel(order).data)
    return place


def _map(path: str) -> mmap.mmap:
    with Path(path).open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
