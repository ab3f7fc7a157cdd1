"""A sweep's page: each cell's curve over seeds, and the worst case over attacks."""

from collections.abc import Sequence
from pathlib import Path

from robfed.research import sweep
from robfed.research.page import Page, Section
from robfed.research.sweep_report.curves import curves
from robfed.research.sweep_report.worst_case import worst_case
from robfed_common.errors import InputError


def write_report(trials: Sequence[sweep.Trial], metric: str | None, out: Path) -> None:
    """Writes a sweep's page and figures. By default, `metric` is the runs' first."""
    finished = (trial.completed for trial in trials if trial.completed.error is None)
    known = list(dict.fromkeys(name for run in finished for name in run.result.metrics))
    if metric is not None and known and metric not in known:
        raise InputError(
            f"The runs have no metric {metric!r}. Repeat the command with --out {out} and "
            f"--metric one of {', '.join(known)}; they will not be run again."
        )
    metric = metric or next(iter(known), "accuracy")
    figure = curves(trials, metric)
    text = (
        f"Lines are the mean {metric} over the seeds that finished, and bands are one sample "
        "standard deviation to each side. A run that converged early keeps its last value."
    )
    if figure is None:
        text = f"No curves are drawn: the cells are too many, or no round has a score of {metric}."
    sections = [Section("curves", "Each cell", text, figure, sweep.rows(trials))]
    if by_exchange := curves(trials, metric, "exchanges"):
        text = "The same by exchange, which is fair to methods whose rounds differ in cost."
        sections.append(Section("curves-by-exchange", "By exchange", text, by_exchange, []))
    if worst := worst_case(trials, metric):
        sections.insert(0, worst)
    # An earlier command's figure must not pass for this one's.
    for name in ("curves", "curves-by-exchange", "worst-case"):
        for suffix in (".png", ".pdf"):
            (out / name).with_suffix(suffix).unlink(missing_ok=True)
    seeds = ", ".join(map(str, sorted({trial.seed for trial in trials})))
    setting = f"{len(trials)} runs, each a line of results.csv. Seeds: {seeds}."
    Page(out.resolve().name, [setting], sections, command="sweep").write(out)
