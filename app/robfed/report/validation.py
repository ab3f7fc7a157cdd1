"""The sites' own scores, and the geometry of their intervals and calibration curves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from robfed.report.charts import Mark, even_ticks, tick_text
from robfed_server.site_scores.tables import HELD_OUT, LEFT_OUT

# In the units of the template's viewBoxes.
SIDE = 160
MAX_SITES = 60

SCHEMES = {
    HELD_OUT: "The final model, on each site's held-out rows",
    LEFT_OUT: "A model trained without the site, on that site's rows",
}
TITLES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "brier": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "calibration_intercept": "Calibration in the large",
    "calibration_slope": "Calibration slope",
}


class SiteScores(BaseModel):
    """A row of the summary's `validation`. Which scores it has depends on the outcome."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="allow")
    __pydantic_extra__: dict[str, float | None]

    site: str
    scheme: str
    rows: int | None
    note: str | None

    def score(self, name: str) -> list[float | None]:
        """Returns a score's value, and the ends of its interval."""
        return [getattr(self, name + end, None) for end in ("", "_lower", "_upper")]


class CalibrationPoint(BaseModel):
    """A row of the summary's `calibration`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    site: str
    scheme: str
    rows: int
    predicted: float
    observed: float
    observed_lower: float | None
    observed_upper: float | None


class Axis:
    """A linear axis with round ticks that span the given values."""

    def __init__(self, values: Sequence[float]) -> None:
        low, high = min(values, default=0), max(values, default=1)
        self._ticks = even_ticks(low, high, unit=max(-low, high, 1e-100))

    def __call__(self, value: float) -> float:
        """Returns a value's position. A value beyond an end is drawn at that end."""
        first, last = self._ticks[0], self._ticks[-1]
        return round(SIDE * min(max((value - first) / ((last - first) or 1), 0), 1), 1)

    @property
    def marks(self) -> list[Mark]:
        return [Mark(self(tick), tick_text(tick)) for tick in self._ticks]


class Panel(NamedTuple):
    """One site's calibration curves, by scheme."""

    site: str
    axis: Axis
    curves: dict[str, list[CalibrationPoint]]


@dataclass(frozen=True)
class Validation:
    """The report's section on the sites' own scores.

    `titles` names the scores. The first score is also drawn, along `axis`.
    """

    titles: dict[str, str]
    tables: dict[str, list[SiteScores]]
    axis: Axis
    panels: list[Panel]
    is_cut_short: bool
    schemes = SCHEMES
    side = SIDE

    @classmethod
    def of(cls, table: list[SiteScores], points: list[CalibrationPoint]) -> Self:
        everyone = list(dict.fromkeys(row.site for row in table))
        sites = everyone[:MAX_SITES]
        rows = [row for row in table if row.site in sites]
        titles = {name: title for name, title in TITLES.items() if hasattr(rows[0], name)}
        tables = {scheme: [row for row in rows if row.scheme == scheme] for scheme in SCHEMES}
        drawn = next(iter(titles), "")
        ends = [x for row in rows for x in row.score(drawn) if x is not None]
        panels = list(_panels(sites, points, are_shares="auc" in titles))
        return cls(titles, tables, Axis(ends), panels, len(sites) < len(everyone))


def _panels(sites: list[str], points: list[CalibrationPoint], are_shares: bool) -> Iterator[Panel]:
    for site in sites:
        if own := [point for point in points if point.site == site]:
            means = [mean for point in own for mean in (point.predicted, point.observed)]
            curves = {scheme: [each for each in own if each.scheme == scheme] for scheme in SCHEMES}
            yield Panel(site, Axis([0, 1] if are_shares else means), curves)
