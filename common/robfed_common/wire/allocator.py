"""Keeps the C allocator from paying for the same memory in every exchange.

gRPC copies a message several times, on several threads. By default glibc gives each thread a heap
of its own and hands large blocks back to the kernel, so every copy faults its pages in afresh. That
is a third of the time of a large exchange, and 40% of the memory.
"""

import ctypes
import platform

# From <malloc.h>.
TRIM_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -4, -8


def recycle_memory() -> None:
    """Makes glibc use one heap and keep freed memory. Other C libraries are left as they are.

    Call it before gRPC starts its threads. glibc cannot undo this, so it is for robfed's own
    processes, and never for a Python caller's.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting in {ARENA_MAX: 1, TRIM_THRESHOLD: -1, MMAP_MAX: 0}.items():
            ctypes.CDLL(None).mallopt(*setting)
