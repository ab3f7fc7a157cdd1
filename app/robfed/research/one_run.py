"""One run of a batch, in a worker process."""

import logging
import time
from pathlib import Path
from typing import Any

from robfed.simulation.running import simulate
from robfed_server.plan import Config
from robfed_common.tasks.context import RunContext
from robfed_common.errors import RobfedError
from robfed_server.training.algorithms.base import State
from robfed_server.run.observer import Observer

Job = tuple[Path, Config]  # a run's folder and its settings


def run_one(job: Job) -> str | None:
    """Returns what went wrong, or None."""
    folder, config = job
    logging.getLogger("robfed").setLevel(logging.ERROR)  # each run keeps its own events.jsonl
    try:
        simulate(config, folder, transport="memory", resume=True, observers=[_CpuClock()])
    except RobfedError as error:
        return str(error)
    except Exception as error:  # the user's own task or attack may raise anything
        return f"{type(error).__name__}: {error}"
    return None


class _CpuClock(Observer):
    """Processor time over all clients. Unlike `seconds`, it leaves out waiting for a core."""

    def began(self, context: RunContext, description: str) -> None:
        self._ticks = [time.process_time()]

    def recorded(self, line: dict[str, Any]) -> None:
        self._ticks.append(time.process_time())

    def conclude(self, summary: dict[str, Any], state: State) -> None:
        rounds, spent = len(self._ticks) - 1, self._ticks[-1] - self._ticks[0]
        summary["cpu_seconds_per_round"] = spent / rounds if rounds else None
