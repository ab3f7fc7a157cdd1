"""Restricted cubic splines, in Harrell's basis (Regression Modeling Strategies, 2015)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robfed_common.data.schema import NumberColumn


@dataclass(frozen=True)
class Spline:
    """The nonlinear term that begins at a column's knot number `order`, counted from 1."""

    column: NumberColumn
    order: int

    @property
    def name(self) -> str:
        return self.column.name + "'" * self.order

    def values(self, cells: Any) -> Any:
        """Computes the term. It is 0 below its knot, and linear beyond the last knot."""
        knots = self.column.knots
        own, before_last, last = knots[self.order - 1], *knots[-2:]
        # Past the last knot the cubes cancel, and their round-off would not.
        inside = np.minimum(cells, last)
        cubes = [np.maximum(inside - knot, 0) ** 3 for knot in (own, before_last)]
        curve = cubes[0] - cubes[1] * (last - own) / (last - before_last)
        slope = 3 * (last - own) * (before_last - own)
        return (curve + slope * (cells - inside)) / (last - knots[0]) ** 2


def supports(knots: Sequence[float]) -> Iterator[tuple[float, float]]:
    """Yields the narrowest open intervals outside which some spline with these knots is 0."""
    edges = [-np.inf, -np.inf, *knots, np.inf, np.inf]
    return (each for each in zip(edges, edges[4:], strict=False) if np.isfinite(each).any())
