"""What an attack is given, for one part of one reply."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from robfed_client.attacks.disguise import Disguise
from robfed_client.attacks.knowledge import HonestReplies, Knowledge
from robfed_client.attacks.settings import AttackTarget, Byzantine
from robfed_common.arrays import Matrix, Vector
from robfed_common.protocol.messages import Call
from robfed_common.protocol.operation import Part
from robfed_common.randomness import generator
from robfed_common.training.preconditioner import NO_AXES, Preconditioner

T = TypeVar("T")


@dataclass(frozen=True)
class AttackContext:
    """The inputs from which an attack crafts one part of one reply.

    `place` is the part's index in the reply. `options` are the attack's own, already validated.
    `disguise` is set where the gradient that is crafted will be sent class by class.
    """

    replies: HonestReplies
    call: Call
    place: int
    part: Part
    settings: Byzantine
    options: Any
    target: AttackTarget
    seed: int
    disguise: Disguise | None = None

    def scale(self, default: float) -> float:
        """Returns the configured `scale`, or `default` if none is set."""
        return default if self.settings.scale is None else self.settings.scale

    @property
    def knowledge(self) -> Knowledge:
        return self.replies.knowledge

    @property
    def honest(self) -> Matrix:
        """Returns this part of each known honest site's reply, as (honest, d)."""
        return self.replies.honest[self.place]

    @property
    def pooled(self) -> Vector:
        """Returns this part of the reply that all the known rows would give together."""
        return self.replies.pooled[self.place]

    @cached_property
    def shift(self) -> Vector | float:
        """Returns how far the true gradient of `claimed_class` lies from the pooled one."""
        if self.disguise is None or self.disguise.settings.claimed_class is None:
            return 0.0
        own = self.disguise.claimed_mix @ self.disguise.centres
        return np.asarray((own if own.any() else own + self.ridge_gradient) - self.pooled)

    @cached_property
    def random(self) -> np.random.Generator:
        return generator(self.seed, self.call.exchange, self.place)

    @property
    def preconditioner(self) -> Any:
        """Returns what the coordinator multiplies this part by before judging it."""
        return self.replies.state.get("scales", 1) if self.part.gradient_at else 1

    @cached_property
    def units(self) -> Preconditioner:
        """Returns the whole preconditioner, whose axes the default defence also judges by."""
        axes = self.replies.state.get("axes", NO_AXES) if self.part.gradient_at else NO_AXES
        return Preconditioner(self.preconditioner, axes)

    @cached_property
    def ridge_gradient(self) -> Vector | float:
        """Returns the ridge penalty's share of this part, which does not depend on any rows."""
        linear = self.knowledge.linear
        return 0.0 if linear is None else linear.ridge_gradient(self.call.request, self.part)

    def in_rule_units(self, craft: Callable[[Matrix], Vector]) -> Vector:
        """Applies `craft` to the preconditioned honest replies, then undoes the scaling."""
        return np.asarray(craft(self.honest * self.preconditioner) / self.preconditioner)

    def once(self, make: Callable[["AttackContext"], T]) -> T:
        """Calls `make` once per run, and returns the cached result after that."""
        if make not in self.knowledge.prepared:
            self.knowledge.prepared[make] = make(self)
        prepared: T = self.knowledge.prepared[make]
        return prepared
