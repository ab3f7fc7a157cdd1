"""How a client behaves: the interface that honest clients and attackers share."""

from pathlib import Path
from typing import Protocol

from robfed_client.labels import write_results
from robfed_client.shard import Shard
from robfed_client.site import Site
from robfed_common.arrays import Arrays, is_usable
from robfed_common.data.profile import Profile
from robfed_common.messages import Answer, Call, Finish, Overflow
from robfed_common.terms import Terms


class Conduct(Protocol):
    def describe(self) -> Profile: ...

    def prepare(self, terms: Terms) -> Arrays:
        """Readies the rows, and returns the first private state."""

    def answer(self, call: Call, state: Arrays) -> tuple[Answer | Overflow, Arrays]: ...

    def delay(self, call: Call) -> float:
        """Seconds to hold the reply back. May be infinite."""


class Honest:
    def __init__(self, name: str, shard: Shard, folder: Path) -> None:
        self._name, self._shard, self._folder = name, shard, folder

    def describe(self) -> Profile:
        return self._shard.describe()

    def prepare(self, terms: Terms) -> Arrays:
        self._site = Site.of(self._shard, terms, terms.slots(self._name, len(self._shard.train)))
        return self._site.initial_state()

    def answer(self, call: Call, state: Arrays) -> tuple[Answer | Overflow, Arrays]:
        request = call.request
        if isinstance(request, Finish):
            outer = state.get("outer", request.outer)
            write_results(self._folder, self._site, self._shard.train.numbers, outer, request.model)
        vectors, moved = self._site.answer(request, state)
        kept = [moved["outer"]] if moved is not state else []
        if not all(map(is_usable, (*vectors, *kept))):
            return Overflow(), state
        return Answer(tuple(vectors)), moved

    def delay(self, call: Call) -> float:
        return 0.0
