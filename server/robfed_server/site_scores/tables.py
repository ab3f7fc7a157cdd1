"""The sites' own scores and calibration curves, as tables for pandas and for spreadsheets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robfed_common.arrays import Vector, sigmoid
from robfed_common.site_scores.base import Assessment, Assessor, Bin
from robfed_common.site_scores.scores import INTERCEPT, SLOPE, Estimate, Score
from robfed_server.run.random_effects import random_effects
from robfed_server.run.summary import Summary
from robfed_server.run.tables import write_tables
from robfed_server.site_scores.summary import CalibrationPoint, ScoreRow, ScoreSummary

_SUMMARISED = {"auc", "c_index", INTERCEPT.name, SLOPE.name}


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
    """The tables of all the sites' scores and calibration curves.

    They are combined over the sites only if they `are_trusted`, since one liar could move the mean.
    """

    assessor: Assessor
    results: Sequence[SiteScores]
    are_trusted: bool

    def report(self, summary: Summary, folder: Path) -> None:
        """Adds the tables to the summary, and writes them as CSV files."""
        summary.validation = list(map(self._scores, self.results))
        summary.calibration = [
            self._point(result, each)
            for result in self.results
            for each in (result.assessment.curve if result.assessment else ())
        ]
        summary.validation_summary = list(self._summaries()) if self.are_trusted else []
        names = {"validation", "calibration", "validation_summary"}
        write_tables(folder, summary.model_dump(include=names))

    def _summaries(self) -> Iterator[ScoreSummary]:
        """Yields a meta-analysis of the sites' discrimination and calibration, for each scheme."""
        figures = defaultdict(list)
        for result in self.results:
            estimates = result.assessment.estimates if result.assessment else ()
            for score, estimate in zip(self.assessor.scores, estimates, strict=False):
                if score.name in _SUMMARISED and estimate and score.interval(estimate, 1):
                    figures[result.scheme, score].append(estimate)
        for (scheme, score), own in figures.items():
            if len(own) > 1:
                found = _over_sites(score, *np.array(own).T)
                yield ScoreSummary(scheme=scheme, score=score.name, **found)

    def _scores(self, result: SiteScores) -> ScoreRow:
        scores = self.assessor.scores
        found = result.assessment or Assessment(0, [None] * len(scores), [])
        row: dict[str, float | None] = {}
        for score, estimate in zip(scores, found.estimates, strict=True):
            row |= _with_interval(score, estimate, found.rows)
        observed = sum(each.rows / found.rows * each.observed.value for each in found.curve)
        predicted = sum(each.rows / found.rows * each.predicted for each in found.curve)
        means = {"observed": observed, "predicted": predicted}
        row |= {key: mean if found.curve else None for key, mean in means.items() if key not in row}
        notes = [result.fault]
        if found.unscored:
            notes.append(f"{found.unscored:,} more rows lack a cell, or have an unknown category.")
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


def _over_sites(score: Score, values: Vector, errors: Vector) -> dict[str, Any]:
    with np.errstate(all="ignore"):  # a liar's figures may overflow, and are then blank
        if np.isinf(score.high):
            return random_effects(values, errors).written()
        logits = np.log(values / (1 - values))
        found = random_effects(logits, errors / (values * (1 - values))).written()
    ends = "estimate", "lower", "upper", "prediction_lower", "prediction_upper"
    return found | {key: sigmoid(np.array(found[key], float)).item() for key in ends}


def _with_interval(score: Score, estimate: Estimate | None, rows: int) -> dict[str, float | None]:
    lower, upper = (score.interval(estimate, rows) if estimate else None) or (None, None)
    value = estimate.value if estimate else None
    return {score.name: value, f"{score.name}_lower": lower, f"{score.name}_upper": upper}
