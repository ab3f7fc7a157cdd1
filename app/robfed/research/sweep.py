"""A grid of runs, with a line per run in a CSV file and a line per cell in a table."""

import csv
import io
import itertools
import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from robfed.config.loading import ConfigSource, load_config
from robfed.config.whole import Config
from robfed.research.runner import CompletedRun, run_all
from robfed_common.data.outcomes.base import Metrics
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.text import printable, spreadsheet_safe

MAX_RUNS = 10_000

LOWER_IS_BETTER = ("rmse", "mae", "back_door_success", "grad_norm_sq", "violation")

_TOKEN = re.compile(r"""  "(?:\\.|[^"\\])*"  |  '[^']*'  |  .  """, re.VERBOSE | re.DOTALL)


@dataclass(frozen=True, eq=False)
class Trial:
    """One run. `cell` is the text of each varied value but the seed."""

    cell: Mapping[str, str]
    seed: int
    completed: CompletedRun
    figures: Metrics


def read_axes(texts: Iterable[str]) -> dict[str, list[str]]:
    """Parses each `KEY=A,B` into a key and its values.

    Commas inside brackets, braces or quotes belong to the value.
    """
    axes: dict[str, list[str]] = {}
    for text in texts:
        key, equals, rest = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise InputError(f"Cannot read --vary {text!r}. Write KEY=A,B, as in rounds=10,20.")
        if key in axes:
            raise InputError(f"{key} is varied twice. List all its values in one --vary.")
        values, depth = [""], 0
        for token in _TOKEN.findall(rest):
            depth += (token in "[{") - (token in "]}")
            if token == "," and depth == 0:
                values.append("")
            else:
                values[-1] += token
        axes[key] = list(dict.fromkeys(value.strip() for value in values))
    return axes


def sweep(
    source: ConfigSource,
    axes: Mapping[str, Sequence[str]],
    out: Path,
    *,
    overrides: Sequence[str] = (),
    seeds: int = 1,
    jobs: int | None = None,
    cluster: str | None = None,
) -> list[Trial]:
    """Runs every combination of the axes' values, and writes `out/results.csv`.

    It checks every configuration before it runs any.
    """
    if seeds > 1 and "seed" in axes:
        raise InputError("Give --seeds or --vary seed=..., not both.")
    if (size := seeds * math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"That is {size:,} runs, and the limit is {MAX_RUNS:,}. Vary less.")
    cells: dict[str, dict[str, str]] = {}
    configs: dict[str, Config] = {}
    for values in itertools.product(*axes.values()):
        cell = dict(zip(axes, values, strict=True))
        first = _configure(source, overrides, cell)
        cell.pop("seed", None)
        for seed in range(first.seed, first.seed + seeds):
            name = " ".join([*_assignments(cell), f"seed={seed}"])
            cells[name], configs[name] = cell, first.model_copy(update={"seed": seed})
    trials = [
        Trial(cells[name], configs[name].seed, completed, _figures(completed))
        for name, completed in run_all(configs, out, jobs=jobs, cluster=cluster).items()
    ]
    if not any(trial.completed.folder.exists() for trial in trials):
        raise InputError(f"No run could begin. {trials[0].completed.error}")
    write_text(out / "results.csv", _to_csv(trials))
    return trials


def table(trials: Sequence[Trial]) -> str:
    """Returns the sweep's table as Markdown, aligned so that it also reads well in a terminal."""
    return markdown(rows(trials))


def rows(trials: Sequence[Trial]) -> list[list[str]]:
    """Returns a heading, then a row for each cell."""
    names = [name for name in _figure_names(trials) if name != "seconds"]
    groups: dict[tuple[str, ...], list[Trial]] = {}
    for trial in trials:
        groups.setdefault(tuple(trial.cell.values()), []).append(trial)
    lines = [[*trials[0].cell, "finished", *names]]
    for cell, group in groups.items():
        finished = sum(trial.completed.error is None for trial in group)
        spreads = (spread([trial.figures.get(name) for trial in group]) for name in names)
        shown = (value or "(default)" for value in cell)
        lines.append([*shown, f"{finished}/{len(group)}", *spreads])
    return lines


def spread(values: Iterable[float | None]) -> str:
    """Formats the mean ± sample standard deviation of the values that are not None."""
    known = [value for value in values if value is not None]
    if not known:
        return "-"
    mean = statistics.fmean(known)
    style = ".3f" if 0.01 <= abs(mean) < 1000 else ".1e"
    if all(isinstance(value, int) for value in known):
        style = ".0f"
    deviation = f" ± {statistics.stdev(known):{style}}" if len(known) > 1 else ""
    return f"{mean:{style}}{deviation}"


def markdown(rows: Sequence[Sequence[str]]) -> str:
    rows = [[printable(cell).replace("|", r"\|") for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def _configure(source: ConfigSource, overrides: Sequence[str], cell: Mapping[str, str]) -> Config:
    try:
        return load_config(source, [*overrides, *_assignments(cell)])
    except InputError as error:
        raise InputError(f"{error}\n  (with {' '.join(_assignments(cell))})") from error


def _assignments(cell: Mapping[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in cell.items()]


def _figures(completed: CompletedRun) -> Metrics:
    if completed.error:
        return {}
    summary = completed.result.summary
    costs = {"rounds_run": summary["rounds"], "exchanges": summary["exchanges"]}
    return {**summary["metrics"], **costs, "seconds": summary["seconds"]}


def _figure_names(trials: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys(name for trial in trials for name in trial.figures))


def _to_csv(trials: Sequence[Trial]) -> str:
    names, text = _figure_names(trials), io.StringIO()
    rows: list[list[object]] = [[*trials[0].cell, "seed", "status", *names, "folder", "error"]]
    for trial in trials:
        error, figures = trial.completed.error, map(trial.figures.get, names)
        status, folder = "failed" if error else "finished", f"runs/{trial.completed.folder.name}"
        rows.append([*trial.cell.values(), trial.seed, status, *figures, folder, error])
    csv.writer(text).writerows(
        [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()
