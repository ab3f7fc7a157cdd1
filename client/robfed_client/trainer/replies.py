"""A trainer's replies, kept so that a repeated request gets the same one.

A user's loop may draw as it likes and keep an optimiser's state, so it is not run twice.
"""

import hashlib
import secrets
import shutil
from functools import cached_property
from pathlib import Path

from cryptography.hazmat.primitives.poly1305 import Poly1305

from robfed_client.runtime import state_folder
from robfed_common.arrays import Arrays
from robfed_common.errors import InputError
from robfed_common.files.storage import load_arrays, replacing, save_arrays
from robfed_common.protocol.messages import Call

FORMAT = 1
FOLDER = "replies"

# Older replies are dropped beyond these, so that no coordinator can fill the disk.
MAX_BYTES, MAX_REPLIES, MIN_REPLIES = 2**30, 4096, 4


class StoredReplies:
    """One run's replies since the coordinator's last checkpoint, on disk.

    `home` is the site's folder. Any replies of another run there are deleted.
    """

    def __init__(self, home: Path, run: str) -> None:
        self._folder = folder = state_folder(home, run) / FOLDER
        forget_replies(home, but=folder)
        named = (path for path in folder.glob("*-*.npz") if path.stem.partition("-")[0].isdigit())
        self._files = dict.fromkeys(sorted(named, key=_exchange))

    def path(self, call: Call) -> Path:
        """Names a reply's file by a keyed hash of its request.

        Poly1305 is four times as fast as SHA-256. Neither its key nor a tag ever leaves the site.
        """
        tag = Poly1305(self._key)
        tag.update(type(call.request).__name__.encode())
        for piece in filter(len, call.request.serialized()):
            tag.update(memoryview(piece).cast("B"))
        return self._folder / f"{call.exchange}-{tag.finalize().hex()}.npz"

    def load(self, path: Path) -> Arrays | None:
        """Returns a stored reply. No reply waits for the disk, so a power cut can lose one."""
        try:
            return load_arrays(path, version=FORMAT) if path in self._files else None
        except InputError:
            return None

    def save(self, path: Path, reply: Arrays, durable: int) -> None:
        """Stores a reply, and drops those up to the exchange `durable`, which no resume repeats."""
        size = sum(array.nbytes for array in reply.values())
        most = min(max(MAX_BYTES // size, MIN_REPLIES), MAX_REPLIES)
        for age, old in enumerate(reversed(list(self._files)), start=1):
            if age >= most or _exchange(old) <= durable:
                del self._files[old]
                old.unlink(missing_ok=True)
        save_arrays(path, reply, version=FORMAT, sync=False)
        self._files[path] = None

    @cached_property
    def _key(self) -> bytes:
        if not (file := self._folder / "key").exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(file, private=True) as draft:
                draft.write(secrets.token_bytes(32))
        return hashlib.sha256(file.read_bytes()).digest()  # of the right length even if damaged


def forget_replies(home: Path, but: Path | None = None) -> None:
    """Deletes the stored replies in a site's folder. They are as telling as gradients are."""
    for folder in set(home.glob(str(state_folder(Path(), "*") / FOLDER))) - {but}:
        if folder.resolve().is_relative_to(home.resolve()):
            shutil.rmtree(folder, ignore_errors=True)


def _exchange(path: Path) -> int:
    return int(path.stem.partition("-")[0])
