"""Whether two kits read the same table in the same way."""

import hashlib
import json
from collections.abc import Iterable

from robfed_common.config.tables import TableSettings
from robfed_common.data.spelling import column_key

# The `[data]` keys that say what a table means, and that take effect where it is read. The others
# describe one site's file, or take effect at the coordinator.
_KEYS = {"labels", "ignore", "categorical", "missing", "group"}


def reading_hashes(tables: TableSettings) -> tuple[str, ...]:
    """`KEY=HASH` for the label, and for each other key that is set."""
    values = tables.model_dump(mode="json", include=_KEYS, exclude_defaults=True)
    values["label"] = column_key(tables.label or "")
    return tuple(
        f"{key}={hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]}"
        for key, value in values.items()
    )


def differing_keys(tables: TableSettings, hashes: Iterable[str]) -> list[str]:
    keys = {entry.partition("=")[0] for entry in set(reading_hashes(tables)) ^ set(hashes)}
    return [f"data.{key}" for key in sorted(keys & {"label", *_KEYS})]
