"""What an attack is given, for one part of one reply."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from robfed_client.attacks.knowledge import HonestReplies, Knowledge
from robfed_common.arrays import Matrix, Vector
from robfed.config.clients import AttackTarget, Byzantine
from robfed_common.protocol.messages import Call
from robfed_common.protocol.operation import Part
from robfed_common.randomness import generator

T = TypeVar("T")


@dataclass(frozen=True)
class AttackContext:
    """`place` is the part's place in the reply. `options` are the attack's own, checked."""

    replies: HonestReplies
    call: Call
    place: int
    part: Part
    settings: Byzantine
    options: Any
    target: AttackTarget
    seed: int

    def scale(self, default: float) -> float:
        return default if self.settings.scale is None else self.settings.scale

    @property
    def knowledge(self) -> Knowledge:
        return self.replies.knowledge

    @property
    def honest(self) -> Matrix:
        return self.replies.honest[self.place]

    @property
    def pooled(self) -> Vector:
        return self.replies.pooled[self.place]

    @cached_property
    def random(self) -> np.random.Generator:
        return generator(self.seed, self.call.exchange, self.place)

    @property
    def preconditioner(self) -> Any:
        """What the coordinator multiplies this part by, before it judges it."""
        return self.replies.state.get("scales", 1) if self.part.gradient_at else 1

    @cached_property
    def ridge_gradient(self) -> Vector | float:
        """The share of this part that no rows decide."""
        linear = self.knowledge.context.linear
        return 0.0 if linear is None else self.call.request.ridge_gradient(self.part, linear)

    def in_rule_units(self, craft: Callable[[Matrix], Vector]) -> Vector:
        return np.asarray(craft(self.honest * self.preconditioner) / self.preconditioner)

    def once(self, make: Callable[["AttackContext"], T]) -> T:
        """For what stays the same all through a run."""
        if make not in self.knowledge.prepared:
            self.knowledge.prepared[make] = make(self)
        prepared: T = self.knowledge.prepared[make]
        return prepared
