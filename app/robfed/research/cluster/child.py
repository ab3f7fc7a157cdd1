"""The process that makes one run on a worker. Its argument is a folder that holds the job."""

import html
import json
import os
import sys
import threading
from pathlib import Path

import numpy as np

from robfed.config.whole import Config
from robfed.research.cluster.inputs import FILES, SOURCES
from robfed.research.cluster.task import ERROR, RUNS, SETTINGS
from robfed.research.one_run import run_one
from robfed.simulation import downloads
from robfed_common.errors import InputError
from robfed_common.files.storage import load_arrays, save_arrays
from robfed_common.saved_model.model_file import FORMAT
from robfed_common.settings.files import validate


def main(scratch: Path, name: str) -> None:
    """Runs the job in `scratch`, and writes its error, or null, there."""
    threading.Thread(target=_end_with_worker, daemon=True).start()
    os.environ["ROBFED_DATA"] = str(scratch / SOURCES)
    for source in downloads.FILES:  # where a source has a folder, nothing is downloaded
        (scratch / SOURCES / source).mkdir(parents=True, exist_ok=True)
    copy, folder = scratch / FILES, scratch / RUNS / name
    table = json.loads((scratch / SETTINGS).read_bytes())
    try:
        error = run_one((folder, validate(Config, table, origin="configuration", folder=copy)))
    except InputError as refusal:
        error = str(refusal)
    _restore_paths(folder, str(copy))
    (scratch / ERROR).write_text(json.dumps(error and _without(str(copy), error)))


def _end_with_worker() -> None:
    os.read(0, 1)  # the worker holds the other end, and never writes
    os._exit(1)


def _restore_paths(folder: Path, prefix: str) -> None:
    """Rewrites the paths in a run's files to name the caller's files, not the worker's copies.

    The run can then be checked, reported and used on the caller's machine.
    """
    for path in folder.glob("*"):
        if path.suffix in (".html", ".json", ".jsonl", ".toml"):
            path.write_bytes(_without(prefix, path.read_bytes().decode()).encode())
    for path in folder.rglob("model.npz"):
        arrays = load_arrays(path, version=FORMAT)
        if (recipe := _without(prefix, str(arrays["recipe"]))) != str(arrays["recipe"]):
            save_arrays(path, arrays | {"recipe": np.array(recipe)}, version=FORMAT, private=False)


def _without(prefix: str, text: str) -> str:
    for spelling in {prefix, json.dumps(prefix)[1:-1], html.escape(prefix)}:
        text = text.replace(spelling, "")
    return text


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
