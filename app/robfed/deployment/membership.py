"""Adds, approves and revokes members."""

from collections.abc import Collection, Mapping
from pathlib import Path

from filelock import FileLock

from robfed.deployment.authority import Authority
from robfed.deployment.containers import write_manifests
from robfed.deployment.kits import save_client_kit, write_invitation
from robfed.deployment.record import is_federation, read_record
from robfed_client.kit import SETTINGS_FILE, ClientKit
from robfed_client.privacy.partners import REVOKED_FILE, Revoked, read_revoked
from robfed_client.settings import ClientSettings
from robfed_client.site.invitation import SigningRequest, is_invitation
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.files.windows import check_folder_names
from robfed_common.fingerprints import as_fingerprint
from robfed_common.settings import files
from robfed_common.text import printable, some_names
from robfed_server.kit import read_settings
from robfed_server.transport.roster import Roster, fingerprint, write_roster


def add_member(federation: Path, name: str, *, invite: bool = False) -> Path:
    """Writes a kit for a new member, and returns its folder.

    A revoked member keeps its settings and rows, and gets a new key. With `invite`, or in a
    federation that invites, the kit has no key, and its site is a member once it is approved.
    """
    record = read_record(federation)
    table = record.newcomer.model_dump() | {"name": name}
    settings = files.validate(ClientSettings, table, origin="new member", folder=federation)
    check_folder_names([name])
    authority = Authority.load(federation / "authority")
    home, kit = federation / "coordinator", federation / "clients" / name
    with roster_lock(home):
        members = _without(home, name)
        write_invitation(kit, authority)
        if not (kit / SETTINGS_FILE).exists():
            save_client_kit(ClientKit(settings, {}), kit)
        _list_revoked(kit, read_revoked(home))
        if invite or record.invites:
            for stale in "cert.pem", "key.pem":
                (kit / stale).unlink(missing_ok=True)
        else:
            identity = authority.issue_client(name)
            identity.save(kit)
            _enrol(federation, members, name, identity.certificate)
    return kit


def invited(federation: Path, members: Collection[str]) -> list[str]:
    """Returns the names of the sites whose invitation has not been approved yet."""
    kits = federation.glob("clients/*")
    return sorted(kit.name for kit in kits if kit.name not in members and is_invitation(kit))


def approve_request(federation: Path, request: SigningRequest, confirmed: str) -> Path:
    """Makes an invited site a member, and returns the file of the certificate to send it.

    `confirmed` is the request's fingerprint, as the site's operator has given it by other means.
    """
    read_record(federation)
    name, home = request.name, federation / "coordinator"
    if name not in {kit.parent.name for kit in federation.glob("clients/*/ca.pem")}:
        raise InputError(
            f"{printable(name, 60)} has no kit in {federation / 'clients'}. Invite it first, with "
            "`robfed member add --invite`."
        )
    if as_fingerprint(confirmed) != request.fingerprint:
        raise InputError(
            f"That is not the fingerprint of this request from {name}. Check it with that site's "
            "operator. If they have another, this request is not theirs."
        )
    certificate = Authority.load(federation / "authority").certify_client(name, request.key)
    with roster_lock(home):
        members, file = _without(home, name), federation / "clients" / name / "cert.pem"
        file.with_name("key.pem").unlink(missing_ok=True)
        write_text(file, certificate.decode())
        _enrol(federation, members, name, certificate)
    return file


def revoke_member(folder: Path, name: str) -> str | None:
    """Removes a member from the roster, and returns why too few are left, if they are.

    `folder` is the federation's, or a coordinator's kit. Every kit in it gets the list of revoked
    certificates, by which a site refuses to share a mask with one.
    """
    home = folder / "coordinator" if is_federation(folder) else folder
    settings = read_settings(home)
    with roster_lock(home):
        members = dict(Roster(home).current())
        if name not in members:
            known = some_names(members)
            raise InputError(f"{printable(name, 60)} is not a member. The members are: {known}.")
        revoked = (*read_revoked(home), members.pop(name))
        write_roster(home, members)
        for kit in (home, *folder.glob("clients/*/")):
            _list_revoked(kit, revoked)
        if is_federation(folder):
            write_manifests(folder)
    return settings.plan.infeasibility(len(members), has_reference="reference" in settings.rows)


def _without(home: Path, name: str) -> Mapping[str, str]:
    """Returns the members, and refuses a name that one of them has."""
    members = Roster(home).current()
    if taken := [member for member in members if member.lower() == name.lower()]:
        raise InputError(f"{taken[0]} is a member already. To give it a new key, revoke it first.")
    return members


def _enrol(federation: Path, members: Mapping[str, str], name: str, certificate: bytes) -> None:
    write_roster(federation / "coordinator", {**members, name: fingerprint(certificate)})
    write_manifests(federation)


def _list_revoked(kit: Path, certificates: tuple[str, ...]) -> None:
    if certificates:
        write_text(kit / REVOKED_FILE, files.to_toml(Revoked(certificates=certificates)))


def roster_lock(home: Path) -> FileLock:
    """Returns the lock that guards the roster.

    Without it, an addition could write back a member that has just been revoked.
    """
    return FileLock(home / ".members.lock")
