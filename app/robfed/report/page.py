"""Fills the template. Every value is escaped, and control characters are spelled out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from robfed.presentations import presentation_of
from robfed.report import charts, wording
from robfed.report.findings import GUESSES
from robfed.report.privacy import protections
from robfed.report.record import Run, shown
from robfed.site_scores.section import ScoresSection
from robfed_common.text import printable
from robfed_server.run.summary import ClientSummary

SIGNATURE = '<meta name="generator" content="robfed">'

MAX_CLIENTS = 200
MAX_EVENTS = 100
MAX_CHARACTERS = 2000

TITLES = {
    "accuracy": "Accuracy",
    "f1": "F1",
    "auc": "AUC",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "noise_auc": "Wrong labels: AUC",
    "noise_f1": "Wrong labels: F1",
    "back_door_success": "Back door: success",
    "grad_norm_sq": "Squared gradient norm",
    "violation": "Violation",
}


@dataclass(frozen=True)
class Roll:
    """A run's table of clients. `equal` is the height of an equal share in each strip."""

    clients: list[ClientSummary]
    strips: dict[str, str]
    equal: float


@cache
def environment() -> Environment:
    """Returns the template environment.

    It is cached, since compiling the templates takes longer than filling a page.
    """
    templates = Environment(
        loader=PackageLoader("robfed", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"figure": _figure, "shown": shown, "exact": escape}
    for each in wording.counted, wording.p_value, wording.share, wording.significant, wording.whole:
        templates.filters[each.__name__] = each
    return templates


def render(runs: Sequence[Run]) -> str:
    """Returns the HTML of the report on these runs."""
    runs = [presentation_of(run).adapted(run) for run in runs]
    metrics = list(dict.fromkeys(name for run in runs for name in run.summary.metrics))
    # A guess is so far below the rest that it would flatten the curves.
    baselines = {
        rows: each for rows, each in runs[0].summary.baselines.items() if rows not in GUESSES
    }
    if any(
        run.summary.trimmed or run.summary.baselines != runs[0].summary.baselines for run in runs
    ):
        baselines = {}  # they would not be comparable, so each run's own section has them
    template = environment().get_template("report/page.html")
    return template.render(
        signature=Markup(SIGNATURE),
        runs=runs,
        metrics=metrics,
        titles={name: name for name in metrics} | TITLES,
        baselines=baselines,
        charts=_charts(runs, list(baselines.values())),
        differences=_differences(runs),
        presentation=presentation_of,
        protections=protections,
        roll=_roll,
        validation=ScoresSection.of,
        max_clients=MAX_CLIENTS,
        max_events=MAX_EVENTS,
        size=charts,
        **{name: call for run in runs for name, call in presentation_of(run).helpers.items()},
    )


def _charts(runs: Sequence[Run], baselines: list[dict[str, float | None]]) -> list[charts.Chart]:
    return [
        charts.chart(
            metric,
            {at: run.curves[metric] for at, run in enumerate(runs) if metric in run.curves},
            {at: level for at, each in enumerate(baselines) if (level := each.get(metric))},
        )
        for metric in dict.fromkeys(name for run in runs for name in run.curves)
    ]


def _differences(runs: Sequence[Run]) -> list[str]:
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    return [key for key in keys if len({shown(run.settings.get(key)) for run in runs}) > 1]


def _roll(run: Run) -> Roll:
    """Returns a run's table of clients, with those that have something wrong first."""
    everyone = run.summary.clients
    clients = sorted(everyone, key=lambda c: (c.status == "ok", not c.attack))[:MAX_CLIENTS]
    equal = 1 / max(len(everyone), 1)
    ceiling = max([2 * equal, *(float(shares.max()) for shares in run.influence.values())])
    strips = {
        client.name: charts.strip(run.influence[client.name], ceiling)
        for client in clients
        if client.name in run.influence
    }
    return Roll(clients, strips, round(charts.STRIP_HEIGHT * (1 - equal / ceiling), 1))


def _as_text(value: object) -> object:
    if not isinstance(value, str) or isinstance(value, Markup) or value.isprintable():
        return value
    return printable(value, MAX_CHARACTERS)


def _figure(value: float | None) -> str:
    if value is None:
        return "–"
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1000 else f"{value:.1e}"
