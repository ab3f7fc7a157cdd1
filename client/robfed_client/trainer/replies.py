"""A trainer's replies, kept so that a repeated request gets the same one.

A user's loop may draw as it likes and keep an optimiser's state, so it is not run twice.
"""

import hashlib
from pathlib import Path

from robfed_common.arrays import Arrays
from robfed_common.files.storage import load_arrays, save_arrays
from robfed_common.protocol.messages import Call

FORMAT = 1

# Older replies are dropped beyond these, so that no coordinator can fill the disk.
MAX_BYTES, MAX_REPLIES, MIN_REPLIES = 2**30, 4096, 4


class StoredReplies:
    """The replies since the coordinator's last checkpoint, on disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        named = (path for path in folder.glob("*-*.npz") if path.stem.partition("-")[0].isdigit())
        self._files = dict.fromkeys(sorted(named, key=_exchange))

    def path(self, call: Call) -> Path:
        request = hashlib.sha256(type(call.request).__name__.encode())
        for piece in call.request.serialized():
            request.update(piece)
        return self._folder / f"{call.exchange}-{request.hexdigest()[:32]}.npz"

    def load(self, path: Path) -> Arrays | None:
        return load_arrays(path, version=FORMAT) if path in self._files else None

    def save(self, path: Path, reply: Arrays, durable: int) -> None:
        """Stores a reply, and drops those up to the exchange `durable`, which no resume repeats."""
        self._folder.mkdir(parents=True, exist_ok=True)
        save_arrays(path, reply, version=FORMAT)
        self._files[path] = None
        most = min(max(MAX_BYTES // path.stat().st_size, MIN_REPLIES), MAX_REPLIES)
        for age, old in enumerate(reversed(list(self._files))):
            if age >= most or _exchange(old) <= durable:
                del self._files[old]
                old.unlink(missing_ok=True)


def _exchange(path: Path) -> int:
    return int(path.stem.partition("-")[0])
