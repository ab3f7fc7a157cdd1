"""Runs the default defence's chain of steps on the replies, and keeps what the steps remember."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from robfed_common.aggregation import Aggregate
from robfed_common.arrays import Vector
from robfed_common.data.spelling import listing
from robfed_common.defense.chain import defend, suits_filter
from robfed_common.defense.contest import verdict
from robfed_common.defense.panel import Anchor, ByClass, Dispute, Panel, Sketch, State
from robfed_common.defense.trust import has_lost_trust
from robfed_common.errors import ContestedError
from robfed_common.protocol.operation import Operation, Part
from robfed_common.tasks.context import RunContext
from robfed_common.text import some_names
from robfed_common.training.context import linear_structure
from robfed_common.training.operations.by_class import (
    CLASS_MIX,
    CLASS_TERMS,
    ClassGradients,
    splits_by_class,
)
from robfed_common.training.operations.first_order import GRADIENT, LowerGradient
from robfed_common.training.problems.linear import LinearStructure
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.reference import Reference, ReferenceRows, newton_step
from robfed_server.federation.replies import Parts, Replies
from robfed_server.federation.trusted_sites import TrustedSites
from robfed_server.plan import Plan
from robfed_server.registry import DISTRUSTED, UNLIKE_TRUSTED, ClientRegistry


def with_ridge(linear: LinearStructure, replies: Replies) -> Replies:
    """Adds to the replies the ridge term, which every honest gradient has in common."""
    ridge = {part: linear.ridge_gradient(replies.request, part) for part in replies.parts}
    return replace(replies, ridge=ridge)


def with_whole_gradients(replies: Replies) -> Replies:
    """Adds up each client's terms by class, so that later stages see its gradient."""
    if not isinstance(request := replies.request, ClassGradients):
        return replies

    def whole(parts: Parts) -> Parts:
        with np.errstate(over="ignore", invalid="ignore"):  # finite terms can overflow together
            gradient = parts[CLASS_TERMS].reshape(request.classes, -1).sum(axis=0)
        return {GRADIENT: np.nan_to_num(gradient, copy=False)}

    gradients = {name: whole(parts) for name, parts in replies.by_client.items()}
    return replace(replies, request=request.whole, by_client=gradients, by_class=replies.by_client)


class DefaultCombiner(RuleCombiner):
    """A combiner that applies `robfed_common.defense.chain.CHAIN`, or the mean if f is 0."""

    def __init__(
        self,
        plan: Plan,
        registry: ClientRegistry,
        context: RunContext,
        reference: Reference | None,
    ) -> None:
        super().__init__(plan, registry)
        self._plan, self._context, self._reference = plan, context, reference
        self._states: dict[str, State] = {}
        self._linear = linear_structure(context)
        self.averages_iterates = self._linear is not None
        self.takes_moments &= reference is None  # trust has units of its own

    def __str__(self) -> str:
        if self._reference is not None:
            return str(self._reference)
        return "default" if self._registry.max_byzantine else "mean"

    def request_for(self, request: Operation) -> Operation:
        """Asks for a gradient class by class, where that is of use and the replies stay small."""
        plan, context = self._plan, self._context
        clients = plan.sample_size(len(self._registry.members))
        is_vote = 0 < 2 * self._registry.cohort_byzantine < clients
        if plan.defense.trusted:  # they are in every sample, and would count for too much there
            is_vote &= isinstance(self._reference, TrustedSites) and not plan.clients.sample
        is_exact = not (plan.network.bfloat16 or plan.algorithm.rows_per_batch)
        is_split = is_vote and is_exact and splits_by_class(context, clients)
        if isinstance(request, LowerGradient) and is_split:
            return ClassGradients(request.model, len(context.schema.classes))
        return request

    def suits_blocks(self, replies: Replies, part: Part) -> bool:
        """Trust alone compares no pairs of replies, and needs no blocks."""
        is_trust_alone = self._reference and part.is_step and not self._is_filtered(replies, part)
        return not is_trust_alone and super().suits_blocks(replies, part)

    def _combine(self, replies: Replies, part: Part, scales: Vector | float) -> Aggregate:
        anchor = self._anchor(replies, part, scales)
        if anchor is None and not self.has_honest_majority(replies):
            return Aggregate(replies.own(part), None)
        # Past the breakdown point, which the user must allow, this keeps the arithmetic defined.
        most = len(replies.names) if anchor else (len(replies.names) - 1) // 2
        if not (max_byzantine := min(replies.max_byzantine, most)):
            self._forget_disputes(part)  # every liar has been caught, which settles them
            return super()._combine(replies, part, scales)
        weights = self._weights.of(replies.names)
        panel = Panel(
            replies.names,
            replies.vectors(part),
            weights / weights.sum(),
            max_byzantine,
            scales,
            replies.ridge.get(part, 0.0),
            self._linear if part.is_step else None,
            self._by_class(replies, part, scales) if self._is_filtered(replies, part) else None,
            anchor,
            self._plan.defense.trusted,
        )
        panel, self._states[part.name] = defend(panel, self._states.get(part.name, {}))
        if replies.is_block:  # which of a class's holders fall into a block is chance
            self._forget_disputes(part)
        return Aggregate(panel.result(), panel.shares)

    def _forget_disputes(self, part: Part) -> None:
        if state := self._states.get(part.name):
            self._states[part.name] = {key: each for key, each in state.items() if key != "contest"}

    def _anchor(self, replies: Replies, part: Part, scales: Vector | float) -> Anchor | None:
        is_judged = replies.reference and replies.max_byzantine and part.is_step
        if self._reference is None or not is_judged:
            return None
        step = own = np.asarray(replies.own(part))
        if part.gradient_at:
            point = replies.request.point(part)
            step = newton_step(self._reference, *point, own / scales) / scales
        weight = self._reference.weight() / self._weights.of(replies.names).sum()
        return Anchor(own, step, weight)

    def _is_filtered(self, replies: Replies, part: Part) -> bool:
        if self._reference is not None and part.is_step:
            return bool(replies.by_class) and self.has_honest_majority(replies)
        return bool(replies.by_class) or suits_filter(replies.request, part, self._linear)

    def _by_class(self, replies: Replies, part: Part, scales: Vector | float) -> ByClass:
        vectors, records = replies.vectors(part), self._registry.records
        usual = self._registry.typical_rows()
        rows = np.array([records[name].rows or usual for name in replies.names], float)
        random, units = self.random(replies, "sketch"), replies.preconditioner
        if not replies.by_class:
            sketch = Sketch(len(vectors[0]), 1.0, random)
            terms = np.stack([sketch(units.damped(np.asarray(each)[None])) for each in vectors])
            return ByClass(rows, np.ones((len(rows), 1)), terms)
        sketch, sent = Sketch(len(vectors[0]), scales, random), replies.by_class
        mixes = np.array([sent[name][CLASS_MIX] for name in replies.names], float)
        mixes[~mixes.any(axis=1)] = 1
        tables = [sent[name][CLASS_TERMS].reshape(mixes.shape[1], -1) for name in replies.names]
        mixes /= mixes.sum(axis=1, keepdims=True)
        # A share of less than half a row is no honest one, and would make a class's mean huge.
        mixes[mixes < np.minimum(0.5 / rows, 0.5 / mixes.shape[1])[:, None]] = 0
        terms = np.stack([sketch(units.damped_unscaled(table)) for table in tables])
        by_class = ByClass(rows, mixes, terms, tables)
        if isinstance(own := self._reference, ReferenceRows):
            table, mix = own.answer(ClassGradients(replies.request.point(part)[0], mixes.shape[1]))
            true = sketch(units.damped_unscaled(table.reshape(len(mix), -1)))
            reference = ByClass(np.array([own.count], float), mix[None], true[None])
            return replace(by_class, reference=reference)
        is_trusted = np.isin(replies.names, self._plan.defense.trusted)
        return replace(by_class, reference=by_class.pooled(is_trusted * rows))

    def conclude(self) -> None:
        for state in self._states.values():
            if dispute := verdict(state):
                raise ContestedError(self._worded(dispute))

    def _worded(self, dispute: Dispute) -> str:
        classes = listing([self._context.schema.classes[at] for at in dispute.classes])
        one, other = dispute.outweighed, dispute.followed
        cause = (
            f"The sites contradict each other about the rows labelled {classes}: {some_names(one)} "
            f"on one side, and {some_names(other)} on the other. Too few sites hold those rows to "
            "tell which side lies"
            if other
            else f"The model fails the rows labelled {classes} at {some_names(one)}. Too few sites "
            "hold those rows to tell whether they are true"
        )
        return (
            f"{cause}, so the model cannot be trusted. Give the coordinator clean rows in "
            "data.reference, or name a site that holds such rows in defense.trusted. If a label is "
            "not a real one, list the real ones in data.classes. If you trust every site, set "
            "defense.max_byzantine = 0."
        )

    def anomalies(self, name: str) -> dict[str, bool]:
        if self._reference is None:
            return {}
        anomaly = UNLIKE_TRUSTED if isinstance(self._reference, TrustedSites) else DISTRUSTED
        return {anomaly: any(has_lost_trust(state, name) for state in self._states.values())}

    def save(self) -> dict[str, Any]:
        return super().save() | {"steps": dict(self._states)}

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self._states = dict(cast(dict[str, State], saved["steps"]))
