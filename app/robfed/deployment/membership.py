"""Adds and revokes members. Of the other kits, only the coordinator's roster changes."""

from pathlib import Path

from filelock import FileLock

from robfed.deployment.authority import Authority
from robfed.deployment.containers import write_manifests
from robfed.deployment.kits import save_client_kit
from robfed.deployment.record import is_federation, read_record
from robfed_client.kit import SETTINGS_FILE, ClientKit
from robfed_client.settings import ClientSettings
from robfed_common.errors import InputError
from robfed_common.files.windows import check_folder_names
from robfed_common.settings import files
from robfed_common.text import printable, some_names
from robfed_server.kit import read_settings
from robfed_server.transport.roster import Roster, fingerprint, write_roster


def add_member(federation: Path, name: str) -> Path:
    """Adds a member, and returns the folder of its kit.

    A revoked member keeps its settings and rows, and gets a new key.
    """
    table = read_record(federation).newcomer.model_dump() | {"name": name}
    settings = files.validate(ClientSettings, table, origin="new member", folder=federation)
    check_folder_names([name])
    if settings.privacy.secure_sums and not (federation / "clients" / name).exists():
        raise InputError("The groups of secure sums are fixed in every kit. Provision again.")
    authority = Authority.load(federation / "authority")
    home, kit = federation / "coordinator", federation / "clients" / name
    with _lock(home):
        members = Roster(home).current()
        if taken := [member for member in members if member.lower() == name.lower()]:
            raise InputError(
                f"{taken[0]} is a member already. To give it a new key, revoke it first."
            )
        kit.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (kit / SETTINGS_FILE).exists():
            save_client_kit(ClientKit(settings, {}), kit)
        identity = authority.issue_client(name)
        identity.save(kit)
        write_roster(home, {**members, name: fingerprint(identity.certificate)})
        write_manifests(federation)
    return kit


def revoke_member(folder: Path, name: str) -> str | None:
    """Removes a member from the roster, and returns why too few are left, if they are.

    `folder` is the federation's, or a coordinator's kit.
    """
    home = folder / "coordinator" if is_federation(folder) else folder
    settings = read_settings(home)
    with _lock(home):
        members = dict(Roster(home).current())
        if members.pop(name, None) is None:
            known = some_names(members)
            raise InputError(f"{printable(name, 60)} is not a member. The members are: {known}.")
        write_roster(home, members)
        if is_federation(folder):
            write_manifests(folder)
    return settings.plan.infeasibility(len(members), has_reference="reference" in settings.rows)


def _lock(home: Path) -> FileLock:
    """Returns the lock that guards the roster.

    Without it, an addition could write back a member that has just been revoked.
    """
    return FileLock(home / ".members.lock")
