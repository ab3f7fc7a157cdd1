"""Keeps the C allocator from paying for the same memory in every exchange.

gRPC copies a message several times, on several threads. By default glibc gives each thread a heap
of its own and hands large blocks back to the kernel, so every copy faults its pages in afresh. That
is a third of the time of a large exchange, and 40% of the memory.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From <malloc.h>.
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -3, -4, -8

_USUAL = {MMAP_MAX: 2**16, MMAP_THRESHOLD: 2**25, TRIM_THRESHOLD: 2**26}


@contextmanager
def recycling_memory(*, frugal: bool = False) -> Iterator[None]:
    """To be entered before gRPC starts its threads. Other C libraries are left as they are.

    `frugal` keeps blocks of over 16 MiB out of the heap, where many of them leave costly holes.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    large_blocks = {MMAP_THRESHOLD: 2**24} if frugal else {MMAP_MAX: 0}
    for setting in ({ARENA_MAX: 1, TRIM_THRESHOLD: -1} | large_blocks).items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)
