"""`robfed site` and `robfed policy`."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from robfed.cli.options import Overrides

if TYPE_CHECKING:
    from robfed_client.site.station import Launch

commands = typer.Typer()

SITE_PORT = "7481"


@commands.command()
def site(
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For all that the site keeps. Default: in your profile."),
    ] = None,
    web: Annotated[str, typer.Option(metavar="PORT", help="0 is any free port.")] = SITE_PORT,
    factory: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="The code of a custom task.")
    ] = None,
) -> None:
    """Run a site from a page in your browser. The kit and the file are chosen there."""
    from robfed.cli.logs import show_logs
    from robfed.web.site import attend, opened_station
    from robfed_client.site.station import Launch

    show_logs()
    folder = out or _profile() / "site"
    with opened_station(folder, Launch(folder, factory, on_report=write_results)) as station:
        attend(station, web)


def write_results(folder: Path, inputs: Sequence[Path | None]) -> None:
    """Writes the tables and the page of the report that a site has been sent."""
    from robfed.site_report import showing  # only now, so that a site starts without the templates

    showing.write_results(folder, inputs)


def join_with_page(launch: "Launch", web: str, *, kit: Path, **files: Path | None) -> NoReturn:
    """Runs `robfed join --web`. Files that the command does not name stay as the page left them."""
    from robfed.web.site import attend, opened_station

    # Not in --out, which is the kit by default, and so was written by someone else.
    places = b"\0".join(bytes(path.resolve()) for path in (kit, launch.out))
    folder = _profile() / "kits" / hashlib.sha256(places).hexdigest()[:16]
    with opened_station(folder, launch) as station:
        named = {role: path.resolve() for role, path in files.items() if path}
        station.open_kit(kit, **named)
        if station.is_new and station.has_certificate and station.has_rows:
            station.connect()
        attend(station, web)


@commands.command()
def policy(
    file: Annotated[Path, typer.Argument(help="A site's policy. It is created if need be.")],
    overrides: Overrides = None,
) -> None:
    """Change a site's policy, as its page does, and check it."""
    from robfed.config.assignments import parse_override
    from robfed_client.privacy.policy_file import amend_policy

    amend_policy(file, dict(map(parse_override, overrides or ())))
    print(f"{file} is a valid policy. A site that stays reads it for each run.", file=sys.stderr)


def _profile() -> Path:
    return Path(typer.get_app_dir("robfed", roaming=False))
