"""The sites' own scores and calibration curves, as tables for pandas and for spreadsheets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from robfed_common.site_scores.base import Assessment, Assessor, Bin
from robfed_common.site_scores.scores import Estimate, Score
from robfed_server.run.tables import write_tables

# The two schemes: the final model on a site's held-out rows, and a model trained without the site
# on all of that site's rows.
HELD_OUT, LEFT_OUT = "held-out", "left-out"

Row = dict[str, Any]


class SiteScores(NamedTuple):
    """One site's scores under one scheme.

    `fault` says why there is no assessment, or why it is in doubt.
    """

    site: str
    scheme: str
    assessment: Assessment | None = None
    fault: str = ""


@dataclass(frozen=True)
class ScoreTables:
    """The tables of all the sites' scores and calibration curves."""

    assessor: Assessor
    results: Sequence[SiteScores]

    def write(self, folder: Path) -> dict[str, list[Row]]:
        """Writes the tables as CSV files, and returns them for the summary."""
        tables = {
            "validation": list(map(self._scores, self.results)),
            "calibration": [
                self._point(result, each)
                for result in self.results
                for each in (result.assessment.curve if result.assessment else ())
            ],
        }
        write_tables(folder, {name: rows for name, rows in tables.items() if rows})
        return tables

    def _scores(self, result: SiteScores) -> Row:
        scores = self.assessor.scores
        found = result.assessment or Assessment(0, [None] * len(scores), [])
        row: Row = {"site": result.site, "scheme": result.scheme, "rows": found.rows or None}
        for score, estimate in zip(scores, found.estimates, strict=True):
            row |= _with_interval(score, estimate, found.rows)
        observed = sum(each.rows / found.rows * each.observed.value for each in found.curve)
        predicted = sum(each.rows / found.rows * each.predicted for each in found.curve)
        means = {"observed": observed, "predicted": predicted}
        row |= means if found.curve else dict.fromkeys(means)
        notes = [result.fault]
        if result.assessment and not found.rows:
            notes.append("Too few rows or events.")
        elif found.rows and (lacking := [each.name for each in scores if row[each.name] is None]):
            notes.append(f"Withheld for small counts, or undefined: {', '.join(lacking)}.")
        return row | {"note": " ".join(notes).strip() or None}

    def _point(self, result: SiteScores, each: Bin) -> Row:
        row = {"site": result.site, "scheme": result.scheme, "rows": each.rows}
        observed = _with_interval(self.assessor.observed, each.observed, each.rows)
        return row | {"predicted": each.predicted} | observed


def _with_interval(score: Score, estimate: Estimate | None, rows: int) -> Row:
    lower, upper = (score.interval(estimate, rows) if estimate else None) or (None, None)
    value = estimate.value if estimate else None
    return {score.name: value, f"{score.name}_lower": lower, f"{score.name}_upper": upper}
