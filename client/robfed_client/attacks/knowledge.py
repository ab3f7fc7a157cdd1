"""What an attacker can work out from the rows that it knows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Indices, Matrix, Vector
from robfed_common.data.rows import Rows
from robfed_common.data.shard import Shard
from robfed_common.files.storage import nest, unnest
from robfed_common.protocol.messages import Call
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.local import LocalTask
from robfed_common.training.context import TrainingContext
from robfed_common.training.problems.linear import LinearStructure

POISONING_ITERATIONS = 30


@dataclass(frozen=True)
class Knowledge:
    """An attacker's copies of the honest sites, each built when first needed."""

    shards: Mapping[str, Shard]
    task: Task
    context: RunContext
    prepared: dict[Any, Any] = field(default_factory=dict)

    @property
    def training(self) -> TrainingContext:
        """The context, for an attack that has declared that it needs training."""
        return cast(TrainingContext, self.context)

    @property
    def linear(self) -> LinearStructure | None:
        return self.context.linear if isinstance(self.context, TrainingContext) else None

    @cached_property
    def honest(self) -> list[LocalTask]:
        return [
            replace(self.task.local.of(shard, self.context, self._slots(name)), client=name)
            for name, shard in self.shards.items()
        ]

    @cached_property
    def pooled(self) -> LocalTask:
        slots = [slots for name in self.shards if (slots := self._slots(name)) is not None]
        everything = Shard.pool(list(self.shards.values()))
        return self.task.local.of(
            everything, self.context, np.concatenate(slots) if slots else None
        )

    @cached_property
    def flipped(self) -> LocalTask:
        def flip(rows: Rows) -> Rows:
            return replace(rows, labels=self.context.schema.outcome.flip(rows.labels))

        local = self.pooled
        validation, held_out = (rows and flip(rows) for rows in (local.validation, local.held_out))
        return replace(local, train=flip(local.train), validation=validation, held_out=held_out)

    @cached_property
    def poisoned_model(self) -> Vector:
        """Returns a model fitted to the flipped labels."""
        from scipy.optimize import minimize

        local, dtype = self.flipped, self.context.dimensions.dtype
        outer = local.initial_state().get("outer", self.training.initial_outer())

        def objective(model: Vector) -> tuple[float, Vector]:
            here = self.training.problem.lower(outer, model.astype(dtype), local.train)
            return here.loss, here.model_gradient.astype(float)

        start, options = self.training.initial_model(), {"maxiter": POISONING_ITERATIONS}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(found.x, dtype)

    @cached_property
    def most_skewed(self) -> int:
        """Returns the index of the honest site whose commonest class has the largest share."""
        shares = [np.bincount(local.train.labels).max() / len(local.train) for local in self.honest]
        return int(np.argmax(shares))

    @cached_property
    def class_shares(self) -> Vector:
        return self.context.schema.outcome.constant_prediction(self.pooled.train.labels)

    @cached_property
    def rarest_classes(self) -> Indices:
        """Returns the indices of all the classes, from the rarest to the commonest."""
        return self.class_shares.argsort(kind="stable")

    @cached_property
    def class_means(self) -> Matrix:
        """Returns each class's mean row, as (classes, features)."""
        rows = self.pooled.train
        members = rows.labels == np.arange(len(self.class_shares))[:, None]
        return np.asarray(members / members.sum(axis=1, keepdims=True).clip(1) @ rows.features)

    @cached_property
    def usage(self) -> Vector:
        """Returns the mean absolute value of each feature."""
        return np.asarray(abs(self.pooled.train.features).mean(axis=0))

    def site_of(self, rows: Rows) -> LocalTask:
        """Builds a site that uses these rows as its training, validation and held-out rows."""
        slots = np.arange(len(rows)) % self.context.briefing.total_rows
        features = rows.features.astype(self.context.dimensions.dtype)
        rows = Rows(features, rows.labels, slots if self.context.briefing.slots else None)
        return self.task.local(self.context, rows, rows, rows)

    def _slots(self, name: str) -> Indices | None:
        rows = len(self.shards[name].train)
        placed = [slot.name for slot in self.context.briefing.slots]
        if placed and name not in placed:
            return np.arange(rows)  # a split of the attacker's own rows
        return self.context.slots(name, rows)


class HonestReplies:
    """The known sites' answers to one request. `state` tracks their private x."""

    def __init__(self, knowledge: Knowledge, call: Call, state: Arrays) -> None:
        self.knowledge, self.request, self.state, self._call = knowledge, call.request, state, call
        self._earlier = state
        self._answers: dict[str, list[Vector]] = {}

    @cached_property
    def honest(self) -> list[Matrix]:
        """Returns the honest sites' replies, as one (honest, d) matrix for each part."""
        answers = [self.of(str(at), local) for at, local in enumerate(self.knowledge.honest)]
        return [np.stack(vectors) for vectors in zip(*answers, strict=True)]

    @property
    def pooled(self) -> list[Vector]:
        return self.of("pooled", self.knowledge.pooled)

    @property
    def flipped(self) -> list[Vector]:
        return self.of("flipped", self.knowledge.flipped)

    def of(self, key: str, local: LocalTask) -> list[Vector]:
        """Returns the reply of `local`, cached under `key`.

        Each site must answer only once, or its private x would move twice.
        """
        if key not in self._answers:
            self._answers[key] = self._answer(key, local)
        return self._answers[key]

    def _answer(self, key: str, local: LocalTask) -> list[Vector]:
        home = "common" if self.knowledge.task.has_common_state else key
        state = unnest(home, self._earlier) or local.initial_state()
        batch = local.minibatch(self._call.batch_size, local.client or key, self._call.exchange)
        vectors, moved = batch.answer(self.request, state)
        if moved is not state:
            self.state = self.state | nest(home, moved)
        return vectors
