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
    overrides: Overrides = None,
) -> None:
    """Look for data that would be misread. Trains nothing, and dials nobody."""
    from robfed.cli.logs import show_logs

    show_logs()
    if Path(source).is_dir():
        if data is None or overrides:
            raise InputError("To check a site's file against its kit, give --data and no --set.")
        findings = _at_site(Path(source), data)
    elif data is None:
        findings = _across_sites(source, overrides or [])
    else:
        raise InputError(f"--data goes with a client's kit, and {source} is no folder.")
    for finding in findings:
        print(finding)
    print(f"{len(findings):,} finding{'s' * (len(findings) != 1)}.")


def _at_site(kit: Path, file: Path) -> list[str]:
    from robfed_client.kit import read_settings
    from robfed_common.data.profile import describe
    from robfed_common.data.reading import read_table

    settings = read_settings(kit)
    if settings.task.reads_datasets:
        raise InputError("Only the problem's code can read this. Use `robfed join --preview`.")
    records = read_table(file, settings.data)
    describe(records)  # refuses what joining would
    return list(records.inspection.findings)


def _across_sites(source: str, overrides: list[str]) -> list[str]:
    from robfed.configuration import load_config
    from robfed.simulation.dataset import build_dataset
    from robfed.simulation.roles import Roles

    config = load_config(source, overrides)
    dataset = build_dataset(config, Roles.of(config.clients, config.seed))
    return [*dataset.align(config).warnings, *dataset.unshared_findings()]
