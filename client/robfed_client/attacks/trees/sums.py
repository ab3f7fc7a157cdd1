"""Attacks that start from the true sums, and shift them by `scale` times a site's own noise."""

from typing import cast

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import ratio
from robfed_common.settings.base import Settings
from robfed_common.trees.bins import GRID_POINTS
from robfed_common.trees.growth import STATISTICS
from robfed_common.trees.operations import (
    HISTOGRAMS,
    LEAF_SUMS,
    LOSS_CHANGE,
    VALUE_SHARES,
    NodeHistograms,
)
from robfed_common.trees.predictor import TreePredictor


class BendOptions(Settings):
    """The options of `bend-leaf`.

    With `splits`, it also forces useless splits. With `scatter`, attackers hide that they agree.
    """

    splits: bool = False
    scatter: bool = False


def useless_split(context: AttackContext) -> Vector:
    """Inflates the gain of each node's least useful column, and cancels that of the others."""
    request = context.call.request
    if context.part is not HISTOGRAMS or not isinstance(request, NodeHistograms):
        return context.pooled
    sums = context.pooled.reshape(STATISTICS, request.nodes, -1).astype(float)
    layout = request.binning(cast(TreePredictor, context.knowledge.context.predictor)).layout
    # Each column's bins add up to the node's total, so running sums start afresh in each.
    totals = sums[..., : layout.sizes[0]].sum(axis=-1, keepdims=True)
    gradients, left, _ = sums.cumsum(axis=-1) - totals * layout.owners
    signal = gradients - left * ratio(totals[0], totals[1])
    spread = ratio(left * (totals[1] - left), totals[1]).clip(0)
    gains = np.maximum.reduceat(signal**2 / (spread + 1e-9), layout.starts, axis=1)
    is_decoy = layout.owners == gains.argmin(axis=1)[:, None]
    room, honest = _room(context, spread), len(context.knowledge.shards)
    cancelling = (-signal * (honest / context.settings.count + 1)).clip(-room, room)
    shifts = np.where(is_decoy, np.copysign(room, signal), cancelling)
    shifts[:, layout.missing] = 0
    sums[0] += np.diff(shifts, axis=1, prepend=0)
    return sums.ravel()


def bend_leaf(context: AttackContext) -> Vector | Matrix:
    """Pushes each leaf against its true step."""
    sums = context.pooled
    if context.part is LEAF_SUMS:
        gradients, hessians, rows = sums.reshape(STATISTICS, -1)
        sums = np.ravel([gradients - np.sign(gradients) * _room(context, hessians), hessians, rows])
    elif context.options.splits:
        sums = useless_split(context)
    return _scattered(context, sums - context.pooled) if context.options.scatter else sums


def _scattered(context: AttackContext, lie: Vector) -> Matrix:
    """Returns a reply for each attacker. Their lies are uncorrelated, but `lie` is their mean.

    In each node, or each leaf, one of them tells the whole lie for all, and the others the truth.
    """
    count, request = context.settings.count, context.call.request
    bins = request.bins if isinstance(request, NodeHistograms) else 1
    tellers = context.random.integers(count, size=len(lie) // bins).repeat(bins)
    return np.asarray(context.pooled + count * lie * (tellers == np.arange(count)[:, None]))


def false_loss(context: AttackContext) -> Vector:
    """Says that the loss is rising, to stop the run early. A negative `scale` prolongs it."""
    return context.pooled + context.scale(0.1) * (context.part is LOSS_CHANGE)


def false_quantiles(context: AttackContext) -> Vector:
    """Spreads its rows evenly over the intervals in which no honest row lies, to waste the bins."""
    if context.part is not VALUE_SHARES:
        return context.pooled
    is_empty = context.pooled.reshape(-1, GRID_POINTS + 2) == 0
    return np.ravel(ratio(is_empty, is_empty.sum(axis=1, keepdims=True)))


def _room(context: AttackContext, hessians: Matrix) -> Matrix:
    """Returns `scale` standard errors of an average site's gradient, given its Hessians."""
    rows = len(context.knowledge.pooled.train) / len(context.knowledge.shards)
    return np.asarray(context.scale(1) * np.sqrt(hessians / rows))
