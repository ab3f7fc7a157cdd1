"""The valid replies to one request."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import iadd
from typing import Any, Self, cast

import numpy as np

from robfed_common.arrays import Vector, is_usable
from robfed_common.protocol.operation import Operation, Part
from robfed_common.training.preconditioner import Preconditioner

Parts = Mapping[Part, Vector]

_UNSCALED = Preconditioner(np.ones(1))


class _Scaled:
    """A lazy `factors * vector`, computed as it is read so that the replies are not held twice."""

    def __init__(self, vector: Vector, factors: Vector) -> None:
        self._vector, self._factors, self.dtype = vector, factors, np.result_type(vector, factors)

    def __len__(self) -> int:
        return len(self._vector)

    def __getitem__(self, where: Any) -> Vector:
        return np.asarray(self._factors[where] * self._vector[where])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Vector:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True)
class Replies:
    """The valid replies of one exchange.

    `by_client` is in order of name. `reference` is the answer that is known to be true.
    """

    request: Operation
    exchange: int
    by_client: Mapping[str, Parts]
    reference: Parts | None = None
    ridge: Mapping[Part, Any] = field(default_factory=dict)  # of a linear model's gradients
    by_class: Mapping[str, Parts] = field(default_factory=dict)  # what gradients were summed from
    preconditioner: Preconditioner = _UNSCALED  # whose `scales` they have been multiplied by
    is_block: bool = False  # whether these are a random few of a large cohort
    max_byzantine: int = 0  # among these clients

    @property
    def names(self) -> list[str]:
        return list(self.by_client)

    @property
    def parts(self) -> list[Part]:
        return list(next(iter(self.by_client.values())))

    def vectors(self, part: Part) -> list[Vector]:
        return [parts[part] for parts in self.by_client.values()]

    def own(self, part: Part) -> Vector:
        """Returns the reference's vector for a part."""
        assert self.reference is not None
        return self.reference[part]

    def without(self, names: Collection[str]) -> Self:
        kept = {name: parts for name, parts in self.by_client.items() if name not in names}
        return replace(self, by_client=kept)

    def summed(self, total: Part, factors: Mapping[Part, float]) -> Self:
        """Returns replies whose one part, `total`, is each client's weighted sum of its parts."""

        assert self.request.additive or total.is_statistic

        def add(parts: Parts) -> Parts:
            vector = reduce(iadd, (factor * parts[part] for part, factor in factors.items()))
            # Finite parts can overflow together, and rules rely on finite input.
            return {total: vector if is_usable(vector) else np.nan_to_num(vector, copy=False)}

        with np.errstate(over="ignore", invalid="ignore"):
            ridge = sum(factor * self.ridge.get(part, 0.0) for part, factor in factors.items())
            return replace(self._each(add), ridge={total: ridge})

    def scaled(self, part: Part, preconditioner: Preconditioner) -> Self:
        """Returns replies with one part, multiplied by the preconditioner's `scales`."""
        scales = preconditioner.scales
        scaled = self._each(lambda parts: {part: cast(Vector, _Scaled(parts[part], scales))})
        return replace(scaled, preconditioner=preconditioner)

    def _each(self, change: Callable[[Parts], Parts]) -> Self:
        return replace(
            self,
            by_client={name: change(parts) for name, parts in self.by_client.items()},
            reference=None if self.reference is None else change(self.reference),
        )
