"""DuckDB, set up to touch nothing but the file that it is given."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect() -> "DuckDBPyConnection":
    import duckdb

    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    database.execute("SET enable_progress_bar = false")
    return database


def literal(path: Path) -> str:
    """DuckDB takes a path as a pattern or a URL; this one matches the local file alone."""
    return glob.escape(str(path.resolve()))
