"""`robfed sweep`, `robfed worst-case` and `robfed reproduce`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from robfed.cli.options import Overrides
from robfed_common.errors import RunError

commands = typer.Typer()

Jobs = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Runs at a time. Default: one per core.")
]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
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
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="What to draw. Default: the runs' first.")
    ] = None,
    overrides: Overrides = None,
    out: Out = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Run a grid of configurations, print its table, and draw its figures."""
    from robfed.config.loading import fresh_folder
    from robfed.research import sweep as grid
    from robfed.research.sweep_report import write_report

    folder, axes = out or fresh_folder(f"sweep-{Path(config).stem}"), grid.read_axes(vary or ())
    with _progress(folder):
        trials = grid.sweep(
            config, axes, folder, overrides=overrides or (), seeds=seeds, jobs=jobs, cluster=cluster
        )
    print(grid.table(trials))
    print(f"Each run is a line of {folder / 'results.csv'}", file=sys.stderr)
    write_report(trials, metric, folder)
    print(f"The plots and tables are in {folder / 'index.html'}", file=sys.stderr)
    if failed := sum(trial.completed.error is not None for trial in trials):
        raise RunError(f"{failed} of {len(trials)} runs failed; results.csv says why.")


@commands.command()
def worst_case(
    config: Annotated[str, typer.Argument(help="A TOML file or an example's name.")],
    seeds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Repeat the worst attacks with this many seeds.")
    ] = 3,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="What they lower; repeatable. Default: accuracy."),
    ] = None,
    trial_rounds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Rank the attacks by runs this short.")
    ] = None,
    back_doors: Annotated[bool, typer.Option(help="Try the back doors too.")] = True,
    overrides: Overrides = None,
    out: Out = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Tune every attack against the configured defence, and print the worst."""
    from robfed.config.loading import fresh_folder
    from robfed.research.attack_search import AttackSearch, table

    folder, metrics = out or fresh_folder(f"worst-case-{Path(config).stem}"), metric or ["accuracy"]
    with _progress(folder):
        search = AttackSearch(config, overrides or (), folder, jobs, cluster)
        findings = search.run(metrics, seeds, trial_rounds, back_doors=back_doors)
    print(table(findings, metrics))
    print(f"{findings.tried} attacks were tried. Their runs are in {folder}", file=sys.stderr)


@commands.command()
def reproduce(
    paper: Annotated[Literal["rob-fedbob", "fednd"], typer.Argument()],
    quick: Annotated[bool, typer.Option("--quick", help="A small, short version.")] = False,
    out: Out = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Redraw a paper's figures and tables."""
    from robfed.config.loading import fresh_folder
    from robfed.research.papers import fednd, rob_fedbob
    from robfed.research.sweep import markdown

    folder = out or fresh_folder(paper)
    experiment = {"rob-fedbob": rob_fedbob.reproduce, "fednd": fednd.reproduce}[paper]
    with _progress(folder):
        page, completed_runs = experiment(folder, quick=quick, jobs=jobs, cluster=cluster)
        index = page.write(folder)
    for section in page.sections:
        print(f"## {section.title}\n\n{markdown(section.table)}\n")
    print(f"The plots and tables are in {index}", file=sys.stderr)
    if failed := [name for name, completed in completed_runs.items() if completed.error]:
        raise RunError(f"These runs failed, and the plots lack them: {', '.join(failed)}.")


@contextmanager
def _progress(folder: Path) -> Iterator[None]:
    from robfed.cli.logs import show_logs

    show_logs()
    try:
        yield
    except KeyboardInterrupt:
        print(f"Interrupted. To go on, run the same command with --out {folder}", file=sys.stderr)
        raise
