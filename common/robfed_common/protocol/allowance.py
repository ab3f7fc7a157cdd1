"""What a plan calls for from each site: which operations, how often, and on how many rows.

Whatever sends requests declares them, in a `requests` method of its settings. The sum travels in a
kit or a proposal, and a site answers nothing beyond it.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Self, TypeAlias

from pydantic import Field

from robfed_common.protocol.operation import OPERATIONS, Operation
from robfed_common.settings.base import Count, Settings

# The most times that a run sends each operation. A base class stands for all of its operations
# together, and so `Operation` itself for any.
Requests: TypeAlias = Mapping[type[Operation], int]

ANY = Operation.__name__

# A resumed run plays again the rounds that its checkpoint lacks, and may ask other things in them.
RESUME_FACTOR = 2


def total(*declared: Requests) -> Requests:
    return sum(map(Counter, declared), Counter())


class Allowance(Settings):
    """The requests that a site answers in one run.

    `requests` has the most different requests of each operation, by its name. `batch_sizes` are the
    least and the most rows of a minibatch. Without them, every answer is about all the rows. With
    `losses`, an answer comes with the losses that the site has computed on the way to it.
    """

    requests: dict[str, Count] = Field(default_factory=dict)
    batch_sizes: tuple[Count, Count] | None = None
    losses: bool = False

    @classmethod
    def of(cls, requests: Requests, batch_size: int = 0, *, losses: bool = False) -> Self:
        limits = {kind.__name__: RESUME_FACTOR * count for kind, count in total(requests).items()}
        sizes = (batch_size, batch_size) if batch_size else None
        return cls(requests=dict(sorted(limits.items())), batch_sizes=sizes, losses=losses)

    def entries(self, kind: type[Operation]) -> list[str]:
        """Returns the keys of `requests` that cover an operation, the narrowest first."""
        bases = (each.__name__ for each in kind.__mro__ if each.__name__ not in OPERATIONS)
        return [name for name in (kind.__name__, *bases) if name in self.requests]

    def takes_batch(self, size: int) -> bool:
        return self.batch_sizes is not None and self.batch_sizes[0] <= size <= self.batch_sizes[1]
