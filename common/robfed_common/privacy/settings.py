"""`[privacy]`: differential privacy and secure sums. Each site enforces both for itself."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field, StrictBool

from robfed_common.settings.base import Settings
from robfed_common.settings.features import Asset, Feature

Epsilon = Annotated[float, Field(ge=0.01, le=100)]
Delta = Annotated[float, Field(ge=1e-12, le=0.01)]


class Privacy(Settings):
    """The `[privacy]` table.

    `secure_sums` is true for one group of all clients, or else the size of a group.
    """

    epsilon: Epsilon | None = None
    delta: Delta = 1e-5
    secure_sums: StrictBool | Annotated[int, Field(ge=2)] = False

    def features(self) -> Iterator[Feature]:
        if self.epsilon:
            needs = [Asset.BOUNDED_ROWS, Asset.CLASS_LABELS]
            yield Feature("privacy.epsilon", needs, removes=[Asset.EXACT_REPLIES])
        if self.secure_sums:
            removes = [Asset.SINGLE_REPLIES, Asset.SHORT_NUMBERS]
            yield Feature("privacy.secure_sums", [Asset.ALIKE_REPLIES], removes)
        if self.secure_sums is True:
            name, remedy = "privacy.secure_sums = true", "give privacy.secure_sums a size"
            yield Feature(name, removes=[Asset.SEVERAL_GROUPS], remedy=remedy)

    def group_count(self, clients: int) -> int:
        """Returns how many vectors a rule is given: one per group, or else one per client."""
        return 1 if self.secure_sums is True else max(clients // (self.secure_sums or 1), 1)

    def groups(self, names: Sequence[str]) -> tuple[tuple[str, ...], ...]:
        """Deals the names into secure-sum groups, round robin, so sizes differ by at most one."""
        count = self.group_count(len(names)) if self.secure_sums else 0
        ordered = tuple(sorted(names))
        return tuple(ordered[first::count] for first in range(count))
