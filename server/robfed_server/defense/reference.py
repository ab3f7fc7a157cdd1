"""The defence with reference rows: the coordinator's own, which answer as one more site would."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

from robfed_common.arrays import Vector, is_usable
from robfed_common.data.records import Records
from robfed_common.data.shard import Shard
from robfed_common.errors import DivergedError
from robfed_common.protocol.operation import Operation
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext
from robfed_common.training.operations.curvature import HessianProduct, NewtonDirection
from robfed_common.training.problems.solvers import conjugate_gradients
from robfed_server.federation.replies import Replies
from robfed_server.federation.trusted_sites import TrustedSites
from robfed_server.registry import ClientRegistry

CG_ITERATIONS = 5

# The reference rows test every reply, so their minibatches must be less noisy than the clients' may
# be.
MIN_BATCH = 256


class Reference(Protocol):
    """A source of replies that are known to be true."""

    def __call__(self, replies: Replies) -> Replies:
        """Acts as a stage that sets the replies' `reference`."""

    def weight(self) -> float:
        """Returns what its reply counts for, on the scale of the clients' weights."""

    def answer(self, request: Operation) -> list[Vector]: ...


class ReferenceRows:
    """The coordinator's own clean rows, which answer requests as a site would.

    Their labels are right, so their private x keeps its initial value.
    """

    def __init__(self, records: Records, context: RunContext, task: Task, batch_size: int) -> None:
        self.count = len(records)
        self._batch_size = batch_size and max(batch_size, MIN_BATCH)
        self._local = task.local.of(Shard(records, records), context)
        self._state = self._local.initial_state()

    def __str__(self) -> str:
        return "reference rows"

    def __call__(self, replies: Replies) -> Replies:
        """Adds the reference rows' answer to the clients' replies."""
        if not replies.parts:
            return replies
        local = self._local.minibatch(self._batch_size, "reference", replies.exchange)
        own = dict(zip(replies.parts, local.answer(replies.request, self._state)[0], strict=True))
        if not all(map(is_usable, own.values())):
            raise DivergedError("the model overflows on the reference rows")
        return replace(replies, reference=own)

    def weight(self) -> float:
        """Returns 0, so that the few reference rows get only the minimum share of the aggregate."""
        return 0.0

    def answer(self, request: Operation) -> list[Vector]:
        return self._local.answer(request, self._state)[0]


@dataclass(frozen=True)
class RowsAndSites:
    """Reference rows and trusted sites as one reference: their replies' mean, weighted by rows."""

    rows: ReferenceRows
    sites: TrustedSites
    registry: ClientRegistry

    def __str__(self) -> str:
        return f"{self.rows} and {self.sites}"

    def __call__(self, replies: Replies) -> Replies:
        theirs, ours = self.sites(replies), self.rows(replies)
        if theirs.reference is None or ours.reference is None:
            return ours
        mean = self._mean(ours.reference.values(), theirs.reference.values())
        return replace(theirs, reference=dict(zip(replies.parts, mean, strict=True)))

    def weight(self) -> float:
        return self.sites.weight()

    def answer(self, request: Operation) -> list[Vector]:
        return self._mean(self.rows.answer(request), self.sites.answer(request))

    def _mean(self, ours: Iterable[Vector], theirs: Iterable[Vector]) -> list[Vector]:
        at_sites = sum(self.registry.records[name].rows or 0 for name in self.sites.names)
        share = self.rows.count / (self.rows.count + at_sites)
        return [share * a + (1 - share) * b for a, b in zip(ours, theirs, strict=True)]


def newton_step(reference: Reference, model: Vector, outer: Vector, gradient: Vector) -> Vector:
    """Returns a rough Newton step of the reference, against which replies are judged.

    Its gradient is a poor test of a reply: a few steep directions dominate it, and a liar that
    agrees in those is free in all the others.
    """
    if not len(outer):  # this takes one exchange, if the reference is a site
        return reference.answer(NewtonDirection(model, gradient, 0.0, CG_ITERATIONS, 0.0))[0]
    return conjugate_gradients(
        lambda direction: reference.answer(HessianProduct(model, outer, direction))[0],
        gradient,
        damping=0,
        iterations=CG_ITERATIONS,
        tolerance=0,
    )
