"""Tries a lie against the default defence's own chain of steps, before it is sent."""

from collections.abc import Callable

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.chain import defend, suits_filter
from robfed_common.defense.contest import FITTED
from robfed_common.defense.panel import Anchor, ByClass, Panel, Sketch

# The attackers' guess at how many rows the coordinator has.
REFERENCE_ROWS = 100.0


class Rehearsal:
    """The defence as the attackers can foresee it, for one part of one reply.

    They lack the coordinator's sketch, its reference rows and its memory. They draw a sketch of
    their own, and take the true reply for the reference's.
    """

    def __init__(self, context: AttackContext) -> None:
        self._context, self._scales = context, context.preconditioner
        count, sizes = context.settings.count, [len(s.train) for s in context.knowledge.honest]
        claimed = context.settings.claimed_rows or sum(sizes) / len(sizes)
        self._rows = np.array([*sizes, *[claimed] * count], float)
        self._by_class, self.has_seen_dispute = self._splitter(), False

    def result(self, lies: Matrix) -> Vector:
        """Returns the aggregate if the attackers send `lies`, one for all or one each.

        A lie that would get the run refused achieves nothing, so its result is the true reply.
        """
        context, scales = self._context, self._scales
        lies = np.resize(lies, (context.settings.count, context.honest.shape[1]))
        lies = lies.astype(context.honest.dtype)
        vectors, own = np.vstack([context.honest, lies]) * scales, context.pooled * scales
        is_anchored = context.target.has_reference and context.part.is_step
        most = len(vectors) if is_anchored else (len(vectors) - 1) // 2
        panel = Panel(
            list(map(str, range(len(vectors)))),
            list(vectors),
            self._rows / self._rows.sum(),
            min(context.target.max_byzantine, most),
            scales,
            context.ridge_gradient,
            context.knowledge.linear if context.part.is_step else None,
            self._by_class and self._by_class(lies),
            Anchor(own, own) if is_anchored else None,
        )
        panel, _ = defend(panel, FITTED)
        self.has_seen_dispute |= panel.dispute is not None
        return context.pooled if panel.dispute else np.asarray(panel.result() / scales)

    def _splitter(self) -> Callable[[Matrix], ByClass] | None:
        context, disguise = self._context, self._context.disguise
        is_filtered = suits_filter(context.call.request, context.part, context.knowledge.linear)
        if not (disguise or (is_filtered and not context.target.has_reference)):
            return None
        sketch = Sketch(context.honest.shape[1], self._scales, context.random)

        def projected(terms: Matrix) -> Matrix:
            tables = (table.reshape(-1, len(context.pooled)) for table in terms)
            return np.stack([sketch(context.units.damped_unscaled(table)) for table in tables])

        whole = context.honest, np.ones((len(context.honest), 1))
        known, mixes = disguise.replies.honest if disguise else whole
        known = known.reshape(len(known), -1, len(context.pooled))
        honest, reference = projected(known), None
        if disguise and context.target.has_reference:
            true, mix = disguise.replies.pooled
            reference = ByClass(np.array([REFERENCE_ROWS]), mix[None], projected(true[None]))

        def split(lies: Matrix) -> ByClass:
            terms, claimed = disguise.split(lies) if disguise else (lies, np.ones((len(lies), 1)))
            everyone = np.concatenate([honest, projected(terms)])
            all_mixes = np.vstack([mixes, claimed]).astype(float)
            return ByClass(self._rows, all_mixes, everyone, [*known, *terms], reference)

        return split
