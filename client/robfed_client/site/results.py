"""The files that a run leaves at a site."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TypeAlias

REPORT_FILE = "report.json"

# Is called with a folder that has just got its report, and with the site's own input files.
OnReport: TypeAlias = Callable[[Path, Sequence[Path | None]], None]


@contextmanager
def keeping(results: Sequence[Path]) -> Iterator[None]:
    """Keeps a copy of each earlier result that the run replaces, with its date in its name."""
    copies = {}
    for file in filter(Path.exists, results):
        written = datetime.fromtimestamp(file.stat().st_mtime)
        copies[file] = file.with_stem(f"{file.stem}-{written:%Y%m%d-%H%M%S-%f}")
        shutil.copy2(file, copies[file])
    try:
        yield
    finally:
        for file, copy in copies.items():
            if file.exists() and file.read_bytes() == copy.read_bytes():
                copy.unlink()
