"""What `output.validation` asks: a site's own scores of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from robfed_common.arrays import Arrays, Indices, Vector
from robfed_common.data.rows import Rows
from robfed_common.errors import ProtocolError
from robfed_common.protocol.operation import Computed, Part, operation
from robfed_common.site_scores import assessor_of
from robfed_common.site_scores.base import MAX_BINS, MAX_SCORES, Assessment, Assessor, Bin
from robfed_common.site_scores.scores import Estimate
from robfed_common.tasks.local import LocalTask
from robfed_common.tasks.operations import ModelOperation

# Holds the number of rows in all, then in each bin, and then of those that could not be scored. All
# are 0 if the site has too few.
SCORED_ROWS = Part("scored-rows", lambda *_: 2 + MAX_BINS, non_negative=True, is_count=True)
# For each score: 1 if it is given, its value and its standard error.
SCORES = Part("scores", lambda *_: 3 * MAX_SCORES)
# For each bin: the mean prediction, the mean outcome and its standard error.
CURVE = Part("calibration", lambda *_: 3 * MAX_BINS)

MAX_ROWS = 1e12


@operation
class Assess(ModelOperation):
    """Asks for a model's scores and calibration curve on the held-out rows.

    With `all_rows`, every row is scored, which suits a model that was trained elsewhere.
    """

    reveals = "scores of a model, and a calibration curve with no count under the least count"
    parts = (SCORED_ROWS, SCORES, CURVE)

    all_rows: bool

    def compute(self, local: LocalTask, state: Arrays) -> Computed:
        assessor = assessor_of(local.context.predictor, local.min_count)
        parts = (
            [local.train, local.validation, local.held_out] if self.all_rows else [local.held_out]
        )
        # The profile counts the training rows. A part that is too small to be scored alone is never
        # added to them, or subtraction would give its counts back.
        scored = [
            rows
            for rows in parts
            if rows and assessor.is_enough(assessor.outcomes(rows), rows.clusters)
        ]
        if not scored:
            return _packed(Assessment(0, [], [])), state
        model = self.arrays(local.context)
        each = [local.context.predictor.predict(model, rows.features) for rows in scored]
        if any(part is None or not assessor.accepts(np.asarray(part)) for part in each):
            sizes = self.reply_sizes(local.context.dimensions).values()
            return [np.full(size, np.nan) for size in sizes], state  # sent as an overflow
        labels = np.concatenate(list(map(assessor.outcomes, scored)))
        predictions = np.concatenate(list(map(np.asarray, each)))
        predictions = predictions[:, ::-1] if assessor.event == 0 else predictions
        assessment = assessor.assess(labels, predictions, _persons(scored))
        return _packed(replace(assessment, unscored=local.unscored)), state


def _persons(parts: Sequence[Rows]) -> Indices | None:
    """Returns each row's person, who may be in several parts, or None if each row is one."""
    own = [rows.clusters for rows in parts if rows.clusters is not None]
    return np.concatenate(own) if len(own) == len(parts) else None


def _packed(assessment: Assessment) -> list[Vector]:
    rows, scores, curve = np.zeros(2 + MAX_BINS), np.zeros((MAX_SCORES, 3)), np.zeros((MAX_BINS, 3))
    rows[0], rows[-1] = assessment.rows, assessment.unscored
    for at, estimate in enumerate(assessment.estimates):
        scores[at] = (1, *estimate) if estimate else 0
    for at, each in enumerate(assessment.curve):
        rows[1 + at], curve[at] = each.rows, (each.predicted, *each.observed)
    return [rows, scores.ravel(), curve.ravel()]


def read_assessment(reply: Mapping[Part, Vector], assessor: Assessor) -> Assessment:
    """Unpacks a reply whose form has been checked.

    Raises `ProtocolError` for figures out of their range.
    """
    rows, *counts, unscored = map(int, reply[SCORED_ROWS].tolist())
    scores, points = (reply[part].reshape(-1, 3).tolist() for part in (SCORES, CURVE))
    estimates = [Estimate(*rest) if is_given and rows else None for is_given, *rest in scores]
    curve = [
        Bin(count, predicted, Estimate(*observed))
        for count, (predicted, *observed) in zip(counts, points, strict=True)
        if count
    ]
    # Counts in float32 are rounded from 2 ** 24 on.
    if rows > MAX_ROWS or (curve and abs(sum(counts) - rows) > 1e-6 * rows):
        raise ProtocolError("impossible counts of rows")
    for score, estimate in zip(assessor.scores, estimates, strict=True):
        if estimate and not score.is_possible(estimate):
            raise ProtocolError(f"an impossible {score.name}")
    means = (mean for each in curve for mean in (Estimate(each.predicted, 0), each.observed))
    if not all(map(assessor.observed.is_possible, means)):
        raise ProtocolError("an impossible calibration curve")
    return Assessment(rows, estimates, curve, unscored)
