"""What a site computes on: a task, with one holder's rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from robfed_common.arrays import Arrays, Indices, Vector
from robfed_common.data.persons import persons_across
from robfed_common.data.rows import Rows
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError, ProtocolError
from robfed_common.protocol.operation import Computed, Operation
from robfed_common.tasks.context import RunContext


@dataclass(frozen=True)
class LocalTask:
    """The rows of a site, of the coordinator's reference or of an attacker, ready for requests."""

    context: RunContext
    train: Rows
    validation: Rows | None
    held_out: Rows | None
    # The name of the honest client whose rows these are. The same process may also hold an
    # attacker's copy of them.
    client: str = ""
    # No count from 1 to `min_count` − 1 may leave the site, or follow from what does.
    min_count: int = 1
    # A hash of the held-out rows, which seeds what must stay unknown and yet never change.
    secret: int = 0
    # If this is a dict, it gets the first loss of each kind that answering a request computes.
    losses: dict[str, float] | None = None

    @classmethod
    def of(cls, shard: Shard, context: RunContext, slots: Indices | None = None) -> Self:
        parts = shard.train, shard.validation, shard.held_out
        train, validation, held_out = (
            None if part is None else replace(context.predictor.encode(part), persons=persons)
            for part, persons in zip(parts, persons_across(parts), strict=True)
        )
        assert train is not None
        return cls(context, replace(train, slots=slots), validation, held_out)

    @property
    def unscored(self) -> int:
        """How many rows the model cannot score, if the holder may say."""
        return 0

    def initial_state(self) -> Arrays:
        """Returns the private state that the holder starts with."""
        return {}

    def minibatch(self, size: int, client: str, exchange: int) -> "LocalTask":
        """Returns this task on `size` rows drawn at random. A size of 0 keeps them all."""
        if size:
            raise ProtocolError("a request for a minibatch, which this task does not take")
        return self

    def note_loss(self, name: str, loss: Callable[[], float]) -> None:
        if self.losses is not None and name not in self.losses:
            self.losses[name] = float(loss())

    def measure(self, model: Arrays, state: Arrays) -> Mapping[str, Any]:
        """Returns the model's losses and metrics on the holder's rows, by name."""
        return {}

    def answer(self, request: Operation, state: Arrays) -> Computed:
        """Computes a reply. It is pure, so that a request can be repeated and a run wound back."""
        if not isinstance(self, request.works_on):
            raise ProtocolError(
                f"a {type(request).__name__} request, which is no part of this task"
            )
        with np.errstate(all="ignore"):  # the caller reports overflow to the coordinator
            vectors, state = request.compute(self, state)
            vectors = [self.typed(vector) for vector in vectors]
        sizes = request.reply_sizes(self.context.dimensions)
        for (part, size), vector in zip(sizes.items(), vectors, strict=True):
            if vector.shape != (size,):
                raise InputError(
                    f"The problem's {part.name} has shape {vector.shape}, not ({size},). "
                    "Every gradient must be flat; robfed.check_gradients finds the one that is not."
                )
        return vectors, state

    def typed(self, vector: ArrayLike) -> Vector:
        """Converts to the float type in which the run's vectors travel."""
        return np.asarray(vector, self.context.dimensions.dtype)
