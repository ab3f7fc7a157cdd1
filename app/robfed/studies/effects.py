"""The forest plots of subgroups and of sites."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple, Self

from robfed.report.axis import Axis
from robfed.report.record import Run
from robfed.report.wording import p_value, significant
from robfed.studies.forest import RATIOS, WIDTH, forest_axis
from robfed.studies.methods import family
from robfed_common.site_scores.scores import Z
from robfed_server.studies.summary import StudySummary, SubgroupEffect

MAX_PLOTS, MAX_SITES = 20, 100


class Line(NamedTuple):
    """A line of a forest plot. One with no figures is a heading."""

    label: str
    figures: Sequence[float | None] = ()  # the estimate, and the ends of its interval
    note: str = ""
    mark: Literal["point", "summary", "range"] = "point"


@dataclass(frozen=True)
class Plot:
    """A forest plot of one term. `caption` goes under it."""

    term: str
    lines: list[Line]
    axis: Axis
    caption: str

    width = WIDTH

    @classmethod
    def of(cls, run: Run, term: str, lines: list[Line], caption: str = "") -> Self:
        ends = [figure for line in lines for figure in line.figures if figure is not None]
        return cls(term, lines, forest_axis(ends, is_log=family(run) in RATIOS), caption)


def subgroup_plots(run: Run, study: StudySummary) -> Iterator[Plot]:
    """Yields a plot for each term of the exposure of interest."""
    rows = study.tables.subgroups
    for term in list(dict.fromkeys(row.term for row in rows))[:MAX_PLOTS]:
        yield Plot.of(run, term, list(_subgroup_lines([row for row in rows if row.term == term])))


def _subgroup_lines(rows: Sequence[SubgroupEffect]) -> Iterator[Line]:
    for variable, group in groupby(rows, lambda row: row.variable):
        own = list(group)
        if variable:
            yield Line(variable, note=f"interaction: p {_equals(own[0].p_interaction)}")
        for row in own:
            figures = row.estimate, row.lower, row.upper
            overall = Line(
                f"All rows, {row.level}", figures, f"p {_equals(row.p_value)}", "summary"
            )
            yield Line(row.level, figures) if variable else overall


def site_plots(run: Run, study: StudySummary) -> Iterator[Plot]:
    """Yields a plot of the sites' own estimates for each term, the exposure of interest's first."""
    tables, first = study.tables, {row.term for row in study.tables.subgroups}
    spreads = {row.term: row for row in tables.heterogeneity}
    pooled = [row for row in tables.estimates if row.term != "intercept"]
    pooled = [row for row in pooled if not study.is_spline(row.term)]
    for row in sorted(pooled, key=lambda each: each.term not in first)[:MAX_PLOTS]:
        own = [each for each in tables.site_estimates if each.term == row.term]
        lines = [
            Line(each.site, [each.estimate + side * Z * each.std_error for side in (0, -1, 1)])
            for each in sorted(own, key=lambda each: each.std_error)[:MAX_SITES]
        ]
        lines.append(Line("All sites' rows", (row.estimate, row.lower, row.upper), mark="summary"))
        if spread := spreads.get(row.term):
            share = "–" if spread.i_squared is None else f"{spread.i_squared:.0%}"
            note = f"I² = {share}, τ² = {significant(spread.tau_squared)}, "
            note += f"p {_equals(spread.p_value)}"
            figures = spread.estimate, spread.lower, spread.upper
            lines.append(Line("Random effects", figures, note, "summary"))
            ends = None, spread.prediction_lower, spread.prediction_upper
            lines += [Line("A new site", ends, "prediction interval", "range")] * (spread.sites > 2)
        fitted = {each.site for each in own}
        if own:
            others = ", ".join(each.site for each in tables.sites if each.site not in fitted)
            yield Plot.of(run, row.term, lines, others)


def _equals(value: float | None) -> str:
    text = p_value(value)
    return text if text[0] in "<>" else f"= {text}"
