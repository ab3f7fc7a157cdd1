"""`robfed status`, `robfed member` and `robfed keys`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from robfed.cli.options import Dial, Insecure

commands = typer.Typer()
member = typer.Typer(help="Add, approve, revoke or readmit a client.", no_args_is_help=True)
commands.add_typer(member, name="member")

Federation = Annotated[Path, typer.Argument(help="The folder that `robfed provision` wrote.")]
Name = Annotated[str, typer.Argument(help="The client's name.")]


@commands.command()
def status(
    kit: Annotated[Path, typer.Argument(help="The coordinator's kit. A client's shows itself.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Print nothing; exit 1 unless this kit is on line.")
    ] = False,
    coordinator: Dial = None,
    insecure: Insecure = False,
) -> None:
    """Show the round, the metrics and every client's state, from a live coordinator."""
    from robfed.deployment.console import Console, as_lines, as_table

    console = Console.open(kit, coordinator, insecure=insecure)
    if check:
        console.check()
    elif as_json:
        print(json.dumps(as_table(console.status()), indent=2))
    else:
        print(*as_lines(console.status()), sep="\n")


@member.command()
def add(
    folder: Federation,
    name: Name,
    invite: Annotated[
        bool, typer.Option("--invite", help="Let the site make its own key.")
    ] = False,
) -> None:
    """Write a kit for a new client, or a new key for a revoked one."""
    from robfed.deployment.membership import add_member
    from robfed_client.kit import read_settings

    kit = add_member(folder, name, invite=invite)
    has_key = (kit / "key.pem").exists()
    next_step = _spread(folder) if has_key else "Its site answers with `robfed member request`."
    print(f"Wrote {kit}. {next_step}", file=sys.stderr)
    if (settings := read_settings(kit)).privacy.secure_sums and not settings.group:
        print("Once it is a member, give it a group with `robfed member regroup`.", file=sys.stderr)


@member.command()
def request(kit: Annotated[Path, typer.Argument(help="This site's invitation.")]) -> None:
    """At an invited site: make its key, and a request for its certificate."""
    from robfed_client.site.invitation import REQUEST_FILE, make_request

    print(make_request(kit).fingerprint)
    print(
        f"Send {kit / REQUEST_FILE} to whoever invited you, and tell them the fingerprint above by "
        f"other means. Put the cert.pem that you get back in {kit}.",
        file=sys.stderr,
    )


@member.command()
def approve(
    folder: Federation,
    file: Annotated[Path, typer.Argument(help="The site's request.pem.")],
    fingerprint: Annotated[str, typer.Option(help="As the site's operator has told it to you.")],
) -> None:
    """Sign an invited site's request, and make it a member."""
    from robfed.deployment.membership import approve_request
    from robfed_client.site.invitation import SigningRequest

    certificate = approve_request(folder, SigningRequest.read(file.read_bytes()), fingerprint)
    print(f"Send {certificate} to the site. {_spread(folder)}", file=sys.stderr)


@member.command()
def regroup(folder: Federation) -> None:
    """Mend the groups of secure sums, after members have come or gone."""
    from robfed.deployment import regrouping

    changed = regrouping.regroup(folder)
    for file in changed:
        print(file)
    advice = "Copy each of these files into its machine's kit, and start a new run."
    print(advice if changed else "The groups are whole.", file=sys.stderr)


@commands.command()
def keys(
    kit: Annotated[Path, typer.Argument(help="This client's kit.")],
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FINGERPRINT", help="Trust this key of a partner, and no other."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="As for `join`.")] = None,
    policy: Annotated[Path | None, typer.Option(metavar="FILE", help="As for `join`.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="As for `join`.")] = None,
    insecure: Insecure = False,
) -> None:
    """Show the fingerprints of this site's key for masks and of its partners'."""
    from robfed_client.site.joining import open_keyring
    from robfed_common.text import printable
    from robfed_common.wire.identity import load_identity

    keyring = open_keyring(kit, None if insecure else load_identity(kit), out or kit, policy, data)
    for name, _, fingerprint in (each.partition("=") for each in accept or ()):
        keyring.partners.accept(name, fingerprint)
    print(f"{keyring.fingerprint}  {keyring.name} (this site)")
    for name, fingerprint in sorted(keyring.partners.pins().keys.items()):
        print(f"{fingerprint}  {printable(name, 60)}")
    if whole := keyring.partners.group_fingerprint(keyring.fingerprint):
        print(f"{whole}  (the group of the latest run)")


@member.command()
def revoke(
    folder: Annotated[
        Path,
        typer.Argument(help="The folder that `robfed provision` wrote, or a coordinator's kit."),
    ],
    name: Name,
) -> None:
    """Stop accepting a client's certificate."""
    from robfed.deployment.membership import revoke_member
    from robfed.deployment.record import is_federation

    infeasibility = revoke_member(folder, name)
    elsewhere = "If this kit is a copy, revoke it in the provisioned folder too."
    next_step = _spread(folder) if is_federation(folder) else elsewhere
    print(f"Revoked {name}. {next_step}", file=sys.stderr)
    print(
        "Send the sites revoked.toml for their kits, so that none masks with that key.",
        file=sys.stderr,
    )
    if infeasibility:
        print(
            f"Too few members are left to go on, until you add one: {infeasibility}.",
            file=sys.stderr,
        )


@member.command()
def readmit(
    kit: Annotated[Path, typer.Argument(help="The coordinator's kit.")],
    name: Name,
    coordinator: Dial = None,
    insecure: Insecure = False,
) -> None:
    """Make a live coordinator hear an excluded client again."""
    from robfed.deployment.console import Console

    Console.open(kit, coordinator, insecure=insecure).readmit(name)
    print(f"{name} takes part again from the next round.", file=sys.stderr)


def _spread(federation: Path) -> str:
    return (
        f"If the coordinator runs from a copy of its kit, copy "
        f"{federation}/coordinator/members.toml there; it needs no restart."
    )
