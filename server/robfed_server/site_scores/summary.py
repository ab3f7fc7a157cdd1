"""The sites' own scores and calibration curves, as `summary.json` and the CSV files hold them."""

from typing import Any

from pydantic import model_serializer, model_validator

from robfed_server.run.random_effects import RandomEffects
from robfed_server.run.tables import Entry, Figure

# The schemes. The final model is scored on a site's held-out rows, on those that it was made from,
# or on those of a site that took no part. A model trained again without a site is scored there.
HELD_OUT, APPARENT, EXTERNAL, LEFT_OUT = "held-out", "apparent", "external", "left-out"


class ScoreRow(Entry):
    """One site's scores under one scheme.

    Which `figures` it has depends on the outcome. Each is written as a column of its own.
    """

    site: str
    scheme: str
    rows: int | None
    figures: dict[str, Figure]
    note: str | None

    def score(self, name: str) -> list[float | None]:
        """Returns a score's value, and the ends of its interval."""
        return [self.figures.get(name + end) for end in ("", "_lower", "_upper")]

    @model_validator(mode="before")
    @classmethod
    def _gather_figures(cls, row: Any) -> Any:
        if not isinstance(row, dict) or "figures" in row:
            return row
        figures = {key: value for key, value in row.items() if key not in cls.model_fields}
        return {key: row[key] for key in row if key not in figures} | {"figures": figures}

    @model_serializer
    def _spread_figures(self) -> dict[str, Any]:
        start = {"site": self.site, "scheme": self.scheme, "rows": self.rows}
        return {**start, **self.figures, "note": self.note}


class _Score(Entry):
    scheme: str
    score: str


class ScoreSummary(RandomEffects, _Score):
    """A score's mean over the sites. For one from 0 to 1, the error and τ² are of its logit."""


class CalibrationPoint(Entry):
    """One bin of a site's calibration curve."""

    site: str
    scheme: str
    rows: int
    predicted: float
    observed: float
    observed_lower: Figure
    observed_upper: Figure
