"""A client's private state after each exchange that changed it.

A request is answered from the last state before its exchange. That one rule makes a repeated
request harmless, and winds the client back when the coordinator resumes from a checkpoint.
"""

import os
from pathlib import Path

from robfed_common.arrays import Arrays
from robfed_common.storage import load_arrays, save_arrays

FORMAT = 1


class Journal:
    """With `write_ahead`, a state is on disk before its reply leaves; without, only on `flush`."""

    def __init__(self, folder: Path, initial: Arrays, *, write_ahead: bool) -> None:
        self._folder, self._initial, self._write_ahead = folder, initial, write_ahead
        self._exchanges = _stored(folder)
        self._unwritten: dict[int, Arrays] = {}
        self._newest: Arrays | None = None
        self._durable = 0

    def before(self, exchange: int) -> Arrays:
        """Forgets what came of this exchange and later ones."""
        while self._exchanges and self._exchanges[-1] >= exchange:
            self._drop(self._exchanges.pop())
            self._newest = None
        if self._newest is None:
            self._newest = self._load(self._exchanges[-1]) if self._exchanges else self._initial
        return self._newest

    def record(self, exchange: int, state: Arrays) -> None:
        self._exchanges.append(exchange)
        self._newest = self._unwritten[exchange] = state
        if self._write_ahead:
            self.flush()

    def flush(self) -> None:
        if self._unwritten:
            self._folder.mkdir(parents=True, exist_ok=True)
            exchange = max(self._unwritten)
            save_arrays(self._path(exchange), self._unwritten[exchange], version=FORMAT, sync=False)
            self._unwritten.clear()

    def forget_before(self, durable: int) -> None:
        """Keeps the state at the coordinator's checkpoint, and all later ones."""
        if durable <= self._durable:
            return
        self._durable = durable
        settled = [exchange for exchange in self._exchanges if exchange <= durable]
        if settled and self._path(settled[-1]).exists():
            with self._path(settled[-1]).open("ab") as file:
                os.fsync(file.fileno())
        for _ in settled[:-1]:
            self._drop(self._exchanges.pop(0))

    def _load(self, exchange: int) -> Arrays:
        return self._unwritten.get(exchange) or load_arrays(self._path(exchange), version=FORMAT)

    def _drop(self, exchange: int) -> None:
        self._unwritten.pop(exchange, None)
        self._path(exchange).unlink(missing_ok=True)

    def _path(self, exchange: int) -> Path:
        return self._folder / f"{exchange}.npz"


def newest_state(folder: Path) -> Arrays | None:
    """What another process's journal last wrote."""
    stored = _stored(folder)
    return load_arrays(folder / f"{stored[-1]}.npz", version=FORMAT) if stored else None


def _stored(folder: Path) -> list[int]:
    return sorted(int(path.stem) for path in folder.glob("*.npz") if path.stem.isdigit())
