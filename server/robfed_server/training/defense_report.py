"""Warns, at the end of a run, where the default defence has moved the model from the pooled fit."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import compress

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.data.spelling import listing
from robfed_common.errors import DivergedError
from robfed_common.protocol.operation import Operation
from robfed_common.training.context import TrainingContext
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.diagnosis import gaps_from_plain_mean
from robfed_server.defense.weighting import ClientWeights
from robfed_server.run.resources import Resources
from robfed_server.transport.base import QuorumLostError


def defense_warnings(
    run: Resources, context: TrainingContext, combiner: RuleCombiner, method: str, model: Vector
) -> Iterator[str]:
    """Yields warnings of how the defence has moved the model.

    This takes up to two more exchanges.
    """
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

    def mean(request: Operation) -> Vector:
        replies = run.collector.collect(request, context.dimensions)
        weights = ClientWeights(run.registry, run.plan.defense).of(replies.names)
        return np.asarray(np.average(replies.vectors(replies.parts[0]), 0, weights), model.dtype)

    gaps: list[str] = []
    # The model is final, so a failure here must not fail the run.
    with np.errstate(all="ignore"), suppress(DivergedError, QuorumLostError):
        with_weights = method == "newton"
        gaps += gaps_from_plain_mean(context, model, mean, with_weights=with_weights)
    if gaps:
        yield (
            f"By the sites' own word, the model does not fit their pooled rows: {'; '.join(gaps)}. "
            "Some site lies, or the run needed more rounds, or this is the price of the defence. "
            "If you trust every site, set defense.max_byzantine = 0."
        )
