"""The process that makes one run on a worker."""

import html
import json
import os
from pathlib import Path

import numpy as np

from robfed.research.cluster.inputs import FILES, SOURCES
from robfed.research.cluster.task import RUNS
from robfed.research.one_run import run_one
from robfed.simulation import downloads
from robfed_common.files.storage import load_arrays, save_arrays
from robfed_common.saved_model.model_file import FORMAT


def main(place: str, name: str, settings: str) -> str | None:
    """Makes a run from the inputs in the folder `place`, and returns what went wrong, or None."""
    os.chdir(scratch := Path(place))
    os.environ["ROBFED_DATA"] = str(scratch / SOURCES)
    for source in downloads.FILES:  # where a source has a folder, nothing is downloaded
        (scratch / SOURCES / source).mkdir(parents=True, exist_ok=True)
    copy, folder = str(scratch / FILES), scratch / RUNS / name
    error = run_one(str(folder), json.loads(settings), copy)
    _restore_paths(folder, copy)
    return error and _without(copy, error)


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
