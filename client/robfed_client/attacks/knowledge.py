"""What an attacker can work out from the rows that it knows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robfed_common.arrays import Arrays, Indices, Matrix, Vector
from robfed_common.context import RunContext
from robfed_common.data.rows import Rows
from robfed_common.data.shard import Shard
from robfed_common.operations.base import Operation
from robfed_common.operations.local import LocalProblem
from robfed_common.storage import nest, unnest

POISONING_ITERATIONS = 30


@dataclass(frozen=True)
class Knowledge:
    """Copies of the honest sites, each built when first needed."""

    shards: Mapping[str, Shard]
    context: RunContext

    @cached_property
    def honest(self) -> list[LocalProblem]:
        return [
            LocalProblem.of(shard, self.context, self._slots(name))
            for name, shard in self.shards.items()
        ]

    @cached_property
    def pooled(self) -> LocalProblem:
        slots = [slots for name in self.shards if (slots := self._slots(name)) is not None]
        everything = Shard.pool(list(self.shards.values()))
        return LocalProblem.of(everything, self.context, np.concatenate(slots) if slots else None)

    @cached_property
    def flipped(self) -> LocalProblem:
        def flip(rows: Rows) -> Rows:
            return replace(rows, labels=self.context.schema.outcome.flip(rows.labels))

        local = self.pooled
        others = (
            None if rows is None else flip(rows) for rows in (local.validation, local.held_out)
        )
        return LocalProblem(self.context, flip(local.train), *others)

    @cached_property
    def poisoned_model(self) -> Vector:
        """A model fitted to the flipped labels."""
        from scipy.optimize import minimize

        local, dtype = self.flipped, self.context.dimensions.dtype
        outer = local.initial_state().get("outer", self.context.initial_outer())

        def objective(model: Vector) -> tuple[float, Vector]:
            here = self.context.problem.lower(outer, model.astype(dtype), local.train)
            return here.loss, here.model_gradient.astype(float)

        start, options = self.context.initial_model(), {"maxiter": POISONING_ITERATIONS}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(found.x, dtype)

    @cached_property
    def most_skewed(self) -> int:
        """The honest site whose commonest class has the largest share."""
        shares = [np.bincount(local.train.labels).max() / len(local.train) for local in self.honest]
        return int(np.argmax(shares))

    def _slots(self, name: str) -> Indices | None:
        rows = len(self.shards[name].train)
        if self.context.briefing.slots and name not in (
            s.name for s in self.context.briefing.slots
        ):
            return np.arange(rows)  # a split of the attacker's own rows
        return self.context.slots(name, rows)


class HonestReplies:
    """The known sites' answers to one request. `state` follows their private x."""

    def __init__(self, knowledge: Knowledge, request: Operation, state: Arrays) -> None:
        self.knowledge, self.request, self.state = knowledge, request, state

    @cached_property
    def honest(self) -> list[Matrix]:
        """(honest, d) for each part of the reply."""
        answers = [self._ask(str(at), local) for at, local in enumerate(self.knowledge.honest)]
        return [np.stack(vectors) for vectors in zip(*answers, strict=True)]

    @cached_property
    def pooled(self) -> list[Vector]:
        return self._ask("pooled", self.knowledge.pooled)

    @cached_property
    def flipped(self) -> list[Vector]:
        return self._ask("flipped", self.knowledge.flipped)

    def _ask(self, key: str, local: LocalProblem) -> list[Vector]:
        state = unnest(key, self.state) or local.initial_state()
        vectors, moved = local.answer(self.request, state)
        if moved is not state:
            self.state = self.state | nest(key, moved)
        return vectors
