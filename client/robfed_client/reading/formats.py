"""The kinds of file that are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from robfed_common.errors import InputError

Format = Literal["archive", "parquet", "text", "workbook"]

_FORMATS: dict[str, Format] = {".npz": "archive", ".parquet": "parquet", ".pq": "parquet"}
_FORMATS |= dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "workbook")
_UNREAD = {".7z", ".bz2", ".gz", ".json", ".jsonl", ".npy", ".pickle", ".pkl", ".xz", ".zip"}


@contextmanager
def opening(path: Path) -> Iterator[Format]:
    """Provides a file's format, by its suffix, and turns a failure to read it into `InputError`."""
    suffix = path.suffix.lower()
    try:
        path.open("rb").close()
        if suffix in _UNREAD:
            raise InputError(
                f"{path}: {suffix} files are not read. Save it as CSV, TSV, Parquet, xlsx or npz."
            )
        yield _FORMATS.get(suffix, "text")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
