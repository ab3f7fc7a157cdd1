"""The table of estimates, and the geometry of its forest plot."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from robfed.report.charts import Mark, even_ticks
from robfed.report.record import Run
from robfed.report.study import Estimate, Study
from robfed.report.wording import significant

WIDTH = 340  # in the units of the template's viewBoxes
MAX_SITES = 60  # marked for each term; those that move it furthest

# One wide interval must not flatten the rest, so what lies beyond is drawn as an arrow.
FURTHEST_LOG_RATIO = math.log(100)
FURTHEST_COEFFICIENT = 1e100

RATIOS = {"binomial": "Odds ratio", "poisson": "Rate ratio", "cox": "Hazard ratio"}


class Scale:
    """The axis of a forest plot, which maps coefficients to positions.

    Where the coefficients are logarithms, it labels them as ratios.
    """

    def __init__(self, values: Sequence[float], *, is_log: bool) -> None:
        reach = FURTHEST_LOG_RATIO if is_log else FURTHEST_COEFFICIENT
        low, high = max(min([0, *values]), -reach), min(max([0, *values]), reach)
        margin = max(high - low, 0.05 if is_log else 1 / reach) / 25
        self.low, self.high, self.is_log = low - margin, high + margin, is_log

    def __call__(self, value: float) -> float:
        inside = min(max(value, self.low), self.high)
        return round(WIDTH * (inside - self.low) / (self.high - self.low), 1)

    @property
    def marks(self) -> list[Mark]:
        places = ((math.log(tick) if self.is_log else tick, tick) for tick in self._ticks())
        return [Mark(self(at), f"{tick:g}") for at, tick in places if self.low <= at <= self.high]

    def text(self, value: float | None) -> str:
        if value is None or not self.is_log:
            return significant(value)
        if abs(value) > math.log(1e9):
            return "> 1e9" if value > 0 else "< 1e−9"
        if abs(value) >= 0.095:
            return significant(math.exp(value))
        # A ratio for one unit of a number is often close to 1, and must not read as 1.000.
        decimals = 3 if abs(value) >= 1e-3 else 1 - math.floor(math.log10(max(abs(value), 1e-8)))
        return f"{math.exp(value):.{decimals}f}"

    def _ticks(self) -> list[float]:
        span = self.high - self.low
        if not self.is_log:
            return even_ticks(self.low, self.high, span)
        if span < math.log(5):
            return [tick for tick in even_ticks(math.exp(self.low), math.exp(self.high)) if tick]
        factors = (1, 2, 5) if span < math.log(1500) else (1,)
        return [factor * 10.0**power for power in range(-2, 3) for factor in factors]


class Line(NamedTuple):
    """One term's line in the forest plot.

    `without` gives its estimate without each site, furthest first. `needs` names the sites without
    which it has no estimate.
    """

    row: Estimate
    reference: str | None
    without: list[tuple[str, float]]
    needs: list[str]


@dataclass(frozen=True)
class Forest:
    """A forest plot. `intercepts` compare nothing, so they are listed apart, and not as ratios."""

    title: str
    scale: Scale
    lines: list[Line]
    intercepts: list[Estimate]
    width = WIDTH

    @classmethod
    def of(cls, run: Run, study: Study) -> Self:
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
            if row.term not in apart
        ]
        values = [value for line in lines for _, value in line.without]
        for row, *_ in lines:
            values += [end for end in (row.estimate, row.lower, row.upper) if end is not None]
        scale = Scale(values, is_log=run.family in RATIOS)
        intercepts = [row for row in tables.estimates if row.term in apart]
        return cls(RATIOS.get(run.family, "Coefficient"), scale, lines, intercepts)


def _line(row: Estimate, references: dict[str, str], moves: dict[str, float | None]) -> Line:
    """Returns a term's line in the plot.

    It removes the term's covariate from `references`, so that the reference level is shown once.
    """
    variable = next((name for name in references if row.term.startswith(f"{name}=")), None)
    is_first = variable is not None and ":" not in row.term.removeprefix(variable)
    reference = f"{variable}={references.pop(variable)}" if variable and is_first else None
    if (estimate := row.estimate) is None:
        return Line(row, reference, [], [])
    known = [(site, value) for site, value in moves.items() if value is not None]
    known.sort(key=lambda move: -abs(move[1] - estimate))
    needs = [site for site, value in moves.items() if value is None]
    return Line(row, reference, known[:MAX_SITES], needs)
