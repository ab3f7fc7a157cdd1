"""A client's private state after each exchange that changed it.

A request is answered from the last state before its exchange. That one rule makes a repeated
request harmless, and winds the client back when the coordinator resumes from a checkpoint.
"""

from collections import deque
from pathlib import Path

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.data.digest import RowsDigest, digest
from robfed_common.errors import InputError, ToldError
from robfed_common.files.storage import load_arrays, save_arrays, sync_to_disk, write_text
from robfed_common.migrations.digests import is_earlier_digest

FORMAT = 1

_OTHER_ROWS = "it has other rows than those that it began this run with"

# A checkpoint is announced within a few rounds of being taken, so no resume needs the states
# between the announced one and the latest few. Keeping them would let a coordinator fill the disk.
MAX_STATES = 32
# A coordinator is still writing at most this many checkpoints.
PENDING_CHECKPOINTS = 5


class StateStore:
    """Stores a client's private states by exchange, in memory and on disk.

    With `write_ahead`, a state is on disk before its reply leaves. Without it, a state is written
    only on `flush`.
    """

    def __init__(self, folder: Path, initial: Arrays, *, write_ahead: bool) -> None:
        self._folder, self._initial, self._write_ahead = folder, initial, write_ahead
        self._exchanges = _stored(folder)
        self._unwritten: dict[int, Arrays] = {}
        self._newest: Arrays | None = None
        self._durable = self._round = 0
        self._checkpoints: deque[int] = deque(maxlen=PENDING_CHECKPOINTS)
        self._opened_at = max(self._exchanges, default=0)

    @property
    def is_empty(self) -> bool:
        return not self._exchanges

    def lacks_state_at(self, exchange: int) -> bool:
        """Returns whether the task keeps state, and none is stored at or before this exchange."""
        return bool(self._initial) and not (self._exchanges and self._exchanges[0] <= exchange)

    def before(self, exchange: int) -> Arrays:
        """Returns the last state before this exchange, and forgets all later states."""
        kept = [earlier for earlier in self._exchanges if earlier < exchange]
        if self._newest is None or kept != self._exchanges:
            self._newest = self._load(kept[-1]) if kept else self._initial
        while len(self._exchanges) > len(kept):
            self._drop(-1)
        return self._newest

    def record(self, exchange: int, state: Arrays) -> None:
        """Stores the state that follows this exchange."""
        self._exchanges.append(exchange)
        self._newest = self._unwritten[exchange] = state
        if self._write_ahead:
            self.flush(exchange)
        if len(self._exchanges) > MAX_STATES:
            self._drop(1)

    def thin(self, round_number: int, checkpoint: int) -> None:
        """Keeps only the latest state and those at the named checkpoints, as a round begins.

        States that an earlier process wrote stay, since it alone knew which were named.
        """
        if checkpoint not in self._checkpoints:
            self._checkpoints.append(checkpoint)
        if round_number == self._round:
            return
        self._round, named = round_number, (self._durable, *self._checkpoints)
        needed = {max((e for e in self._exchanges if e <= at), default=0) for at in named}
        for exchange in self._exchanges[:-1]:
            if exchange not in needed and exchange > self._opened_at:
                self._drop(self._exchanges.index(exchange))

    def flush(self, exchange: int) -> None:
        """Writes down the state as it was after this exchange."""
        latest = max((earlier for earlier in self._exchanges if earlier <= exchange), default=0)
        if (state := self._unwritten.pop(latest, None)) is not None:
            self._folder.mkdir(parents=True, exist_ok=True)
            save_arrays(self._path(latest), state, version=FORMAT, sync=not self._write_ahead)

    def forget_before(self, durable: int) -> None:
        """Drops the states older than the one at the checkpoint `durable`.

        That state is synced to disk, so that it survives a power cut.
        """
        if durable <= self._durable:
            return
        self._durable = durable
        settled = [exchange for exchange in self._exchanges if exchange <= durable]
        if settled and settled[-1] not in self._unwritten:
            sync_to_disk(self._path(settled[-1]), self._folder)
        for _ in settled[:-1]:
            self._drop(0)

    def _load(self, exchange: int) -> Arrays:
        if exchange in self._unwritten:
            return self._unwritten[exchange]
        path = self._path(exchange)
        try:
            state = load_arrays(path, version=FORMAT)
        except InputError as error:
            raise InputError(f"{error} Or delete it, to go on from an older state.") from error
        if any(
            np.shape(state.get(name, ())) != first.shape for name, first in self._initial.items()
        ):
            message = f"{path} belongs to other rows. Join with the rows that began this run."
            raise ToldError(message, _OTHER_ROWS)
        return state

    def _drop(self, place: int) -> None:
        exchange = self._exchanges.pop(place)
        if self._unwritten.pop(exchange, None) is None:
            self._path(exchange).unlink(missing_ok=True)

    def _path(self, exchange: int) -> Path:
        return self._folder / f"{exchange}.npz"


def claim_state_folder(folder: Path, owner: RowsDigest) -> None:
    """Marks a run's state as its member's, and refuses one that other rows began.

    `owner` names the member and its rows.
    """
    if folder.is_symlink() or folder.parent.is_symlink():
        raise InputError(f"{folder} is behind a link. Name a folder of your own with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    mark, present = folder / "owner", owner(digest)
    stored = mark.read_text("utf-8", "replace") if mark.exists() else present
    if stored != present and not is_earlier_digest(stored, owner):
        raise ToldError(
            f"{folder} belongs to another member or to other rows. Give each member its own --out "
            "and the rows that began this run. New rows need a new run.",
            _OTHER_ROWS,
        )
    write_text(mark, present)


def newest_state(folder: Path) -> Arrays | None:
    """Returns the last state that another process's store wrote, or None if there is none."""
    stored = _stored(folder)
    return load_arrays(folder / f"{stored[-1]}.npz", version=FORMAT) if stored else None


def keep_newest_state(folder: Path) -> bool:
    """Deletes all the states of a closed store but the last, and returns whether it has one."""
    stored = _stored(folder)
    for exchange in stored[:-1]:
        (folder / f"{exchange}.npz").unlink()
    return bool(stored)


def _stored(folder: Path) -> list[int]:
    return sorted(int(path.stem) for path in folder.glob("*.npz") if path.stem.isdigit())
