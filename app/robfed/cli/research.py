"""`robfed sweep` and `robfed reproduce`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from robfed.cli.options import Overrides
from robfed_common.errors import RunError

commands = typer.Typer()

Jobs = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Runs at a time. Default: one per core.")
]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="Runs already there are kept. Default: under runs/."),
]


@commands.command()
def sweep(
    config: Annotated[str, typer.Argument(help="A TOML file or an example's name.")],
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="A setting and its values.")
    ] = None,
    seeds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Repeat each cell with this many seeds.")
    ] = 1,
    overrides: Overrides = None,
    out: Out = None,
    jobs: Jobs = None,
) -> None:
    """Run a grid of configurations, and print its table."""
    from robfed.configuration import fresh_folder
    from robfed.research import sweep as grid

    folder, axes = out or fresh_folder(f"sweep-{Path(config).stem}"), grid.read_axes(vary or ())
    with _progress(folder):
        trials = grid.sweep(config, axes, folder, overrides=overrides or (), seeds=seeds, jobs=jobs)
    print(grid.table(trials))
    print(f"Each run is a line of {folder / 'results.csv'}", file=sys.stderr)
    if failed := sum(trial.outcome.error is not None for trial in trials):
        raise RunError(f"{failed} of {len(trials)} runs failed; results.csv says why.")


@contextmanager
def _progress(folder: Path) -> Iterator[None]:
    from robfed.cli.display import show_logs

    show_logs()
    try:
        yield
    except KeyboardInterrupt:
        print(f"Interrupted. To go on, run the same command with --out {folder}", file=sys.stderr)
        raise
