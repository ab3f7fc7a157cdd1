"""Calls a user's trainer, under a seed, and reports its faults with their place."""

import random
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numpy as np

from robfed_common.errors import RobfedError, ToldError
from robfed_common.randomness import generator


def call_seed(seed: int, holder: str, round_number: int) -> int:
    return int(generator(seed, "trainer", holder, round_number).integers(2**62))


def fault(what: str, told: str, private: str = "") -> ToldError:
    """Returns the error of the user's method `what`.

    The coordinator hears all of it but `private`, which is whatever could quote the site's data.
    """
    return ToldError(f"{what} {told}{private}.", f"{what} {told}")


@contextmanager
def calling(what: str, seed: int) -> Iterator[None]:
    """Seeds the global generators while the user's method `what` runs, and then restores them.

    So a site draws the same in its own process as in one that it shares.
    """
    with ExitStack() as stack:
        _keep_generators(stack)
        random.seed(seed)
        np.random.seed(seed % 2**32)

        def seed_torch(torch: Any) -> None:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.manual_seed(seed)

        if torch := sys.modules.get("torch"):
            seed_torch(torch)
        else:
            sys.meta_path.insert(0, hook := _AfterImport("torch", seed_torch))
            stack.callback(sys.meta_path.remove, hook)
        try:
            yield
        except (MemoryError, RobfedError):
            raise
        except (Exception, SystemExit) as error:
            told = f"raised {type(error).__name__}{_place(error)}"
            raise fault(what, told, f": {error}".rstrip(":. ")) from error


@dataclass(frozen=True)
class _AfterImport:
    """An import hook that hands a module to `then`, as soon as it has been loaded."""

    name: str
    then: Callable[[ModuleType], None]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader = cast(Any, spec.loader)
        load = loader.exec_module

        def load_and_hand_over(module: ModuleType) -> None:
            del loader.exec_module
            with ExitStack() as stack:
                _keep_generators(stack)  # only the first call imports, so that must not draw
                load(module)
            self.then(module)

        loader.exec_module = load_and_hand_over
        return spec


def _keep_generators(stack: ExitStack) -> None:
    stack.callback(random.setstate, random.getstate())
    stack.callback(np.random.set_state, np.random.get_state())


def _place(error: BaseException) -> str:
    """Returns the last line that ran in the trainer's own file."""
    frames = traceback.extract_tb(error.__traceback__)[2:]  # after ours, and our caller's
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    return f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
