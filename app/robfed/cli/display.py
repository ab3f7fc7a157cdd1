"""Progress and the closing summary, on standard error."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from robfed.cli.logs import show_logs
from robfed.site_scores.terminal import site_score_lines
from robfed.studies.terminal import study_lines
from robfed_common.tasks.context import RunContext
from robfed_server.run.folder import read_summary
from robfed_server.run.observer import Observer
from robfed_server.run.summary import Summary

LINE_SECONDS = 2  # between plain progress lines
LISTED_CLIENTS = 12

_COUNTERS = ("round", "exchanges", "seconds")


class Display(Observer):
    """A live bar on a terminal, and a line now and then elsewhere."""

    def __init__(self, rounds: int) -> None:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.bar = Progress(
            TextColumn("round"),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not console.is_terminal,
        )
        self._task = self.bar.add_task("waiting for clients", total=rounds)
        self._rounds, self._printed_at = rounds, -float("inf")
        self.has_begun = False

    def began(self, context: RunContext, description: str) -> None:
        self.has_begun = True
        print(description, file=sys.stderr, flush=True)

    def recorded(self, line: dict[str, Any]) -> None:
        metrics = _figures({name: line[name] for name in line if name not in _COUNTERS})
        self.bar.update(self._task, completed=line["round"], description=metrics or None)
        if self.bar.disable and time.monotonic() - self._printed_at >= LINE_SECONDS:
            self._printed_at = time.monotonic()
            print(f"round {line['round']}/{self._rounds}  {metrics}", file=sys.stderr, flush=True)


@contextmanager
def watching(rounds: int, folder: Path, *, membership: bool) -> Iterator[Display]:
    """Shows a run's progress, and prints its closing summary at the end."""
    show_logs(membership=membership)
    display, ended_well = Display(rounds), False
    try:
        if not display.bar.disable:
            display.bar.start()
        yield display
        ended_well = True
    finally:
        if not display.bar.disable:
            display.bar.stop()
        if (ended_well or display.has_begun) and (folder / "summary.json").exists():
            print("\n".join(closing_lines(read_summary(folder), folder)), file=sys.stderr)


def closing_lines(summary: Summary, folder: Path) -> Iterator[str]:
    """Yields the lines of the summary that is printed when a run ends."""
    converged = ", converged" if summary.converged else ""
    yield (
        f"\n{summary.status.capitalize()} after {summary.rounds} rounds "
        f"({summary.exchanges} exchanges, {summary.seconds:.1f} s{converged})."
    )
    # Baselines are scored on every honest site's test rows, so the headline must be too.
    learned = _figures(summary.headline)
    if summary.not_converged:
        yield f"Doubt:      {summary.not_converged}"
    yield from study_lines(summary)
    if learned:
        yield f"Learned:    {learned}"
    if (trimmed := summary.trimmed) and learned:
        scores = "these scores are" if (own := _figures(summary.metrics)) == learned else own
        ends = f"the {trimmed} best and {trimmed} worst sites"
        yield f"Trimmed:    {scores} kept within the range that is left without {ends}"
    if summary.rounding and learned and not summary.untrimmed_metrics:
        yield f"Rounded:    each site hid its small counts, since {summary.rounding}"
    for rows, metrics in summary.baselines.items():
        main = {name: score for name, score in metrics.items() if name in ("accuracy", "rmse")}
        yield f"Baseline:   {_figures(main)} on {rows}"
    yield from site_score_lines(summary)
    odd = [c for c in summary.clients if c.status != "ok" or c.attack]
    for client in odd[:LISTED_CLIENTS]:
        attack = f" (set to {client.attack})" if client.attack else ""
        verdict = f"{client.status}: {client.reason}" if client.reason else "not noticed"
        yield f"Client:     {client.name}{attack} {verdict}"
    if len(odd) > LISTED_CLIENTS:
        yield f"            and {len(odd) - LISTED_CLIENTS} more, in summary.json"
    if not odd:
        yield f"Clients:    none of the {len(summary.clients)} was suspected or excluded"
    if count := len(summary.warnings):
        yield f"Data:       {count:,} finding{'s' * (count > 1)}, above and in the report"
    if summary.short_exchanges:
        yield f"Short:      {summary.short_exchanges} exchanges closed without some member"
    yield f"Files:      {folder}"
    if summary.status == "interrupted":
        yield f"To go on, run the same command with --out {folder} --resume"


def _figures(metrics: Mapping[str, float | None]) -> str:
    shown = ((name, value) for name, value in metrics.items() if value is not None)
    return "  ".join(
        f"{name} {value:{'.3f' if abs(value) > 0.01 else '.2g'}}" for name, value in shown
    )
