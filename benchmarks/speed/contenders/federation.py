"""`robfed run`, pausing between turns.

Usage: federation OUT CONFIG [KEY=VALUE]...
"""

import sys
from pathlib import Path

from benchmarks.speed.contenders.turns import Turns

from robfed.config.loading import load_config
from robfed.simulation.running import simulate
from robfed_common.arrays import Arrays
from robfed_common.wire.allocator import recycle_memory
from robfed_server.run.observer import Observer


class TurnTaker(Observer):
    def __init__(self) -> None:
        self._turns = Turns()

    def measure(self, round_number: int, model: Arrays, *, is_last: bool) -> None:
        self._turns.tick()


if __name__ == "__main__":
    out, source, *overrides = sys.argv[1:]
    config = load_config(source, [*overrides, "rounds=1000000"])
    recycle_memory()  # as the command does
    simulate(config, Path(out), observers=[TurnTaker()])
