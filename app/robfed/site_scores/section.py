"""The sites' own scores, and the geometry of their intervals and calibration curves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from robfed.report.axis import Axis, even_ticks, short_labels
from robfed_server.site_scores.summary import (
    APPARENT,
    EXTERNAL,
    HELD_OUT,
    LEFT_OUT,
    CalibrationPoint,
    ScoreRow,
)

# In the units of the template's viewBoxes.
SIDE = 160
MAX_SITES = 60

SCHEMES = {
    HELD_OUT: "The final model, on each site's held-out rows",
    LEFT_OUT: "A model trained without the site, on that site's rows",
    APPARENT: "The final model, on the rows that it was fitted to",
    EXTERNAL: "The final model, at sites that had no part in it",
}
TITLES = {
    "auc": "AUC",
    "c_index": "Harrell's C",
    "accuracy": "Accuracy",
    "brier": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "calibration_intercept": "Calibration in the large",
    "calibration_slope": "Calibration slope",
}


class CalibrationPanel(NamedTuple):
    """One site's calibration curves, by scheme."""

    site: str
    axis: Axis
    curves: dict[str, list[CalibrationPoint]]


@dataclass(frozen=True)
class ScoresSection:
    """The report's section on the sites' own scores.

    `titles` names the scores. The first score is also drawn, along `axis`.
    """

    titles: dict[str, str]
    tables: dict[str, list[ScoreRow]]
    axis: Axis
    panels: list[CalibrationPanel]
    is_cut_short: bool
    schemes = SCHEMES
    side = SIDE

    @classmethod
    def of(cls, table: list[ScoreRow], points: list[CalibrationPoint]) -> Self:
        everyone = list(dict.fromkeys(row.site for row in table))
        sites = everyone[:MAX_SITES]
        rows = [row for row in table if row.site in sites]
        titles = {name: title for name, title in TITLES.items() if name in rows[0].figures}
        if "c_index" in titles:
            titles |= {"observed": "Observed risk", "predicted": "Predicted risk"}
        tables = {scheme: [row for row in rows if row.scheme == scheme] for scheme in SCHEMES}
        drawn = next(iter(titles), "")
        ends = [x for row in rows for x in row.score(drawn) if x is not None]
        panels = list(_panels(sites, points, are_shares="rmse" not in titles))
        return cls(titles, tables, _axis(ends), panels, len(sites) < len(everyone))


def _axis(values: Sequence[float]) -> Axis:
    """Returns an axis with round ticks that span the values."""
    low, high = min(values, default=0), max(values, default=1)
    ticks = even_ticks(low, high, unit=max(-low, high, 1e-100))
    return Axis.between_ticks(short_labels(ticks), SIDE)


def _panels(
    sites: list[str], points: list[CalibrationPoint], are_shares: bool
) -> Iterator[CalibrationPanel]:
    for site in sites:
        if own := [point for point in points if point.site == site]:
            means = [mean for point in own for mean in (point.predicted, point.observed)]
            curves = {scheme: [each for each in own if each.scheme == scheme] for scheme in SCHEMES}
            yield CalibrationPanel(site, _axis([0, 1] if are_shares else means), curves)
