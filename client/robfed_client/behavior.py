"""How a client behaves: the interface that honest clients and attackers share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from robfed_client.privacy.disclosure import withhold
from robfed_client.privacy.policy import Policy
from robfed_client.privacy.redaction import redacted
from robfed_common.arrays import Arrays, is_usable
from robfed_common.data.digest import records_digest
from robfed_common.data.profile import Profile
from robfed_common.data.shard import Shard
from robfed_common.protocol import losses
from robfed_common.protocol.messages import Answer, Call, Overflow, Reply
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext

FEW_ROWS = 20


class Behavior(Protocol):
    """The interface through which a runtime gets a client's profile and answers."""

    def describe(self) -> Profile: ...

    def prepare(self, task: Task, context: RunContext) -> Arrays:
        """Readies the rows, and returns the first private state."""

    def answer(self, call: Call, state: Arrays) -> tuple[Sequence[Reply], Arrays]:
        """Returns the replies and the next state.

        There is one reply, unless attackers collude: then there may be one for each.
        """

    def delay(self, call: Call) -> float:
        """Returns how many seconds to hold the reply back, which may be infinite."""


@runtime_checkable
class Pooling(Protocol):
    """A behavior that takes part in pooled requests, most of which the gate computes."""

    @property
    def rows(self) -> int: ...

    def holdings(self) -> Iterator[object]:
        """Yields its shard and then, once it has been briefed, its `LocalTask`."""


class HonestBehavior:
    """An honest client, which computes exact answers. `folder` is for its own results."""

    def __init__(
        self, name: str, shard: Shard, folder: Path, min_count: int, policy: Policy
    ) -> None:
        self._name, self._shard, self._folder = name, shard, folder
        self._min_count, self._policy = min_count, policy

    @staticmethod
    def withhold(shard: Shard, min_count: int) -> tuple[Shard, list[str]]:
        """Returns the rows that the task may use, and a notice of each thing that it may not."""
        shard, notices = withhold(shard, min_count, by_name_only=False)
        if (rows := len(shard.train)) < FEW_ROWS:
            notices.append(f"With only {rows} to train on, the replies give its rows away.")
        return shard, notices

    def describe(self) -> Profile:
        return redacted(self._shard, self._min_count)

    def prepare(self, task: Task, context: RunContext) -> Arrays:
        slots = context.slots(self._name, len(self._shard.train))
        local = task.local.of(self._shard, context, slots)
        held_out = self._shard.held_out
        secret = int(records_digest(Shard(held_out)), 16) if held_out else 0
        self._losses: dict[str, float] = {}
        self._local = replace(
            local, min_count=self._min_count, client=self._name, secret=secret, losses=self._losses
        )
        return self._local.initial_state()

    def answer(self, call: Call, state: Arrays) -> tuple[Sequence[Reply], Arrays]:
        local = self._local.minibatch(call.batch_size, self._name, call.exchange)
        self._losses.clear()
        vectors, moved = local.answer(call.request, state)
        if not (all(map(is_usable, vectors)) and (moved is state or self.is_usable_state(moved))):
            return [Overflow()], state
        noted = losses.to_vector(self._losses if vectors else {}, local.context.dimensions.dtype)
        return [Answer(tuple(vectors), noted)], moved

    def is_usable_state(self, state: Arrays) -> bool:
        return all(map(is_usable, state.values()))

    def delay(self, call: Call) -> float:
        return 0.0
