"""Sums of clipped gradients, which no single row can move far, or make fail."""

import logging
from functools import cache

import numpy as np

from robfed_common.arrays import Vector, is_usable, norm
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.randomness import generator
from robfed_common.training.context import TrainingContext
from robfed_common.training.problems.base import Problem
from robfed_common.training.problems.cross_entropy import CrossEntropy
from robfed_common.training.problems.tasks import Classify

log = logging.getLogger("robfed")

_TRIAL_CLIP = 1e-6


def clipped_sum(
    problem: Problem, model: Vector, rows: Rows, clip: float, weights: Vector
) -> Vector:
    """Returns the weighted sum of the rows' gradients, each clipped to the norm `clip`.

    A row moves the sum by at most `clip` times its weight. A row that fails counts as zero.
    """
    if not len(rows):
        return np.zeros(len(model))
    try:
        if is_usable(total := _unguarded_sum(problem, model, rows, clip, weights)):
            return total
        fault = "a gradient that is not finite"
    # An error that escaped would tell the coordinator of the row that raised it.
    except Exception as error:
        fault = type(error).__name__
    if len(rows) == 1:
        _warn_once(fault)
        return np.zeros(len(model))
    total = np.zeros(len(model))
    for at, half in enumerate(np.array_split(np.arange(len(rows)), 2)):
        # Each half gets its own seed, or the failing row would tie other rows' dropout together.
        seed = None if rows.seed is None else int(generator(rows.seed, at).integers(2**62))
        part = Rows(rows.features[half], rows.labels[half], seed=seed)
        total += clipped_sum(problem, model, part, clip, weights[half])
    return total


def with_ridge(problem: Problem, model: Vector, mean: Vector) -> Vector:
    """Adds the built-in ridge penalty's gradient to `mean`.

    The penalty depends on no row, so it needs no clipping and no noise.
    """
    return mean + problem.l2 * model if isinstance(problem, Classify) else mean


def clipping_fault(context: TrainingContext) -> str | None:
    """Returns why the problem cannot bound a row's influence, or None if it can.

    Clipping is tried on a blank row, so that no real row decides the result.
    """
    problem, name = context.problem, type(context.problem).__name__
    if problem.is_bilevel:
        return f"{name} is bilevel, and has no bounded sensitivity"
    can_clip = type(problem).clipped_gradient_sum is not Problem.clipped_gradient_sum
    if not (can_clip or isinstance(problem, Classify)):
        return f"{name} has no bounded sensitivity, since it does not define clipped_gradient_sum"
    if problem.statistics:
        return (
            f"{name} keeps running statistics, as BatchNorm does in training mode, and those mix "
            "rows. Use GroupNorm or LayerNorm, or freeze them with task.training_mode = false"
        )
    model = context.initial_model()
    blank = Rows(np.zeros((1, context.schema.width)), np.zeros(1, int), seed=0)
    try:
        total = _unguarded_sum(problem, model, blank, _TRIAL_CLIP, np.ones(1))
    except InputError as error:
        return str(error).rstrip(".")
    if total.shape != model.shape or norm(total) > 1.001 * _TRIAL_CLIP:
        return f"{name}.clipped_gradient_sum must give a flat vector, with each row's part clipped"
    return None


def _unguarded_sum(
    problem: Problem, model: Vector, rows: Rows, clip: float, weights: Vector
) -> Vector:
    model = model.astype(rows.features.dtype)
    with np.errstate(all="ignore"):
        if isinstance(problem, Classify):
            return CrossEntropy(problem.network, model, rows).clipped_gradient_sum(clip, weights)
        return np.asarray(problem.clipped_gradient_sum(model, rows, clip, weights), float)


@cache
def _warn_once(fault: str) -> None:
    log.warning("Some rows give %s, and count as zero. The coordinator is not told.", fault)
