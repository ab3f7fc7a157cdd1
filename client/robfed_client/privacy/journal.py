"""JSON lines whose loss would cost privacy. Each is on disk before its reply leaves."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from robfed_common.errors import ToldError
from robfed_common.files.storage import append_line, replacing, sync_to_disk

# What a crash can leave of the last line: its start, with no end.
_TORN = re.compile(rb'\{"format": [ -|~]{0,400}\}?')
_START = b'{"format": '


class Journal:
    """Appends lines durably, and refuses to read on past damage. `remedy` ends that message.

    A sealed journal keeps the length and the hash of its lines in a second file. So it also notices
    lines that were changed or cut off, and that it was deleted.
    """

    def __init__(self, path: Path, remedy: str, *, is_sealed: bool = False) -> None:
        self.path, self._remedy = path, remedy
        self._seal = path.with_name(f"{path.name}.seal") if is_sealed else None
        self._length, self._hash = 0, hashlib.sha256()

    def append(self, line: dict[str, Any]) -> None:
        is_new = not self.path.exists()
        append_line(self.path, line)
        sync_to_disk(self.path, *[self.path.parent] * is_new)

    def news(self) -> Iterator[dict[str, Any]]:
        """Yields the lines that it has not yielded yet, and drops one that a crash cut short."""
        size = self.path.stat().st_size if self.path.exists() else 0
        if size < self._length or (self._seal and self.path.exists() and not size):
            raise self.damage()
        if size == self._length != 0:
            return
        *lines, torn = self._unread().split(b"\n")
        if not (_START.startswith(torn) or _TORN.fullmatch(torn)):
            raise self.damage()
        for line in lines:
            self._length += len(line) + 1
            self._hash.update(line + b"\n")
            try:
                yield dict(json.loads(line))
            except (RecursionError, TypeError, ValueError) as error:
                raise self.damage() from error
        if torn:  # its reply was never sent
            self._cut()
        if lines and self._seal:
            with replacing(self._seal, sync=False) as file:
                seal = {"format": 1, "bytes": self._length, "sha256": self._hash.hexdigest()}
                file.write(json.dumps(seal).encode())

    def damage(self) -> ToldError:
        state = "damaged" if self.path.exists() else "missing"
        cause = f"its record of what it has sent is {state}"
        return ToldError(f"{self.path} is {state}, {self._remedy}", cause)

    def _unread(self) -> bytes:
        content = b""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._length)
            content = file.read()
        if not self._length and self._seal:
            # The seal is not synced, so a power cut may leave an older one, or none that is whole.
            with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
                seal = json.loads(self._seal.read_bytes())
                if hashlib.sha256(content[: seal["bytes"]]).hexdigest() != seal["sha256"]:
                    raise self.damage()
        return content

    def _cut(self) -> None:
        if not self._length:
            self.path.unlink()
            return
        with self.path.open("r+b") as file:
            file.truncate(self._length)
