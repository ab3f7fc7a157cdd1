"""Warns, at the end of a run, where the default defence has moved the model from the pooled fit."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.data.spelling import listing, quote
from robfed_common.errors import DivergedError
from robfed_common.text import some_names
from robfed_common.training.context import TrainingContext
from robfed_common.training.operations.by_class import CLASS_MIX
from robfed_common.training.operations.first_order import GRADIENT, LowerGradient
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.default import with_whole_gradients
from robfed_server.defense.weighting import ClientWeights
from robfed_server.federation.replies import Replies
from robfed_server.run.resources import Resources
from robfed_server.transport.base import QuorumLostError

# The most that an entry of the pooled gradient may be without a warning. It is 0 at the pooled fit.
LARGEST_SLOPE = 0.02


def defense_warnings(
    run: Resources, context: TrainingContext, combiner: RuleCombiner, method: str, model: Vector
) -> Iterator[str]:
    """Yields warnings of how the defence has moved the model.

    This takes up to one more exchange. Raises `ContestedError` if the model cannot be trusted.
    """
    combiner.conclude()
    if combiner.is_named or combiner.is_plain_mean:
        return
    if context.linear is not None and context.schema.columns:
        is_unused = (not row.any() for row in context.linear.tables(model)[:-1])
        if names := list(compress(context.schema.feature_names, is_unused)):
            yield (
                f"The model gives no weight to {listing(names)}: a feature that varies at no more "
                "than defense.max_byzantine sites could be a back door."
            )
    is_exact = method in ("accelerated", "fedsgd", "newton") and not run.plan.clients.sample
    if context.linear is None or context.problem.is_bilevel or not is_exact:
        return
    # The model is final, so a failure here must not fail the run.
    with np.errstate(all="ignore"), suppress(DivergedError, QuorumLostError):
        request = combiner.request_for(LowerGradient(model, model[:0]))
        replies = with_whole_gradients(run.collector.collect(request, context.dimensions))
        weights = ClientWeights(run.registry, run.plan.defense).of(replies.names)
        yield from _unchecked_classes(context, replies)
        if gaps := "; ".join(_gaps(context, replies, weights)):
            yield (
                f"By the sites' own word, the model does not fit their pooled rows: {gaps}. Some "
                "site lies, or the run needed more rounds, or this is the price of the defence. "
                "Clean rows in data.reference lower that price. If you trust every site, set "
                "defense.max_byzantine = 0."
            )


def _unchecked_classes(context: TrainingContext, replies: Replies) -> Iterator[str]:
    """Yields a warning if all the holders of some class could be liars."""
    if not replies.by_class:
        return
    holds = np.array([parts[CLASS_MIX] > 0 for parts in replies.by_class.values()])
    is_narrow = holds.any(axis=0) & (holds.sum(axis=0) <= replies.max_byzantine)
    if is_narrow.any():
        holders = list(compress(replies.names, np.any(holds[:, is_narrow], axis=1)))
        yield (
            f"What the model learns of {listing(list(compress(context.schema.classes, is_narrow)))}"
            f" rests on the word of {some_names(holders)}: no more than defense.max_byzantine "
            "sites hold each such class. If one is not a real class, list those in data.classes."
        )


def _gaps(context: TrainingContext, replies: Replies, weights: Vector) -> Iterator[str]:
    """Yields each way in which the mean of all the gradients shows that this is no pooled fit."""
    linear, schema = context.linear, context.schema
    assert linear is not None
    gradient = np.average(replies.vectors(GRADIENT), 0, weights)
    # An intercept's gradient is the class's mean predicted probability less its true share.
    excess = linear.tables(gradient - linear.ridge_gradient(replies.request, GRADIENT))[-1]
    if abs(excess[worst := int(np.abs(excess).argmax())]) > LARGEST_SLOPE:
        name = schema.classes[-len(excess) :][worst]
        yield f"its mean probability of {quote(name)} is off by {excess[worst]:+.3f}"
    slopes = np.abs(linear.tables(gradient)[:-1]).max(axis=1)
    if schema.columns and slopes.max() > LARGEST_SLOPE:
        name = quote(schema.feature_names[slopes.argmax()])
        yield f"the loss has a slope of {slopes.max():.3f} in the weight of {name}, and not 0"
