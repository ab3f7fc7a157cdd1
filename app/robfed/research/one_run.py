"""One run of a batch, in a worker process."""

import logging
import time
from pathlib import Path
from typing import Any

from robfed.config.whole import Config
from robfed.simulation.running import simulate
from robfed_client.site.folders import forget_secrets
from robfed_common.arrays import Arrays
from robfed_common.errors import RobfedError
from robfed_common.settings.files import validate
from robfed_common.tasks.context import RunContext
from robfed_server.run.observer import Observer
from robfed_server.run.summary import Summary

Job = tuple[Path, Config]  # a run's folder and its settings


def run_one(folder: str, settings: dict[str, Any], files: str = "") -> str | None:
    """Makes one run in memory, and returns what went wrong, or None.

    Relative paths in `settings` start from the folder `files`.
    """
    logging.getLogger("robfed").setLevel(logging.ERROR)  # each run keeps its own events.jsonl
    try:
        config = validate(Config, settings, origin="configuration", folder=Path(files))
        simulate(config, Path(folder), transport="memory", resume=True, observers=[_CpuClock()])
        for home in Path(folder).glob("clients/*/"):  # other rounds make another run of a batch
            forget_secrets(home)
    except RobfedError as error:
        return str(error)
    except Exception as error:  # the user's own task or attack may raise anything
        return f"{type(error).__name__}: {error}"
    return None


class _CpuClock(Observer):
    """An observer that measures processor time over all clients.

    Unlike `seconds`, it leaves out waiting for a core.
    """

    def began(self, context: RunContext, description: str) -> None:
        self._ticks = [time.process_time()]

    def recorded(self, line: dict[str, Any]) -> None:
        self._ticks.append(time.process_time())

    def conclude(self, summary: Summary, model: Arrays) -> None:
        rounds, spent = len(self._ticks) - 1, self._ticks[-1] - self._ticks[0]
        summary.cpu_seconds_per_round = spent / rounds if rounds else None
