"""Changes a site's policy file. The page and `robfed policy` both do it through here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from robfed_client.privacy.policy import Policy
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.settings import files


def amend_policy(path: Path, changes: Mapping[str, Any]) -> Policy:
    """Sets keys such as `columns` or `data.factors` in a policy, and removes those set to None.

    It creates the file if need be, and keeps all else in it, comments too. Nothing is written
    unless the result is a valid policy.
    """
    if path.exists():
        files.read_toml(path)  # it says what is wrong with a file that cannot be read
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    for key, value in changes.items():
        *parents, last = key.split(".")
        table: Any = document
        for name in parents:
            if not isinstance(table := table.setdefault(name, {}), dict):
                raise InputError(f"Cannot set {key}: {name} is not a table in {path}.")
        if value is None:
            table.pop(last, None)
        elif last not in table or table[last] != value:
            table[last] = value
    policy = files.validate(Policy, document.unwrap(), origin=str(path), folder=path.parent)
    write_text(path.resolve(), tomlkit.dumps(document) or "format = 1\n")
    return policy
