"""How many threads the arithmetic uses. More than one changes the order of sums, so the bits."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

from robfed_common.training.settings import Task
from robfed_common.settings.plugins import load_function


@contextmanager
def thread_limit(threads: int, task: Task) -> Iterator[None]:
    if task.code:  # only libraries that are loaded can be limited
        load_function(task.code)
    with ExitStack() as stack:
        # OpenMP's limit holds for this thread alone. PyTorch passes its own on to new threads.
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.enter_context(threadpool_limits(threads))
        yield
