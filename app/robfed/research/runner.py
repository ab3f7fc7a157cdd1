"""Runs named configurations, in parallel and resumably."""

import hashlib
import logging
import os
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from robfed.config.whole import Config
from robfed.research.one_run import Job
from robfed.research.own_code import code_digest
from robfed.research.plugins import plugin_digest
from robfed.research.workers import map_unordered
from robfed.results import Result
from robfed_common.errors import InputError
from robfed_common.text import printable
from robfed_server.run.folder import RunFolder

log = logging.getLogger("robfed.research")

_MARK = ".batch"  # says whose folder this is, and is its lock


@dataclass(frozen=True)
class CompletedRun:
    """The outcome of one run.

    A run that failed has an `error`. If it never began, its folder does not exist.
    """

    folder: Path
    error: str | None

    @property
    def result(self) -> Result:
        return Result(self.folder)


def run_all(
    configs: Mapping[str, Config], out: Path, *, jobs: int | None = None, cluster: str | None = None
) -> dict[str, CompletedRun]:
    """Runs each configuration in memory, in a folder under `out/runs`, `jobs` at a time.

    A folder's name ends in a digest of its settings, its plug-ins' code and robfed's own. So equal
    configurations share one run, a second call does only what is left, and any change gets a new
    folder beside the old one. `cluster` is the address of a Dask scheduler that makes the runs.
    """
    with _claim(out):
        runs = out.absolute() / "runs"
        known = {path.name.rpartition("-")[2]: path for path in sorted(runs.glob("*-*"))}
        digests = {name: _digest(config) for name, config in configs.items()}
        folders = {
            name: known.setdefault(digest, runs / f"{_slug(name)}-{digest}")
            for name, digest in digests.items()
        }
        names = {folder: name for name, folder in folders.items()}
        work = [(folder, configs[name]) for folder, name in names.items()]
        errors: dict[Path, str | None] = {}
        with closing(_execute(work, jobs, cluster)) as ended:
            for (folder, _), error in ended:
                errors[folder] = error
                verdict = printable(f"{names[folder]}: {f'failed. {error}' if error else 'done'}")
                log.info("[%d/%d] %s", len(errors), len(work), verdict)
    return {name: CompletedRun(folder, errors[folder]) for name, folder in folders.items()}


def _execute(
    work: list[Job], jobs: int | None, cluster: str | None
) -> Generator[tuple[Job, str | None], None, None]:
    cores = os.cpu_count() or 1
    if cluster is None:
        yield from map_unordered(work, jobs or cores)
        return
    from robfed.research.cluster.dispatch import map_on_cluster

    # A finished run is only checked against its data, which is quicker here than sending both.
    left = {folder: config for folder, config in work if not RunFolder(folder, "").is_finished()}
    finished = [job for job in work if job[0] not in left]
    yield from map_unordered(finished, min(jobs or cores, cores))
    if left:
        yield from map_on_cluster(cluster, left.items(), jobs)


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
    made_by = config.model_dump_json(), plugin_digest(config), code_digest()
    return hashlib.sha256(" ".join(made_by).encode()).hexdigest()[:12]


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+(?:\.[0-9]+)?", name.lower()))[:80] or "run"
