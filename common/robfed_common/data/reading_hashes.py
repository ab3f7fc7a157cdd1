"""Checks whether two kits read the same table in the same way."""

import hashlib
import json
from collections.abc import Iterable

from robfed_common.data.settings import Amendments, TableSettings
from robfed_common.data.spelling import column_key

# The `[data]` keys that say what a table means, and that take effect where it is read. The others
# describe one site's file, or take effect at the coordinator.
_KEYS = {"label_type", "labels", "use", "ignore", "categorical", "missing", "group"}
_KEYS |= {"where", "derive"}
_AMENDMENTS = set(Amendments.model_fields)


def reading_hashes(tables: TableSettings) -> tuple[str, ...]:
    """Returns `KEY=HASH` for the label, and for each other key that is set."""
    values = tables.model_dump(mode="json", include=_KEYS | _AMENDMENTS, exclude_defaults=True)
    values["label"] = column_key(tables.label or "")
    return tuple(
        f"{key}={hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]}"
        for key, value in values.items()
    )


def differing_keys(tables: TableSettings, hashes: Iterable[str]) -> list[str]:
    """Returns the `[data]` keys in which a site's hashes differ from `tables`.

    A site may have its own amendments, so an amendment differs only if the site has none of that
    kind.
    """
    ours, theirs = (
        dict(entry.partition("=")[::2] for entry in each)
        for each in (reading_hashes(tables), hashes)
    )
    keys = {key for key in ("label", *_KEYS) if ours.get(key) != theirs.get(key)}
    return [f"data.{key}" for key in sorted(keys | (_AMENDMENTS & (ours.keys() - theirs.keys())))]
