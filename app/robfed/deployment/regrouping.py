"""Mends the groups of secure sums after members have come or gone."""

from collections.abc import Collection, Sequence
from pathlib import Path

import tomli_w

from robfed.deployment.containers import write_manifests
from robfed.deployment.membership import roster_lock
from robfed.deployment.record import read_record
from robfed_client import kit as client_kit
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.settings import files
from robfed_server import kit as coordinator_kit
from robfed_server.transport.roster import Roster

Groups = Sequence[Sequence[str]]


def regroup(federation: Path) -> list[Path]:
    """Puts every member in a whole group, and returns the settings files that have changed."""
    read_record(federation)
    home = federation / "coordinator"
    with roster_lock(home):
        settings, members = coordinator_kit.read_settings(home), Roster(home).current()
        plan = settings.plan
        if not plan.privacy.secure_sums:
            raise InputError("These kits have no privacy.secure_sums, and so no groups.")
        if problem := plan.infeasibility(len(members), has_reference="reference" in settings.rows):
            raise InputError(f"The members cannot be grouped: {problem}.")
        groups = mended(
            settings.groups,
            members,
            plan.privacy.group_count(len(members)),
            int(plan.privacy.secure_sums),
        )
        changes: dict[Path, dict[str, object]] = {
            federation / "clients" / name / client_kit.SETTINGS_FILE: {"group": group}
            for group in groups
            if tuple(group) not in settings.groups
            for name in group
        }
        if set(map(tuple, groups)) != set(settings.groups):
            changes[home / coordinator_kit.SETTINGS_FILE] = {"groups": groups}
        # As tables, so that the paths in a kit stay relative. All are read before any is written.
        tables = {path: files.read_toml(path) | change for path, change in changes.items()}
        for path, table in tables.items():
            write_text(path, tomli_w.dumps(table))
        write_manifests(federation)
    return list(changes)


def mended(groups: Groups, members: Collection[str], count: int, size: int) -> list[list[str]]:
    """Returns `count` groups of at least `size`, and moves as few members as that allows."""
    left = sorted(([name for name in group if name in members] for group in groups), key=len)
    kept = left[::-1][:count]
    kept += [[] for _ in range(count - len(kept))]
    for name in sorted(set(members).difference(*kept)):
        min(kept, key=len).append(name)
    while len(smallest := min(kept, key=len)) < size:
        smallest.append(max(kept, key=len).pop())
    return sorted(map(sorted, kept))
