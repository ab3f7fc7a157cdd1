"""Lets a dict hold classes, functions and data frames where a TOML file has their names."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robfed_common.errors import InputError
from robfed_common.settings.plugins import name_object

_CODE_KEYS = ("factory", "function")
_TABLE_KEYS = ("source", "test", "reference", "file", "validation")


def holds_code(value: Any) -> bool:
    """Returns whether a configuration has a class or function, which no other process can load."""
    if isinstance(value, Mapping):
        return any(callable(value.get(key)) for key in _CODE_KEYS) or holds_code([*value.values()])
    return isinstance(value, list | tuple) and any(map(holds_code, value))


@contextmanager
def by_name(config: Any, out: Path) -> Iterator[Any]:
    """Yields the configuration with a name in place of each object.

    Data frames are Parquet files while the run lasts, so that they are read as any table is. Their
    folder is beside `out`, and the same each time, as a resumed run needs.
    """
    scratch = out.absolute().with_name(f".{out.absolute().name}-frames")
    written: list[Path] = []

    def named(value: Any, place: tuple[str, ...]) -> Any:
        key = place[-1] if place else ""
        if key in _CODE_KEYS and callable(value):
            return name_object(".".join(place), value)
        if key in _TABLE_KEYS and hasattr(value, "columns"):
            written.append(file := scratch / f"{'.'.join(place[-2:])}.parquet")
            _write_frame(value, file)
            return str(file)
        if isinstance(value, Mapping) and key != "options":
            return {name: named(each, (*place, str(name))) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [named(each, (*place, str(at))) for at, each in enumerate(value)]
        return value

    try:
        yield named(config, ())
    finally:
        if written:
            shutil.rmtree(scratch, ignore_errors=True)


def _write_frame(frame: Any, file: Path) -> None:
    import duckdb  # it is slow to import

    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with duckdb.connect() as database:
            database.register("frame", frame).table("frame").write_parquet(str(file))
    except duckdb.Error as error:
        raise InputError(f"Cannot take the data frame for {file.stem}: {error}") from error
