"""`robfed check`."""

from pathlib import Path
from typing import Annotated

import typer

from robfed.cli.options import Overrides
from robfed_common.errors import InputError


def check(
    source: Annotated[str, typer.Argument(help="A configuration, or a client's kit.")],
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With a kit: this site's rows.")
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With a kit: this site's validation rows.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With a kit: this site's own limits.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Look for data that would be misread, withheld or refused. Trains nothing, dials nobody."""
    from robfed.cli.logs import show_logs

    show_logs()
    if Path(source).is_dir():
        if data is None or overrides:
            raise InputError("To check a site's file against its kit, give --data and no --set.")
        from robfed_client.site.checking import check_file

        checked = check_file(Path(source), data, validation, policy)
        _show(checked.findings)
        if checked.failure:
            raise checked.failure
    elif data or validation or policy:
        raise InputError(
            f"--data, --validation and --policy go with a client's kit, and {source} is no folder."
        )
    else:
        _show(_across_sites(source, overrides or []))


def _show(findings: list[str]) -> None:
    for finding in findings:
        print(finding)
    print(f"{len(findings):,} finding{'s' * (len(findings) != 1)}.")


def _across_sites(source: str, overrides: list[str]) -> list[str]:
    from robfed.config.loading import load_config
    from robfed.simulation.checking import findings

    return findings(load_config(source, overrides))
