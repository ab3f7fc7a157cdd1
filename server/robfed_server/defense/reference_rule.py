"""A named rule that judges the replies by the reference rows' own, as FLTrust does."""

from robfed_common.aggregation import Aggregate
from robfed_common.arrays import Vector
from robfed_common.protocol.operation import Part
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.reference import ReferenceCombiner
from robfed_server.federation.replies import Replies


class ReferenceRuleCombiner(ReferenceCombiner):
    """A combiner that gives the named rule the reference's vector along with the replies.

    No rule sees statistics, so they are combined as under the default defence with reference rows.
    """

    __str__ = RuleCombiner.__str__

    def _combine(self, replies: Replies, part: Part, scales: Vector | float) -> Aggregate:
        max_byzantine = replies.max_byzantine
        return self._pipeline(max_byzantine).combine(
            replies.vectors(part),
            max_byzantine,
            self.random(replies, part.name),
            self.weights(replies),
            reference=replies.own(part),
        )
