"""From named configurations to finished runs, in parallel and resumably."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from robfed.research.workers import map_unordered
from robfed.results import Result
from robfed.simulation.running import simulate
from robfed_common.config.run import Config
from robfed_common.context import RunContext
from robfed_common.errors import InputError, RobfedError
from robfed_common.text import printable
from robfed_server.algorithms.base import State
from robfed_server.run.observer import Observer

log = logging.getLogger("robfed.research")

_MARK = ".batch"  # says whose folder this is, and is its lock


@dataclass(frozen=True)
class CompletedRun:
    """A run that failed has an `error`. If it never began, its folder does not exist."""

    folder: Path
    error: str | None

    @property
    def result(self) -> Result:
        return Result(self.folder)


def run_all(
    configs: Mapping[str, Config], out: Path, *, jobs: int | None = None
) -> dict[str, CompletedRun]:
    """Runs each configuration in memory, in a folder under `out/runs`, `jobs` at a time.

    A folder's name ends in a digest of its settings. So equal configurations share one run, a
    second call does only what is left, and a changed configuration gets a new folder beside the
    old one. The workers import the main module, which needs the usual `__main__` guard.
    """
    with _claim(out):
        runs = out.absolute() / "runs"
        known = {path.name.rpartition("-")[2]: path for path in runs.glob("*-*")}
        folders = {
            name: known.setdefault(_digest(config), runs / f"{_slug(name)}-{_digest(config)}")
            for name, config in configs.items()
        }
        names = {folder: name for name, folder in folders.items()}
        work = [(folder, configs[name]) for folder, name in names.items()]
        errors: dict[Path, str | None] = {}
        with closing(map_unordered(_run_one, work, jobs or os.cpu_count() or 1)) as ended:
            for (folder, _), error in ended:
                errors[folder] = error
                verdict = printable(f"{names[folder]}: {f'failed. {error}' if error else 'done'}")
                log.info("[%d/%d] %s", len(errors), len(work), verdict)
    return {name: CompletedRun(folder, errors[folder]) for name, folder in folders.items()}


@contextmanager
def _claim(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()) and not (out / _MARK).exists():
        raise InputError(f"{out} holds other files. Choose another folder with --out.")
    (out / _MARK).touch()
    try:
        with FileLock(out / f"{_MARK}.lock", blocking=False):
            yield
    except Timeout as error:
        raise InputError(f"Another robfed process is using {out}.") from error


def _digest(config: Config) -> str:
    return hashlib.sha256(config.model_dump_json().encode()).hexdigest()[:12]


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+(?:\.[0-9]+)?", name.lower()))[:80] or "run"


def _run_one(job: tuple[Path, Config]) -> str | None:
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
