"""Lets a simulation that an earlier release began go on with the rows that it was dealt."""

import json
from pathlib import Path

from robfed.config.data import Dirichlet, DirichletMix
from robfed.config.whole import Config
from robfed_common.files.storage import write_text
from robfed_server.run.folder import read_json


def with_partition_as_begun(config: Config, folder: Path) -> Config:
    """Reads `dirichlet` as `dirichlet-mix` in a run that began when the name meant that.

    Such a run's stored partition lacks `min_rows`. Its `run.json` is given today's name for it.
    """
    partition, path = config.data.partition, folder / "run.json"
    if not isinstance(partition, Dirichlet | DirichletMix) or not path.exists():
        return config
    match record := read_json(path):
        case {"settings": {"data": {"partition": {"kind": "dirichlet", "min_rows": _}}}}:
            return config
        case {"settings": {"data": {"partition": {"kind": "dirichlet"} as stored}}}:
            stored["kind"] = "dirichlet-mix"
            write_text(path, json.dumps(record))
        case {"settings": {"data": {"partition": {"kind": "dirichlet-mix"}}}}:
            pass
        case _:
            return config
    data = config.data.model_copy(update={"partition": DirichletMix(alpha=partition.alpha)})
    return config.model_copy(update={"data": data})


def was_dealt_by_row(folder: Path) -> bool:
    """Returns whether a run began when a source was dealt row by row, whatever its `data.group`."""
    path = folder / "run.json"
    return path.exists() and "keeps_state" not in read_json(path)
