"""Calls a user's trainer, under a seed, and reports its exceptions with their place."""

import random
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from robfed_common.errors import InputError, RobfedError
from robfed_common.randomness import generator


def call_seed(seed: int, holder: str, round_number: int) -> int:
    return int(generator(seed, "trainer", holder, round_number).integers(2**62))


@contextmanager
def calling(what: str, seed: int) -> Iterator[None]:
    """Seeds the global generators while the user's method `what` runs, and then restores them.

    So a site draws the same in its own process as in one that it shares.
    """
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.manual_seed(seed)
        try:
            yield
        except (MemoryError, RobfedError):
            raise
        except Exception as error:
            raise InputError(
                f"{what} raised {type(error).__name__}{_place(error)}: {error}"
            ) from error


def _place(error: Exception) -> str:
    """Returns the last line that ran in the trainer's own file."""
    frames = traceback.extract_tb(error.__traceback__)[2:]  # after ours, and our caller's
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
