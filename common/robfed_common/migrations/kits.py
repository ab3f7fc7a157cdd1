"""Earlier formats of the kits' settings.

Format 1 has no `[end]`. There, a file is whole if it has the table that was always written last.
A key that an old kit lacks, such as `min_count`, takes today's default.
"""

from pathlib import Path
from typing import Any

from robfed_common.data.reading_hashes import reading_hashes
from robfed_common.data.settings import TableSettings
from robfed_common.protocol.allowance import ANY
from robfed_common.settings import files

Table = dict[str, Any]

# Format 1 does not say what its plan calls for. So its site answers any request, except on a
# minibatch of one or two rows.
_UNKNOWN_PLAN = {"requests": {ANY: 10**9}, "batch_sizes": [3, 10**9]}


def client_from_format_1(kit: Table, path: Path) -> Table:
    return _ended(kit | {"allowance": _UNKNOWN_PLAN}, "target", "pipeline", "rule", "kind")


def record_from_format_1(record: Table, path: Path) -> Table:
    record["newcomer"] = record.get("newcomer", {}) | {"allowance": _UNKNOWN_PLAN}
    record["newcomer"].pop("format", None)
    return _ended(record, "newcomer", "target", "pipeline", "rule", "kind")


def coordinator_from_format_1(kit: Table, path: Path) -> Table:
    """Takes in `rows.toml`. A kit without one is taken to have read its rows as it now says."""
    if (beside := path.with_name("rows.toml")).exists():
        kit["read_with"] = files.read_toml(beside)["hashes"]
    else:
        data = kit.get("plan", {}).get("data", {})
        tables = files.validate(TableSettings, data, origin=str(path), folder=path.parent)
        kit["read_with"] = reading_hashes(tables)
    # Provisioning drew a seed of 63 bits for all runs. Now each run draws its own.
    if (defense := kit.get("plan", {}).get("defense", {})).get("seed", 0) >= 2**40:
        del defense["seed"]
    return _ended(kit, "plan", "output", "report")


def _ended(table: Table, *last_key: str) -> Table:
    place: Any = table
    for key in last_key:
        place = place.get(key, {})
    return table if place == {} else table | {files.END: {}}
