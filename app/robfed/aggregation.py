"""The aggregation rules on their own, for use outside a federation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from robfed_common.aggregation import Pipeline, default_max_byzantine
from robfed_common.arrays import Matrix, Vector, is_usable
from robfed_common.errors import InputError
from robfed_common.settings.files import validate

Stage = str | Mapping[str, Any]


def aggregate(
    vectors: ArrayLike,
    rule: Stage,
    *,
    max_byzantine: int | None = None,
    before: Sequence[Stage] = (),
    weights: ArrayLike | None = None,
    seed: int | None = None,
    reference: ArrayLike | None = None,
) -> Vector:
    """Combines n vectors into one by a robust rule: (n, d) -> (d,).

    The result is float32 for float32 input, and float64 otherwise.

    `rule` and `before` are written as in `[defense]`. `max_byzantine` defaults to ⌊(n − 1)/4⌋. A
    row that is not finite is dropped and counts against it. `seed` fixes what is drawn.
    `reference` is a vector known to be right, which `fltrust` needs.
    """
    table = {"rule": rule, "before": before}
    pipeline = validate(Pipeline, table, origin="aggregate", folder=Path())
    rows = _matrix(vectors)
    shares = None if weights is None else _weights(weights, len(rows))
    trusted = _reference(reference, pipeline, rows.shape[1])
    tolerated = default_max_byzantine(len(rows)) if max_byzantine is None else max_byzantine
    if tolerated < 0:
        raise InputError(f"max_byzantine cannot be {tolerated}.")
    if infeasibility := pipeline.infeasibility(len(rows), tolerated):
        raise InputError(f"{infeasibility}.")

    if pipeline.is_plain_mean:
        # A row that is not finite shows in the mean, which spares a pass to look for one.
        with np.errstate(all="ignore"):
            mean = pipeline.combine(rows, tolerated, None, shares).vector
        if is_usable(mean):
            return mean
    if not is_usable(rows):
        usable = [at for at, row in enumerate(rows) if is_usable(row)]
        dropped = len(rows) - len(usable)
        if dropped > tolerated or not usable:
            raise InputError(f"{dropped} rows are not finite, and max_byzantine is {tolerated}.")
        rows, shares = rows[usable], None if shares is None else shares[usable]
        tolerated -= dropped
    random = np.random.default_rng(seed) if pipeline.is_random else None
    return pipeline.combine(rows, tolerated, random, shares, reference=trusted).vector


def _matrix(vectors: ArrayLike) -> Matrix:
    try:
        rows = np.asarray(vectors)
        if rows.dtype != np.float32:
            rows = rows.astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError("The vectors must be rows of real numbers, all of one length.") from error
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"The vectors have shape {rows.shape}; they must be (clients, size).")
    return rows


def _reference(reference: ArrayLike | None, pipeline: Pipeline, size: int) -> Vector | None:
    if pipeline.rule.needs_reference == (reference is None):
        verb = "needs a" if reference is None else "takes no"
        raise InputError(f"The rule {pipeline.rule.kind} {verb} `reference`.")
    if reference is None:
        return None
    vector = np.asarray(reference, np.float64)
    if vector.shape != (size,) or not is_usable(vector):
        raise InputError(f"The reference must be {size} finite numbers, like each row.")
    return vector


def _weights(weights: ArrayLike, count: int) -> Vector:
    shares = np.asarray(weights, np.float64)
    if shares.shape != (count,) or not (is_usable(shares) and (shares > 0).all()):
        raise InputError(f"The weights must be {count} positive numbers, one for each row.")
    return shares
