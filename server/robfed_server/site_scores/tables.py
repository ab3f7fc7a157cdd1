"""The sites' own scores and calibration curves, as tables for pandas and for spreadsheets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from robfed_common.site_scores.base import Assessment, Assessor, Bin
from robfed_common.site_scores.scores import Estimate, Score
from robfed_server.run.summary import Summary
from robfed_server.run.tables import write_tables
from robfed_server.site_scores.summary import CalibrationPoint, ScoreRow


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

    def report(self, summary: Summary, folder: Path) -> None:
        """Adds the tables to the summary, and writes them as CSV files."""
        summary.validation = list(map(self._scores, self.results))
        summary.calibration = [
            self._point(result, each)
            for result in self.results
            for each in (result.assessment.curve if result.assessment else ())
        ]
        write_tables(folder, summary.model_dump(include={"validation", "calibration"}))

    def _scores(self, result: SiteScores) -> ScoreRow:
        scores = self.assessor.scores
        found = result.assessment or Assessment(0, [None] * len(scores), [])
        row: dict[str, float | None] = {}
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
        note = " ".join(notes).strip() or None
        return ScoreRow(
            site=result.site, scheme=result.scheme, rows=found.rows or None, figures=row, note=note
        )

    def _point(self, result: SiteScores, each: Bin) -> CalibrationPoint:
        lower, upper = self.assessor.observed.interval(each.observed, each.rows) or (None, None)
        return CalibrationPoint(
            site=result.site,
            scheme=result.scheme,
            rows=each.rows,
            predicted=each.predicted,
            observed=each.observed.value,
            observed_lower=lower,
            observed_upper=upper,
        )


def _with_interval(score: Score, estimate: Estimate | None, rows: int) -> dict[str, float | None]:
    lower, upper = (score.interval(estimate, rows) if estimate else None) or (None, None)
    value = estimate.value if estimate else None
    return {score.name: value, f"{score.name}_lower": lower, f"{score.name}_upper": upper}
