"""DuckDB, set up to touch nothing but the file that it is given."""

import glob
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect() -> "DuckDBPyConnection":
    """Opens an in-memory database that loads no extensions and writes no temporary files."""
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
    """Escapes a path so that it matches only the local file. DuckDB takes patterns and URLs."""
    return glob.escape(str(path.resolve()))
