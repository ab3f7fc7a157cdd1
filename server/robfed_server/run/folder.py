"""A run's folder. Nothing in it is overwritten except by the run that it belongs to."""

import json
import logging
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import ValidationError

from robfed_common.arrays import Arrays
from robfed_common.data.digest import RowsDigest, digest
from robfed_common.errors import InputError
from robfed_common.files.storage import (
    UNFINISHED,
    append_line,
    check_format,
    keep_lines,
    save_arrays,
    sync_to_disk,
    write_text,
)
from robfed_common.migrations.digests import is_earlier_digest
from robfed_common.protocol.cover import Cover
from robfed_common.settings.files import to_toml, validate
from robfed_common.version import VERSION
from robfed_common.wire.settings import NetworkSettings
from robfed_server.plan import Plan
from robfed_server.run.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from robfed_server.run.summary import Summary
from robfed_server.run.tables import Entry

log = logging.getLogger("robfed.events")

EntryT = TypeVar("EntryT", bound=Entry)

FORMAT = 1

SEED_FILE = "defense.secret"

_LOCK = ".lock"
_EVENTS = "events.jsonl"
_LOGS = ("metrics.jsonl", "influence.jsonl")
_WARNINGS = ("excluded", "lost", "refused", "reset", "waiting", "warning")

# Settings that may change on resuming, because no result depends on them.
_OPERATIONAL: dict[str, Any] = {
    **dict.fromkeys(Cover.model_fields, True),
    "network": set(NetworkSettings.model_fields) - {"bfloat16"},
    "output": {"checkpoint_seconds", "report", "baselines", "tensorboard"},
    "clients": {"jitter", "per_process"},
}


@dataclass(frozen=True)
class RunFolder:
    """The folder that holds one run's logs, checkpoint and results."""

    path: Path
    run: str

    def event(self, kind: str, client: str | None, reason: str) -> None:
        """Appends an event to `events.jsonl`, and logs it."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        self.append(_EVENTS, {"time": time, "event": kind, "client": client, "reason": reason})
        level = logging.WARNING if kind in _WARNINGS else logging.INFO
        log.log(level, "%s%s: %s", f"{client} " if client else "", kind, reason)

    def has_kit_rules(self) -> bool:
        """Returns whether the run began under a release whose simulations apply `min_count`."""
        return bool(read_json(self.path / "run.json").get("kit_rules"))

    def reset_warnings(self) -> list[str]:
        """Returns a warning for each client that has said that it lost its private state."""
        names = {}
        with suppress(FileNotFoundError), (self.path / _EVENTS).open("rb") as events:
            names = {
                json.loads(line)["client"]: 1 for line in events if b'"event": "reset"' in line
            }
        return [
            f"{name} went on without its earlier private state, such as its momentum. So the model "
            "is not that of an unbroken run."
            for name in names
        ]

    def note_failed_start(self, reason: str) -> None:
        """Logs that the run failed to start, unless the folder has no events yet.

        A folder in which nothing has happened thus stays empty.
        """
        if (self.path / _EVENTS).exists():
            self.event("failed", None, reason)

    def append(self, name: str, line: dict[str, Any]) -> None:
        append_line(self.path / name, line)

    def keep_evidence(self, client: str, arrays: Arrays) -> None:
        (self.path / "evidence").mkdir(exist_ok=True)
        save_arrays(self.path / "evidence" / f"{client}.npz", arrays, version=FORMAT)

    def write_summary(self, summary: Summary) -> None:
        text = json.dumps({"format": FORMAT, **summary.written()}, indent=2, allow_nan=False)
        write_text(self.path / "summary.json", text + "\n")

    def is_finished(self) -> bool:
        """Returns whether the summary says that the run has finished.

        A missing or damaged summary counts as unfinished, and resuming then writes it again.
        """
        return self._summary().get("status") == "finished"

    def could_go_on(self, plan: Plan) -> bool:
        """Returns whether the run has ended only for lack of rounds, and may be given more."""
        summary = self._summary()
        has_stopped = summary.get("converged") or summary.get("not_converged")
        return summary.get("rounds") == plan.rounds and not (has_stopped or plan.privacy.epsilon)

    def _summary(self) -> dict[str, Any]:
        path = self.path / "summary.json"
        try:
            summary = dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, RecursionError, TypeError, ValueError):
            return {}
        check_format(path, summary.get("format", FORMAT), FORMAT)
        return summary

    def save(self, checkpoint: Checkpoint) -> None:
        # The logs must reach as far as the checkpoint.
        sync_to_disk(*(self.path / name for name in _LOGS))
        write_checkpoint(self.path / "checkpoint.npz", checkpoint)

    def load(self) -> Checkpoint | None:
        """Returns the run's checkpoint, or None if it has none yet."""
        if not (self.path / "checkpoint.npz").exists():
            metrics = self.path / _LOGS[0]
            if metrics.exists() and metrics.stat().st_size and not self.is_finished():
                raise InputError(
                    f"{self.path} has lost its checkpoint.npz. Restore it, or choose another --out."
                )
            return None
        checkpoint = read_checkpoint(self.path / "checkpoint.npz")
        if checkpoint.get("run") != self.run:
            raise InputError(f"{self.path / 'checkpoint.npz'} is the checkpoint of another run.")
        return checkpoint

    def rewind(self, rounds: int) -> None:
        """Drops what was logged after the checkpoint, which the run is about to redo."""
        (self.path / "summary.json").unlink(missing_ok=True)
        for path in (self.path / name for name in _LOGS):
            path.touch()
            if lost := rounds - keep_lines(path, lambda line: line["round"] <= rounds):
                self.event("warning", None, f"{path.name} has lost {lost} of its {rounds} rounds")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Is that a run's folder?"
        ) from error
    except (RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}).") from error
    check_format(path, content.get("format"), FORMAT)
    return content


def read_summary(folder: Path) -> Summary:
    """Reads the `summary.json` in a run's folder."""
    return read_entry(Summary, read_json(folder / "summary.json"), folder / "summary.json")


def read_entry(kind: type[EntryT], content: dict[str, Any], path: Path) -> EntryT:
    """Checks what was read from `path`. Keys that this release does not know are passed over."""
    try:
        return kind.model_validate(content, extra="ignore")
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path} is damaged ({fault['loc'][0]}: {fault['msg']}).") from error


@contextmanager
def claim(
    path: Path, config: Plan, *, resume: bool, rows: RowsDigest = lambda _: "", run: str = ""
) -> Iterator[RunFolder]:
    """Holds the folder against other processes.

    `rows` hashes the data that the run uses, so that it is never resumed on others. `run` is the
    id to give a new run, in place of a random one.

    A new run that fails before it has agreed on a schema leaves only its event log, and the folder
    counts as empty again.
    """
    is_new = not path.exists()
    lock = FileLock(path / _LOCK, blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        # Refuse a stranger's folder before writing a lock file in it.
        _is_empty(path, resume=resume)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another robfed process is using {path}.") from error
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}.") from error
    is_fresh = False
    try:
        present = rows(digest)
        is_fresh = _is_empty(path, resume=resume)
        if is_fresh:
            run = run or secrets.token_hex(8)
            record: dict[str, Any] = {
                "format": FORMAT,
                "version": VERSION,
                "run": run,
                "rows": present,
            }
            settings = config.model_dump(mode="json", exclude_none=True)
            record |= {"kit_rules": True, "keeps_state": True, "settings": settings}
            write_text(path / "run.json", json.dumps(record))
        record, began = _same_run(path, config)
        if record["rows"] != present and not is_earlier_digest(str(record["rows"]), rows):
            raise InputError(f"Cannot resume {path}: the data have changed since the run began.")
        folder = RunFolder(path, str(record["run"]))
        folder.load()  # a damaged checkpoint is refused before anything is written
        if config.rounds > began.rounds and folder.could_go_on(began):
            if not record.get("keeps_state"):
                raise InputError(
                    f"Cannot give {path} more rounds: the release that began it kept no state of "
                    "the sites' at its end. Begin a new run from its model, with `start`."
                )
            (path / "summary.json").unlink()
        elif folder.is_finished():  # one that has converged stays as it is
            config = config.model_copy(update={"rounds": began.rounds})
        if record["rows"] != present or config.rounds > began.rounds:
            settings = record["settings"] | {"rounds": config.rounds}
            write_text(
                path / "run.json", json.dumps(record | {"rows": present, "settings": settings})
            )
        write_text(path / "config.toml", to_toml(config))
        if not is_fresh:
            keep_lines(path / _EVENTS, lambda line: True)
        yield folder
    finally:
        if is_fresh and not (path / "checkpoint.npz").exists():
            _withdraw(path, lock, remove_folder=is_new)
        lock.release()


def _is_empty(path: Path, *, resume: bool) -> bool:
    leftovers = (_LOCK, _EVENTS, "lost+found", f"run.json{UNFINISHED}")
    if all(entry.name in leftovers for entry in path.iterdir()):
        return True
    if not (path / "run.json").exists():
        raise InputError(f"{path} is not empty and holds no run. Choose another folder with --out.")
    if not resume:
        raise InputError(f"{path} already holds a run. Choose another --out, or add --resume.")
    return False


def _same_run(path: Path, config: Plan) -> tuple[dict[str, Any], Plan]:
    """Returns the run's record and its plan so far, if `config` only goes on with that."""
    record = read_json(path / "run.json")
    kinds = {"run": str, "rows": str, "settings": dict}
    if not all(isinstance(record.get(key), kind) for key, kind in kinds.items()):
        raise InputError(f"{path / 'run.json'} is damaged. Restore it from a copy.")
    # Validating fills in the defaults of any keys that later releases have added.
    began = validate(type(config), record["settings"], origin=str(path / "run.json"), folder=path)
    old, new = (each.model_dump(mode="json", exclude=_OPERATIONAL) for each in (began, config))
    if config.rounds > began.rounds:
        if began.privacy.epsilon:
            raise InputError(
                f"Cannot give {path} more rounds: its privacy.epsilon is shared out among "
                f"{began.rounds}. Begin a new run from its model, with `start`."
            )
        old["rounds"] = config.rounds
    if changed := list(_differences(old, new)):
        raise InputError(
            f"Cannot resume {path} with other settings: {'; '.join(changed)}. "
            "Change them back, or choose another --out."
        )
    return record, began


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {old!r} and is now {new!r}"


def _withdraw(path: Path, lock: BaseFileLock, *, remove_folder: bool) -> None:
    """Removes what a run writes before it begins, and nothing that someone has put there since."""
    for name in (*_LOGS, SEED_FILE, "config.toml", "run.json"):
        (path / name).unlink(missing_ok=True)
        (path / f"{name}{UNFINISHED}").unlink(missing_ok=True)
    if sys.platform == "win32":  # it deletes no open file, so no other process's lock is lost
        lock.release()
    with suppress(OSError):
        (path / _LOCK).unlink(missing_ok=True)
        if remove_folder:
            path.rmdir()
