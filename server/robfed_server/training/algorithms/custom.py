"""A user's own algorithm: a class whose `step` plays a round, with its state in attributes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.errors import InputError, ProtocolError
from robfed_common.protocol.operation import Operation, Part
from robfed_common.settings.plugin_state import call_instance
from robfed_common.settings.plugins import load_function
from robfed_common.training.operations.bilevel import ImplicitGradient
from robfed_common.training.operations.curvature import HessianProduct
from robfed_common.training.operations.custom import Request
from robfed_common.training.operations.first_order import LowerGradient, UpperGradient
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.settings import CustomAlgorithmSettings


@dataclass(frozen=True, kw_only=True)
class CustomState(State):
    attributes: Arrays
    rounds: int = 0


class AlgorithmInput:
    """One round, as a user's algorithm sees it. The algorithm sets `model` and `outer`.

    Each method is one exchange, and returns what the defence makes of the replies.
    """

    def __init__(self, algorithm: "CustomAlgorithm", state: CustomState) -> None:
        self.model, self.outer = state.model.copy(), state.outer.copy()
        self.round, self.rounds = state.rounds + 1, algorithm.rounds
        self._algorithm, self._sizes, self._exchanges = algorithm, algorithm.context.dimensions, 0

    def gradient(self, model: Vector) -> Vector:
        """Returns ∇y g at `model` and the present `outer`."""
        return self._ask(LowerGradient(*self._typed(model, self.outer)))[0]

    def upper_gradient(self, model: Vector) -> Vector:
        """Returns ∇y f."""
        return self._ask(UpperGradient(*self._typed(model, self.outer)))[0]

    def hessian_product(self, model: Vector, direction: Vector) -> Vector:
        """Returns ∇yy g · `direction`."""
        return self._ask(HessianProduct(*self._typed(model, self.outer, direction)))[0]

    def outer_gradient(self, model: Vector, direction: Vector) -> Vector:
        """Returns ∇x f − ∇xy g · `direction`, which is empty unless x is shared."""
        model, outer, direction = self._typed(model, self.outer, direction)
        return self._ask(ImplicitGradient(model, outer, direction, 0.0))[0]

    def ask(self, request: Request) -> Any:
        """Returns the aggregate of each of the request's replies: a tuple, unless there is one."""
        found = self._ask(request.typed(self._sizes.dtype))
        pairs = zip(request.parts, found, strict=True)
        values = tuple(float(each[0]) if part.is_statistic else each for part, each in pairs)
        return values if values[1:] else values[0]

    def _ask(self, request: Operation) -> list[Vector]:
        settings, self._exchanges = self._algorithm.settings, self._exchanges + 1
        if self._exchanges > settings.exchanges:
            raise InputError(
                f"{settings.factory} asks over {settings.exchanges} times in a round, and the "
                "sites answer no more. Raise algorithm.exchanges."
            )
        try:
            request.check(self._sizes)
        except ProtocolError as error:
            raise InputError(
                f"No site takes a {type(request).__name__} with {error}. Vectors are as long as "
                "the model or x, and numbers are finite and not negative."
            ) from error
        aggregates, sent = self._algorithm.federation.ask(request), request.reply_sizes(self._sizes)

        def aggregate(part: Part) -> Vector:
            return np.array(aggregates.of(part) if part in sent else (), self._sizes.dtype)

        return list(map(aggregate, request.parts))

    def _typed(self, *vectors: Vector) -> list[Vector]:
        return [np.array(vector, self._sizes.dtype) for vector in vectors]


class CustomAlgorithm(Algorithm[CustomAlgorithmSettings, CustomState]):
    """Runs the class that `algorithm.factory` names."""

    def start(self, model: Vector, outer: Vector) -> CustomState:
        kind = load_function(self.settings.factory)
        if not (isinstance(kind, type) and hasattr(kind, "step")):
            raise InputError(f"{self.settings.factory} must be a class with step(self, run).")
        return CustomState(model=model, outer=outer, attributes={})

    def step(self, state: CustomState) -> CustomState:
        settings, run = self.settings, AlgorithmInput(self, state)
        kind: Any = load_function(settings.factory)
        has_converged, kept = call_instance(kind, settings.options, state.attributes, run, "step")
        model, outer = (np.array(each, state.model.dtype) for each in (run.model, run.outer))
        if (model.shape, outer.shape) != (state.model.shape, state.outer.shape):
            raise InputError(f"{settings.factory} must keep the shapes of run.model and run.outer.")
        return CustomState(
            model=model,
            outer=outer,
            attributes=kept,
            rounds=state.rounds + 1,
            converged=has_converged is True or has_converged is np.True_,
        )
