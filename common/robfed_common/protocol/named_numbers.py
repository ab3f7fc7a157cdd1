"""Metrics whose names the user's code chooses, as a vector of fixed length.

The names travel as numbers too. So a weighted mean of vectors with the same names, as a secure sum
gives, is again such a vector. In any other mixture the checksum fails.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from robfed_common.arrays import LARGEST_VALUE, Vector
from robfed_common.errors import InputError

MAX_METRICS, MAX_NAME_BYTES = 32, 1020
SIZE = 2 * MAX_METRICS + 4 + MAX_NAME_BYTES

_TAKEN = ("round", "exchanges", "seconds")  # in metrics.jsonl


def to_vector(metrics: Mapping[str, Any]) -> Vector:
    """Returns the values, a flag for each that is defined, a checksum, and the names' bytes."""
    if odd := [name for name in metrics if not _is_name(name)]:
        raise InputError(
            f"{odd[0]!r:.70} cannot name a metric. Use 1 to 60 printable characters, and none of "
            f"{', '.join(_TAKEN)}."
        )
    text = "\n".join(names := sorted(metrics)).encode()
    if len(names) > MAX_METRICS or len(text) > MAX_NAME_BYTES:
        raise InputError(f"Give at most {MAX_METRICS} metrics, with shorter names in all.")
    values = np.full(MAX_METRICS, np.nan)
    for at, name in enumerate(names):
        try:
            values[at] = np.nan if metrics[name] is None else float(metrics[name])
        except (RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"The metric {name} must be one number: {error}.") from error
    is_defined = np.abs(values) < min(LARGEST_VALUE, float(np.finfo(np.float32).max))
    text = text.ljust(MAX_NAME_BYTES, b"\0")
    spelled = np.frombuffer(zlib.crc32(text).to_bytes(4) + text, np.uint8)
    return np.concatenate([np.where(is_defined, values, 0), is_defined, spelled])


def from_vector(vector: Vector) -> dict[str, float | None]:
    """Returns the metrics in a finite vector, or none if `to_vector` cannot have made it."""
    values, defined, spelled = np.split(vector.astype(float), [MAX_METRICS, 2 * MAX_METRICS])
    content = spelled.round().clip(0, 255).astype(np.uint8).tobytes()
    if content[:4] != zlib.crc32(content[4:]).to_bytes(4):
        return {}
    names = content[4:].rstrip(b"\0").decode(errors="replace").split("\n")
    return {
        name: float(value / share) if share > 1e-6 else None
        for name, value, share in zip(names, values, defined, strict=False)
        if _is_name(name)
    }


def checked(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    """Returns the user's metrics as they would arrive from a site."""
    return from_vector(to_vector(metrics))


def _is_name(name: object) -> bool:
    is_text = isinstance(name, str) and 0 < len(name) <= 60 and name.isprintable()
    return is_text and name not in _TAKEN
