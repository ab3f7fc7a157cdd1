"""`[privacy]`: differential privacy and secure sums. Each site enforces both for itself."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, StrictBool

from robfed_common.settings.base import Settings

Epsilon = Annotated[float, Field(ge=0.01, le=100)]
Delta = Annotated[float, Field(ge=1e-12, le=0.01)]


class Privacy(Settings):
    """`secure_sums` is true for one group of all clients, or else the size of a group."""

    epsilon: Epsilon | None = None
    delta: Delta = 1e-5
    secure_sums: StrictBool | Annotated[int, Field(ge=2)] = False

    def group_count(self, clients: int) -> int:
        """How many vectors a rule is given."""
        return 1 if self.secure_sums is True else max(clients // (self.secure_sums or 1), 1)

    def groups(self, names: Sequence[str]) -> tuple[tuple[str, ...], ...]:
        """Dealt round robin, so that their sizes differ by at most one."""
        count = self.group_count(len(names)) if self.secure_sums else 0
        ordered = tuple(sorted(names))
        return tuple(ordered[first::count] for first in range(count))
