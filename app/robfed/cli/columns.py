"""`robfed columns` and `robfed queue columns`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from robfed.cli.options import Overrides
from robfed_common.errors import InputError
from robfed_common.text import printable, some_names

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def columns(
    config: Annotated[str, typer.Argument(help="A configuration that names its sites' files.")],
    as_json: AsJson = False,
    overrides: Overrides = None,
) -> None:
    """List the columns of a configuration's files, with their kinds."""
    from robfed.cli.logs import show_logs
    from robfed.config.data import SOURCE_NAMES
    from robfed.config.loading import load_config
    from robfed_client.reading.kinds import column_kinds

    show_logs()
    loaded = load_config(config, overrides or [])
    tables, source = loaded.data.tables(), loaded.data.source
    files = {site.name: (site.file, tables.amended(site)) for site in loaded.clients.sites}
    if not files and source and source not in SOURCE_NAMES:
        files = {Path(source).name: (Path(source), tables)}
    if not files or loaded.task.reads_datasets:
        raise InputError(f"{config} names no table, in clients.sites or data.source.")
    show({name: column_kinds(*each, is_wanted=bool) for name, each in files.items()}, as_json)


def show(offered: Mapping[str, Mapping[str, str]], as_json: bool) -> None:
    """Prints a line for each column and kind, with the sites that have it."""
    if as_json:
        print(json.dumps({"format": 1, "sites": offered}, indent=2))
        return
    from robfed_common.data.spelling import column_key

    spellings: dict[str, str] = {}
    holders: dict[str, dict[str, set[str]]] = {}
    for site, kinds in offered.items():
        for name, kind in kinds.items():
            spelled = spellings.setdefault(column_key(name), printable(name))
            holders.setdefault(spelled, {}).setdefault(kind, set()).add(site)
    width = min(max(map(len, holders), default=0), 40)
    for name, by_kind in holders.items():
        for kind, sites in by_kind.items():
            where = (
                f"all {len(sites):,}" if len(sites) == len(offered) > 1 else some_names(sites, 8)
            )
            print(f"{name:{width}}  {kind:10}  {where}")
