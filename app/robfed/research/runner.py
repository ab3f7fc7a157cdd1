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
from robfed.research.plugins import plugin_digest
from robfed.research.workers import map_unordered
from robfed.results import Result
from robfed_common.errors import InputError
from robfed_common.settings.files import validate
from robfed_common.text import printable
from robfed_server.run.folder import RunFolder, read_json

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

    A folder's name ends in a digest of its settings and its plug-ins' code. So equal configurations
    share one run, a second call does only what is left, and a change to either gets a new folder
    beside the old one. `cluster` is the address of a Dask scheduler, whose workers then make them.
    """
    with _claim(out):
        runs = out.absolute() / "runs"
        known = {_stored_digest(path): path for path in sorted(runs.glob("*-*"))}
        digests = {
            name: f"{_digest(config)}_{plugin_digest(config)}".rstrip("_")
            for name, config in configs.items()
        }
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


def _stored_digest(folder: Path) -> str:
    """Returns the digest of a run's settings as they are today, whichever release began it."""
    ending = folder.name.rpartition("-")[2]
    _, mark, code = ending.partition("_")
    try:
        settings = read_json(folder / "run.json")["settings"]
        return _digest(validate(Config, settings, origin=str(folder), folder=folder)) + mark + code
    except (InputError, KeyError):  # the run itself will say what is wrong
        return ending


def _digest(config: Config) -> str:
    return hashlib.sha256(config.model_dump_json().encode()).hexdigest()[:12]


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+(?:\.[0-9]+)?", name.lower()))[:80] or "run"
