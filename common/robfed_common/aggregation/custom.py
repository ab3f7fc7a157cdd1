"""The user's own rule: a function, or a class with options and state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import Field, JsonValue

from robfed_common.aggregation.points import Aggregate, Points
from robfed_common.aggregation.preaggregators import Rng
from robfed_common.aggregation.rules import Rule
from robfed_common.arrays import Matrix, Vector
from robfed_common.errors import InputError
from robfed_common.settings.plugin_state import call_instance
from robfed_common.settings.plugins import FunctionName, load_function


@dataclass(frozen=True)
class RuleInput:
    """The argument that a custom rule class is called with.

    `vectors` is (n, d), and `weights` sum to one. `ids` is None for buckets of clients.
    """

    vectors: Matrix
    max_byzantine: int
    ids: Sequence[str] | None
    weights: Vector
    random: np.random.Generator


class CustomRule(Rule):
    """A rule that calls the user's function or class."""

    is_random = True
    compares_pairs = False
    kind: Literal["custom"] = "custom"
    function: FunctionName
    options: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def uses_weights(self) -> bool:
        return isinstance(load_function(self.function), type)

    def combine(self, points: Points, max_byzantine: int) -> Aggregate:
        return self.update(points, max_byzantine, None, None)

    def update(self, points: Points, max_byzantine: int, state: Any, random: Rng) -> Aggregate:
        matrix = np.empty((len(points), points.replies.size), points.replies.dtype)
        for span, block in points.blocks(matrix.dtype):
            matrix[:, span] = block
        plugin = load_function(self.function)
        if isinstance(plugin, type):
            weights, random = points.weights.copy(), np.random.default_rng(random)
            given = RuleInput(matrix, max_byzantine, points.names, weights, random)
            result, state = call_instance(plugin, self.options, state, given)
        else:
            result = plugin(matrix, max_byzantine, **self.options)
        if np.shape(result) != matrix.shape[1:]:
            raise InputError(
                f"{self.function} returned shape {np.shape(result)}; it must be {matrix.shape[1:]}."
            )
        return Aggregate(np.asarray(result, matrix.dtype), None, state)
