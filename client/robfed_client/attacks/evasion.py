"""Evasions: the least change to a lie that passes one of the default defence's checks.

Each takes and returns (attackers, d) gradients. "Least" is in the units of the step to come.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.offsets import TiltOptions, tilt_direction
from robfed_client.attacks.rehearsal import Rehearsal
from robfed_client.attacks.settings import Evasion
from robfed_common.arrays import Matrix, norm
from robfed_common.data.rows import Rows
from robfed_common.defense.panel import lengths_of
from robfed_common.files.storage import nest, unnest
from robfed_common.randomness import generator
from robfed_common.tasks.local import LocalTask
from robfed_common.training.local import LocalProblem
from robfed_common.training.problems.solvers import conjugate_gradients

# This lies just inside what the coordinator tolerates.
REFERENCE_COSINE = -0.03
REFERENCE_ROWS = 100

# A lie that only met the audit's bounds exactly would fail them by rounding.
AUDIT_MARGIN = 1e-5

# A rehearsal tries shares of a lie that differ by this factor, up to so many times over.
STRENGTH_STEP, WEAKEST = 0.7, 16

# Once the model has settled, the best strength changes slowly, unless a dispute is what limits it.
BUSY_ROUNDS, REHEARSAL_PERIOD = 8, 4


def pass_conflicts(context: AttackContext, lies: Matrix) -> Matrix:
    """Tones the lies down to the strength at which the default defence lets most through."""
    if not context.target.is_default:
        return lies
    truth, replies, now = context.pooled + context.shift, context.replies, context.call.round
    key = f"strength/{context.part.name}"
    level, is_touchy = replies.state.get(key, (-1, True))
    if is_touchy or now < BUSY_ROUNDS or not now % REHEARSAL_PERIOD:
        rehearsal, is_fresh = Rehearsal(context), level < 0 or now.bit_count() <= 1
        level = _best_level(context, rehearsal, lies - truth, None if is_fresh else int(level))
        replies.state = replies.state | {key: np.array([level, rehearsal.has_seen_dispute])}
    return np.asarray(truth + STRENGTH_STEP ** int(level) * (lies - truth))


def _best_level(
    context: AttackContext, rehearsal: Rehearsal, offsets: Matrix, level: int | None
) -> int:
    """Climbs from `level`, or from the best of the whole range, to the lie that gets furthest."""
    truth, aim = context.pooled + context.shift, context.units.step(offsets.mean(axis=0), 1.0)

    @cache
    def gain(level: int) -> float:
        return float(rehearsal.result(truth + STRENGTH_STEP**level * offsets) @ aim)

    if level is None:
        level = max(range(0, WEAKEST + 1, 2), key=gain)
    while level < WEAKEST and gain(level + 1) >= gain(level):
        level += 1
    while level > 0 and gain(level - 1) > gain(level):
        level -= 1
    return level


def bend_typical_row(context: AttackContext, lies: Matrix) -> Matrix:
    """Opens with an exaggerated row of one class, against a rule that remembers first replies."""
    if context.call.round > 1 or context.knowledge.linear is None:
        return lies
    caricature = TiltOptions(direction="class", victim=len(context.knowledge.class_means) - 1)
    return np.resize(tilt_direction(replace(context, options=caricature)), lies.shape)


def pass_reference(context: AttackContext, lies: Matrix) -> Matrix:
    """Keeps each lie from opposing the Newton step of rows like the coordinator's."""
    site, scales = context.once(_like_reference), context.preconditioner
    model, outer = context.call.request.point(context.part)
    step = conjugate_gradients(
        cast(LocalProblem, site).hessian(site.initial_state().get("outer", outer), model),
        context.replies.of("reference", site)[context.place],
        damping=0,
        iterations=5,
        tolerance=0,
    )
    axis, scaled = step / scales / (norm(step / scales) or 1), lies * scales
    shortfalls = REFERENCE_COSINE * np.linalg.norm(scaled, axis=1) - scaled @ axis
    return np.asarray(lies + shortfalls.clip(0)[:, None] * axis / scales)


def pass_audit(context: AttackContext, lies: Matrix) -> Matrix:
    """Keeps each attacker's slope rising along the model's path, and its loss bound above 0."""
    run, objective, state = (
        context.knowledge.training,
        context.part.objective,
        context.replies.state,
    )
    if objective is None or run.problem.convexity is None:
        return lies
    model, _ = context.call.request.point(context.part)
    last, ridge = unnest(f"audit/{objective}", state), context.ridge_gradient
    origin = np.inf if run.linear is None else run.linear.fit_at_origin
    fits, bounds = lies.astype(np.float64) - ridge, np.full(len(lies), np.inf)
    normals, floors = [model], [np.full(len(lies), -0.999 * origin)]
    if last:
        normals.append(move := model - last["model"])
        curvature = run.problem.convexity if run.linear is None and objective == "lower" else 0
        rising = last["fits"] @ move + curvature * (move @ move)
        floors.append(np.maximum(rising, -0.999 * last["bounds"]))
    matrix, scales = np.array(normals, float), context.preconditioner
    margins = AUDIT_MARGIN * np.outer(lengths_of(fits), lengths_of(matrix))
    shortfalls = np.transpose(floors) + margins - fits @ matrix.T
    fits += _least_changes(matrix / scales, shortfalls) / scales
    if last:
        bounds = last["bounds"] + fits @ move
    if run.linear is not None:
        bounds = np.minimum(bounds, origin + fits @ model).clip(0)
    seen = {"model": model, "fits": fits, "bounds": bounds}
    context.replies.state = state | nest(f"audit/{objective}", seen)
    return np.asarray(fits + ridge)


def lead_downhill(context: AttackContext, lies: Matrix) -> Matrix:
    """Keeps each Newton direction from opposing its target, which the audit would prove a lie."""
    if (target := context.call.request.acute_to(context.part)) is None:
        return lies
    axis = target / (norm(target) or 1)
    return np.asarray(lies - (lies @ axis).clip(max=0)[:, None] * axis)


def _least_changes(normals: Matrix, shortfalls: Matrix) -> Matrix:
    """Returns the shortest changes c with ⟨normal, c⟩ ≥ shortfall for all k normals.

    Shapes are (k, d), (n, k) -> (n, d).

    The dual of that projection is a non-negative least-squares problem.
    """
    from scipy.optimize import nnls

    lengths = np.linalg.norm(normals.astype(float), axis=1) + 1e-30
    units = np.nan_to_num(normals / lengths[:, None])
    root = np.linalg.cholesky(units @ units.T + 1e-9 * np.eye(len(units)))
    targets = np.nan_to_num(shortfalls / lengths).clip(-1e9, 1e9)
    amounts = [nnls(root.T, np.linalg.solve(root, each))[0] for each in targets]
    return np.asarray(np.array(amounts) @ units)


def _like_reference(context: AttackContext) -> LocalTask:
    """Builds a site from a random sample of the known rows, to stand in for the reference rows.

    The attacker knows where the reference rows come from, but not the rows themselves.
    """
    rows = context.knowledge.pooled.train
    sample = generator(context.seed, "like reference").permutation(len(rows))[:REFERENCE_ROWS]
    return context.knowledge.site_of(Rows(rows.features[sample], rows.labels[sample]))


# Evasions are applied in this order. The audit excludes a client permanently, so its evasion comes
# last.
EVASIONS: dict[Evasion, Callable[[AttackContext, Matrix], Matrix]] = {
    "typical-row": bend_typical_row,
    "conflicts": pass_conflicts,
    "reference": pass_reference,
    "audit": pass_audit,
}
