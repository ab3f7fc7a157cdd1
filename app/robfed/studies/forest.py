"""The table of estimates, and the geometry of its forest plot."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from robfed.report.axis import Axis, even_ticks
from robfed.report.record import Run
from robfed.report.wording import ratio_text, significant
from robfed.studies.methods import family
from robfed_server.studies.summary import StudySummary, TermEstimate

WIDTH = 340  # in the units of the template's viewBoxes
MAX_SITES = 60  # marked for each term; those that move it furthest

# One wide interval must not flatten the rest, so what lies beyond is drawn as an arrow.
FURTHEST_LOG_RATIO = math.log(100)
FURTHEST_COEFFICIENT = 1e100

RATIOS = {"binomial": "Odds ratio", "poisson": "Rate ratio", "cox": "Hazard ratio"}


def forest_axis(values: Sequence[float], *, is_log: bool) -> Axis:
    """Returns an axis for coefficients that includes 0. It labels logarithms as their ratios."""
    reach = FURTHEST_LOG_RATIO if is_log else FURTHEST_COEFFICIENT
    low, high = max(min([0, *values]), -reach), min(max([0, *values]), reach)
    margin = max(high - low, 0.05 if is_log else 1 / reach) / 25
    low, high = low - margin, high + margin
    if is_log:
        labels = {math.log(ratio): f"{ratio:g}" for ratio in _round_ratios(low, high)}
    else:
        labels = {tick: f"{tick:g}" for tick in even_ticks(low, high, high - low)}
    return Axis(low, high, WIDTH, labels)


def _round_ratios(low: float, high: float) -> list[float]:
    if high - low < math.log(5):
        return [tick for tick in even_ticks(math.exp(low), math.exp(high)) if tick]
    factors = (1, 2, 5) if high - low < math.log(1500) else (1,)
    return [factor * 10.0**power for power in range(-2, 3) for factor in factors]


class ForestLine(NamedTuple):
    """One term's line in the forest plot.

    `without` gives its estimate without each site, furthest first. `needs` names the sites without
    which it has no estimate.
    """

    row: TermEstimate
    reference: str | None
    without: list[tuple[str, float]]
    needs: list[str]


@dataclass(frozen=True)
class Forest:
    """A forest plot. `intercepts` compare nothing, so they are listed apart, and not as ratios.

    So are the terms of splines.
    """

    title: str
    axis: Axis
    is_log: bool
    lines: list[ForestLine]
    intercepts: list[TermEstimate]
    width = WIDTH

    @classmethod
    def of(cls, run: Run, study: StudySummary) -> Self:
        tables = study.tables
        apart = {"intercept"}
        if run.settings.get("task.site_effects"):
            apart = {f"site={row.site}" for row in tables.sites}
        moves: dict[str, dict[str, float | None]] = defaultdict(dict)
        for move in tables.without_site:
            moves[move.term][move.site] = move.estimate
        references = study.references
        lines = [
            _line(row, references, moves[row.term])
            for row in tables.estimates
            if row.term not in apart and not study.is_spline(row.term)
        ]
        values = [value for line in lines for _, value in line.without]
        for row, *_ in lines:
            values += [end for end in (row.estimate, row.lower, row.upper) if end is not None]
        is_log = family(run) in RATIOS
        axis = forest_axis(values, is_log=is_log)
        drawn = {line.row.term for line in lines}
        intercepts = [row for row in tables.estimates if row.term not in drawn]
        return cls(RATIOS.get(family(run), "Coefficient"), axis, is_log, lines, intercepts)

    def text(self, coefficient: float | None) -> str:
        """Formats a coefficient, as a ratio where it is a logarithm."""
        return ratio_text(coefficient) if self.is_log else significant(coefficient)


def _line(
    row: TermEstimate, references: dict[str, str], moves: dict[str, float | None]
) -> ForestLine:
    """Returns a term's line in the plot.

    It removes the term's covariate from `references`, so that the reference level is shown once.
    """
    variable = next((name for name in references if row.term.startswith(f"{name}=")), None)
    is_first = variable is not None and ":" not in row.term.removeprefix(variable)
    reference = f"{variable}={references.pop(variable)}" if variable and is_first else None
    if (estimate := row.estimate) is None:
        return ForestLine(row, reference, [], [])
    known = [(site, value) for site, value in moves.items() if value is not None]
    known.sort(key=lambda move: -abs(move[1] - estimate))
    needs = [site for site, value in moves.items() if value is None]
    return ForestLine(row, reference, known[:MAX_SITES], needs)
