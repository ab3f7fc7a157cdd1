"""Writes a report's file."""

from collections.abc import Sequence
from pathlib import Path

from robfed.report.page import SIGNATURE, render
from robfed.report.record import Run, distinct_names
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text

MAX_RUNS = 24


def write_report(folders: Sequence[Path], out: Path | None = None) -> Path:
    """Writes the report of one or more runs, and returns its path.

    It replaces an earlier report, and no other file.
    """
    if len(folders) > MAX_RUNS:
        raise InputError(
            f"{len(folders)} runs are over the limit of {MAX_RUNS} on a page. Choose among them."
        )
    runs = list(map(Run.load, folders, distinct_names(folders)))
    out = out or (folders[0] / "report.html" if len(folders) == 1 else Path("comparison.html"))
    try:
        if out.exists() and not _is_report(out):
            raise InputError(f"{out} exists and is not a report. Choose another file with --out.")
        out.parent.mkdir(parents=True, exist_ok=True)
        write_text(out, render(runs))
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. See --out.") from error
    return out


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1000)
    return not start or SIGNATURE.encode() in start
