"""A checkpoint's file. Arrays are members of an npz archive, and all else is JSON in `facts`."""

import json
import zlib
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.errors import InputError
from robfed_common.files.storage import load_versioned_arrays, save_arrays
from robfed_common.migrations import upgraded
from robfed_common.migrations.checkpoints import has_checksum
from robfed_common.protocol.briefing import Briefing, Slot

FORMAT = 3

# What each `Stateful` saved, by its key.
Checkpoint: TypeAlias = dict[str, Any]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    arrays: Arrays = {}
    facts = json.dumps(_without_arrays(checkpoint, "", arrays), default=np.generic.item)
    arrays = {"facts": np.frombuffer(facts.encode(), np.uint8), **arrays}
    save_arrays(path, arrays | {"checksum": np.array(_checksum(arrays))}, version=FORMAT)


def read_checkpoint(path: Path) -> Checkpoint:
    version, arrays = load_versioned_arrays(path, version=FORMAT)
    if has_checksum(version) and not np.array_equal(arrays.pop("checksum", ()), _checksum(arrays)):
        raise InputError(f"{path} has been edited since it was written. Restore it.")
    try:
        checkpoint = dict(json.loads(arrays.pop("facts").tobytes()))
        for key, array in arrays.items():
            *parents, last = key.split("/")
            place = checkpoint
            for parent in parents:
                place = place.setdefault(parent, {})
            place[last] = array if array.ndim else array.item()
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is no checkpoint. Restore it.") from error
    return upgraded("checkpoint", version, checkpoint, path)


def saved_briefing(checkpoint: Checkpoint) -> Briefing:
    saved = checkpoint["briefing"]
    slots = tuple(Slot(**slot) for slot in saved["slots"])
    return Briefing(saved["run"], saved["schema"], saved["total_rows"], slots)


def _checksum(arrays: Arrays) -> int:
    """Returns a checksum of all the arrays together.

    The archive's own checksums do not serve, since any program that rewrites it makes them anew.
    """
    checksum = 0
    for key, array in sorted(arrays.items()):
        checksum = zlib.crc32(ascii((key, array.dtype.str, array.shape)).encode(), checksum)
        checksum = zlib.crc32(array.ravel().view(np.uint8).data, checksum)
    return checksum


def _without_arrays(tree: dict[str, Any], prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Returns the tree without its arrays, which it moves to `arrays` under their paths."""
    rest = {}
    for key, value in tree.items():
        if isinstance(value, np.ndarray):
            arrays[prefix + key] = value
        elif isinstance(value, dict):
            rest[key] = _without_arrays(value, f"{prefix}{key}/", arrays)
        else:
            rest[key] = value
    return rest
