"""Files that are either whole or absent, however the process ends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.errors import InputError

UNFINISHED = ".partial"


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """Writes beside `path`, then renames. With `sync`, the content also outlasts a power cut."""
    draft = path.with_name(path.name + UNFINISHED)
    draft.unlink(missing_ok=True)  # in a kit from elsewhere, it could be a link to any file
    with draft.open("xb") as file:
        yield file
    if sync:
        sync_to_disk(draft)
    draft.replace(path)
    if sync:
        sync_to_disk(path.parent)


def sync_to_disk(*paths: Path) -> None:
    """Of a file, its content; of a folder, the names in it."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def save_arrays(path: Path, arrays: Arrays, *, version: int, sync: bool = True) -> None:
    members: dict[str, Any] = {**arrays, "format": version}  # last, so a cut-off index lacks it
    with replacing(path, sync=sync) as file:
        np.savez(file, allow_pickle=False, **members)


def load_arrays(path: Path, *, version: int) -> Arrays:
    """The zip format's checksums reveal damage."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            if damaged := archive.zip.testzip():  # NumPy stops short of the checksum, if misled
                raise ValueError(f"bad checksum of {damaged}")
            arrays = dict(archive)
        found = int(arrays.pop("format"))
    except FileNotFoundError as error:
        raise InputError(f"There is no file {path}.") from error
    except Exception as error:  # damage surfaces as any of a dozen types, from zipfile and NumPy
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    check_format(path, found, version)
    return arrays


def check_format(path: Path, found: object, version: int) -> None:
    if found not in range(1, version + 1):
        raise InputError(
            f"{path} has format {found}, and this robfed reads up to {version}. Upgrade robfed."
        )


def nest(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{key}": value for key, value in arrays.items()}


def unnest(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {key[len(start) :]: value for key, value in arrays.items() if key.startswith(start)}
