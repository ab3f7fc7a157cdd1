"""Limits the threads that the arithmetic uses.

More than one thread changes the order of sums, and so a result's last bits.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

from robfed_common.settings.plugins import load_function
from robfed_common.tasks.base import Task


@contextmanager
def thread_limit(threads: int, task: Task) -> Iterator[None]:
    """Limits BLAS, OpenMP and PyTorch to `threads` threads while the context lasts."""
    if task.code:  # only libraries that are loaded can be limited
        load_function(task.code)
    with ExitStack() as stack:
        # OpenMP's limit holds for this thread alone. PyTorch passes its own on to new threads.
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.enter_context(threadpool_limits(threads))
        yield
