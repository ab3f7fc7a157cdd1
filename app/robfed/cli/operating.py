"""`robfed status` and `robfed member`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from robfed.cli.options import Dial, Insecure

commands = typer.Typer()
member = typer.Typer(help="Add, revoke or readmit a client.", no_args_is_help=True)
commands.add_typer(member, name="member")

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
    folder: Annotated[Path, typer.Argument(help="The folder that `robfed provision` wrote.")],
    name: Name,
) -> None:
    """Write a kit for a new client, or a new key for a revoked one."""
    from robfed.deployment.membership import add_member

    print(f"Wrote {add_member(folder, name)}. {_spread(folder)}", file=sys.stderr)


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
