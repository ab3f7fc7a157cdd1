"""Spreads work over the cores, where NumPy, DuckDB or the disk does most of it."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 4  # more would only queue for the interpreter's lock


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Returns the result for each item, or raises the error of the first item that has one."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as threads:
        return list(threads.map(work, items))
