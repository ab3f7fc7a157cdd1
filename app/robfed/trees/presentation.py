"""How a report shows a forest: the columns that matter, and a curve or bars for each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from robfed.report.axis import Axis, Mark, even_ticks, short_labels
from robfed.report.charts import HEIGHT, WIDTH
from robfed.report.presentation import Presentation
from robfed_server.trees.summary import ColumnEffect

_TICKS, _CATEGORIES = 4, 8


@dataclass(frozen=True)
class Curve:
    """A column of numbers' effect, as steps of equal width, one for each interval."""

    points: str
    across: list[Mark]
    up: list[Mark]


def curve(column: ColumnEffect) -> Curve:
    effects, edges = column.effects, column.edges
    unit = max(*map(abs, effects), 1e-9)
    ticks = even_ticks(min(*effects, 0), max(*effects, 0), unit)
    up = Axis.between_ticks(short_labels(ticks), HEIGHT, upward=True)
    marked = np.unique(np.linspace(0, len(edges) - 1, _TICKS).round().astype(int)) if edges else ()
    across = Axis(0, len(effects), WIDTH, {at + 1: f"{edges[at]:.4g}" for at in marked})
    corners = ((at + end, effect) for at, effect in enumerate(effects) for end in (0, 1))
    return Curve(" ".join(f"{across(x)},{up(y)}" for x, y in corners), across.marks, up.marks)


def strongest(column: ColumnEffect) -> list[tuple[str, float]]:
    """Returns the categories with the largest effects, from the highest to the lowest."""
    pairs = sorted(zip(column.categories, column.effects, strict=True), key=lambda p: -abs(p[1]))
    return sorted(pairs[:_CATEGORIES], key=lambda pair: -pair[1])


class TreePresentation(Presentation):
    """Shows trees as any training is shown, with their columns in place of weights."""

    template = "trees/page.html"
    helpers: ClassVar[Mapping[str, Callable[..., Any]]] = {"curve": curve, "strongest": strongest}
