"""Files that are either whole or absent, however the process ends."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import IO, Any

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.errors import InputError, RunError
from robfed_common.files.windows import restrict_to_owner

UNFINISHED = ".partial"
IN_USE_SECONDS = 3


@contextmanager
def writing(path: Path, mode: str = "wb") -> Iterator[IO[bytes]]:
    """Opens a file so that the error of a failed write names it, which Python's own does not."""
    with _naming(path), path.open(mode) as file:
        yield file


@contextmanager
def replacing(path: Path, *, sync: bool = True, private: bool = False) -> Iterator[IO[bytes]]:
    """Writes beside `path`, then renames. With `sync`, the content also outlasts a power cut."""
    draft = path.with_name(path.name + UNFINISHED)
    draft.unlink(missing_ok=True)  # in a kit from elsewhere, it could be a link to any file
    with writing(draft, "xb") as file:
        if private:
            draft.chmod(0o600)
        yield file
    if sync:
        sync_to_disk(draft)
    _rename(draft, path)
    if sync:
        sync_to_disk(path.parent)


def sync_to_disk(*paths: Path) -> None:
    """Flushes each file's content, and each folder's list of names, to disk."""
    # Windows syncs no folders, and only files that are open for writing.
    is_windows = sys.platform == "win32"
    for path in filter(Path.is_file, paths) if is_windows else paths:
        descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
        try:
            with _naming(path):
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _rename(draft: Path, path: Path) -> None:
    """Renames `draft` over `path`, retrying for a few seconds on Windows.

    Windows replaces no file that is open. A virus scanner holds one briefly, and Excel for long.
    """
    if sys.platform == "win32":
        for _ in range(10 * IN_USE_SECONDS):
            with suppress(PermissionError):
                draft.replace(path)
                return
            time.sleep(0.1)
        raise RunError(
            f"Cannot replace {path}: it is read-only, or open in another program such as Excel. "
            f"Its new content is in {draft.name}, beside it."
        )
    draft.replace(path)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def append_line(path: Path, line: dict[str, Any]) -> None:
    with writing(path, "ab") as file:
        file.write(json.dumps(line, allow_nan=False).encode() + b"\n")


def whole_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the whole lines of a JSON Lines file that may be absent, torn or still growing."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for text in file:
            with suppress(RecursionError, TypeError, ValueError):
                yield dict(json.loads(text))


def mend_lines(path: Path) -> list[dict[str, Any]]:
    """Drops the lines of a JSON Lines file that a crash has torn. Returns the rest."""
    keep_lines(path, lambda line: True)
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def keep_lines(path: Path, keep: Callable[[dict[str, Any]], bool]) -> int:
    """Keeps the whole lines of a JSON Lines file that `keep` accepts, and returns their count.

    Torn lines are dropped too. It holds one line in memory at a time.
    """
    if not path.exists():
        return 0

    def is_kept(text: bytes) -> bool:
        with suppress(KeyError, RecursionError, TypeError, ValueError):
            return text.endswith((b"}\n", b"}\r\n")) and keep(json.loads(text))
        return False

    with path.open("rb") as file:
        verdicts = list(map(is_kept, file))
    if not all(verdicts):
        with replacing(path) as mended, path.open("rb") as file:
            mended.writelines(compress(file, verdicts))
    return sum(verdicts)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def save_arrays(
    path: Path, arrays: Arrays, *, version: int, sync: bool = True, private: bool = True
) -> None:
    """Writes arrays and their format's version as an npz archive, whole or not at all."""
    members: dict[str, Any] = {**arrays, "format": version}  # last, so a cut-off index lacks it
    with replacing(path, sync=sync, private=private) as file:
        np.savez(file, allow_pickle=False, **members)


def load_arrays(path: Path, *, version: int) -> Arrays:
    return load_versioned_arrays(path, version=version)[1]


def load_versioned_arrays(path: Path, *, version: int) -> tuple[int, Arrays]:
    """Returns an archive's format, which is at most `version`, and its arrays."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            # A damaged header can make NumPy stop reading before the checksum.
            if damaged := archive.zip.testzip():
                raise ValueError(f"bad checksum of {damaged}")
            arrays = dict(archive)
        found = int(arrays.pop("format"))
    except FileNotFoundError as error:
        raise InputError(f"There is no file {path}.") from error
    except MemoryError:
        raise
    except Exception as error:  # damage surfaces as any of a dozen types, from zipfile and NumPy
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    check_format(path, found, version)
    return found, arrays


def check_format(path: Path, found: object, version: int) -> None:
    """Raises unless `found` is a format from 1 to `version`."""
    if found not in range(1, version + 1):
        raise InputError(
            f"{path} has format {found}, and this robfed reads up to {version}. Upgrade robfed."
        )


def nest(prefix: str, arrays: Arrays) -> Arrays:
    """Returns the arrays with `prefix/` put before each key."""
    return {f"{prefix}/{key}": value for key, value in arrays.items()}


def unnest(prefix: str, arrays: Arrays) -> Arrays:
    """Returns the arrays whose keys start with `prefix/`, with that removed."""
    start = f"{prefix}/"
    return {key[len(start) :]: value for key, value in arrays.items() if key.startswith(start)}


def write_secret(path: Path, content: bytes) -> None:
    """Writes a file that only its owner can read."""
    path.touch(mode=0o600)
    restrict_to_owner(path)
    with writing(path) as file:
        file.write(content)
