"""The kits that share a process in a local run, as one throw-away file.

A folder for each would take 60,000 files and folders for 10,000 clients, and minutes to write.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from robfed.simulation.shared_rows import Address, SharedRows
from robfed_client.kit import ClientKit
from robfed_client.settings import ClientSettings
from robfed_common.files.storage import write_secret
from robfed_common.settings.files import validate
from robfed_common.wire.identity import Identity


def write_bundle(
    path: Path, members: Sequence[tuple[ClientKit, Identity]], rows: Mapping[str, Address]
) -> None:
    """Writes the members' settings and identities to one secret file, with where their rows lie."""
    entries = [
        {
            "settings": kit.settings.model_dump(mode="json", exclude_none=True),
            "shards": {name: rows[name] for name in kit.shards},
            "identity": [pem.decode() for pem in vars(identity).values()],
        }
        for kit, identity in members
    ]
    write_secret(path, json.dumps(entries).encode())


def read_bundle(path: Path) -> Iterator[tuple[ClientKit, Identity]]:
    """Yields each member's kit, with its shards loaded, and its identity."""
    rows = SharedRows()
    for entry in json.loads(path.read_bytes()):
        settings = validate(ClientSettings, entry["settings"], origin=str(path), folder=path.parent)
        shards = {name: rows.open(address) for name, address in entry["shards"].items()}
        yield ClientKit(settings, shards), Identity(*map(str.encode, entry["identity"]))
