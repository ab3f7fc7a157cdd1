"""How a client behaves: the interface that honest clients and attackers share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from robfed_common.training.results import write_results
from robfed_common.arrays import Arrays, is_usable
from robfed_common.tasks.context import RunContext
from robfed_common.data.profile import Profile
from robfed_common.data.shard import Shard
from robfed_common.protocol.messages import Answer, Call, Overflow, Reply
from robfed_common.tasks.operations import Finish
from robfed_common.training.local import LocalProblem


class Behavior(Protocol):
    def describe(self) -> Profile: ...

    def prepare(self, context: RunContext) -> Arrays:
        """Readies the rows, and returns the first private state."""

    def answer(self, call: Call, state: Arrays) -> tuple[Sequence[Reply], Arrays]:
        """One reply or, from attackers that collude, one for each. Then the next state."""

    def delay(self, call: Call) -> float:
        """Seconds to hold the reply back. May be infinite."""


class HonestBehavior:
    def __init__(self, name: str, shard: Shard, folder: Path, min_count: int = 1) -> None:
        self._name, self._shard, self._folder, self._min_count = name, shard, folder, min_count

    def describe(self) -> Profile:
        return self._shard.describe()

    def prepare(self, context: RunContext) -> Arrays:
        slots = context.slots(self._name, len(self._shard.train))
        local = LocalProblem.of(self._shard, context, slots)
        self._local = replace(local, min_count=self._min_count, client=self._name)
        return self._local.initial_state()

    def answer(self, call: Call, state: Arrays) -> tuple[Sequence[Reply], Arrays]:
        request = call.request
        if isinstance(request, Finish):
            outer, numbers = state.get("outer", request.outer), self._shard.train.numbers
            write_results(self._folder, self._local, numbers, outer, request.model)
        local = self._local.minibatch(call.batch_size, self._name, call.exchange)
        vectors, moved = local.answer(request, state)
        kept = () if moved is state else moved.values()
        if not all(map(is_usable, (*vectors, *kept))):
            return [Overflow()], state
        return [Answer(tuple(vectors))], moved

    def delay(self, call: Call) -> float:
        return 0.0
