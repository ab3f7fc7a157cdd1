"""An exact Newton method for small convex models.

Clients solve their own Hessian against the aggregated gradient, as in GIANT (Wang et al., 2018), so
the only fixed point is the pooled optimum. A line search makes it safe on very unequal sites. When
gradients are exact, L-BFGS pairs around the clients' solve correct what their Hessians get wrong.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.training.operations.curvature import LineSlopes, NewtonDirection
from robfed_common.training.operations.first_order import LowerGradient
from robfed_common.training.operations.moments import full_moments_request
from robfed_common.training.preconditioner import NO_AXES, Preconditioner
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.settings import NewtonSettings

LINE_STEPS = (1 / 256, 1 / 32, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1.0, 3 / 2, 2.0, 4.0)
PAIRS = 10
CG_ITERATIONS, CG_TOLERANCE = 100, 1e-3

# Levenberg–Marquardt damping, as a share of the gradient's norm, so that it vanishes at the end.
DAMPING = 0.02

# Steps that end with a longer gradient than this have stalled.
STALLED_GRADIENT = 1e-4

# A filtered gradient need not vanish, so it may be this long over √rows. That is about half the
# standard error of one of its entries.
FILTERED_GRADIENT = 0.2

# Under the filter, steps that have been shortened this far end once they gain next to nothing.
DOUBTFUL_SCALE, LEAST_GAIN, LEAST_SCALE = 0.5, 1e-5, 0.02


@dataclass(frozen=True, kw_only=True)
class NewtonState(State):
    """The state of Newton's method.

    `moves` and `changes` are the s and y pairs of L-BFGS, oldest first. `scales` and `axes` are the
    units in which gradients are judged, and are empty if there are none.
    """

    gradient: Vector
    last_move: Vector
    moves: Matrix
    changes: Matrix
    step_scale: float = 1.0
    scales: Vector = field(default_factory=lambda: np.zeros(0))
    axes: Matrix = field(default_factory=NO_AXES.copy)

    @property
    def units(self) -> Preconditioner | None:
        return Preconditioner(self.scales, self.axes) if len(self.scales) else None


class Newton(Algorithm[NewtonSettings, NewtonState]):
    """Newton's method, with directions that the clients solve for and a line search."""

    def start(self, model: Vector, outer: Vector) -> NewtonState:
        zero, none = np.zeros_like(model), np.zeros((0, len(model)), model.dtype)
        return NewtonState(
            model=model, outer=outer, gradient=zero, last_move=zero, moves=none, changes=none
        )

    def step(self, state: NewtonState) -> NewtonState:
        if not state.gradient.any():
            state = self._with_units(state)
        gradient = self.federation.aggregate(LowerGradient(state.model, state.outer), state.units)
        precision = self._precision
        if norm(gradient) <= precision:
            return replace(state, gradient=gradient, converged=True)
        state = self._remember(state, gradient)
        direction = self._direction(state, gradient)
        move = -state.step_scale * self._step_size(state.model, direction, gradient) * direction
        settled = norm(move) <= precision * (1 + norm(state.model)) or state.step_scale < 1e-3
        if self._is_filtered and state.step_scale < DOUBTFUL_SCALE:
            settled |= -float(gradient @ move) < LEAST_GAIN or state.step_scale < LEAST_SCALE
        return replace(
            state, model=state.model + move, gradient=gradient, last_move=move, converged=settled
        )

    def fault(self, state: NewtonState) -> str | None:
        federation, allowed = self.federation, max(10 * self._precision, STALLED_GRADIENT)
        if self._is_filtered and not federation.is_plain_mean:
            rows = federation.typical_rows() * federation.size()
            allowed = max(allowed, FILTERED_GRADIENT / rows**0.5)
        if (left := norm(state.gradient)) <= allowed:
            return self._separation(state.last_move)
        return (
            f"The steps stalled with a gradient of {left:.2g}. That happens when sites differ "
            'much, or some lie. Compare with algorithm = "accelerated".'
        )

    @property
    def _precision(self) -> float:
        epsilon = float(np.finfo(self.context.dimensions.dtype).eps)
        return max(self.settings.tolerance, 100 * epsilon)

    @property
    def _is_filtered(self) -> bool:
        """Whether gradients pass the default defence's filter, which keeps them near true ones."""
        return self.context.linear is not None and not self.federation.has_named_rule

    def _with_units(self, state: NewtonState) -> NewtonState:
        """Lets the defence see lies in the directions where the loss is flat and steps are long."""
        federation = self.federation
        request = full_moments_request(self.context, federation.size())
        if request is None or federation.is_plain_mean or not federation.takes_moments:
            return state
        units = federation.ask(request).preconditioner(state.model)
        return replace(state, scales=units.scales, axes=units.axes)

    def _remember(self, state: NewtonState, gradient: Vector) -> NewtonState:
        if not state.last_move.any():
            return state
        if not self.federation.is_plain_mean and norm(gradient) >= 0.95 * norm(state.gradient):
            # A robust gradient need not vanish anywhere, and lies may have shaped the pairs.
            none = state.moves[:0]
            return replace(state, moves=none, changes=none, step_scale=0.7 * state.step_scale)
        change, is_exact = gradient - state.gradient, self.federation.is_plain_mean
        if not (is_exact or self._is_filtered) or change @ state.last_move <= 0:
            return state
        return replace(
            state,
            moves=np.vstack([state.moves, state.last_move])[-PAIRS:],
            changes=np.vstack([state.changes, change])[-PAIRS:],
            step_scale=1.0 if is_exact else state.step_scale,
        )

    def _direction(self, state: NewtonState, gradient: Vector) -> Vector:
        """Returns the search direction: L-BFGS's two loops, around the clients' solve."""
        pairs = list(zip(state.moves, state.changes, strict=True))
        target, amounts = gradient, []
        for move, change in reversed(pairs):
            amounts.append(move @ target / (move @ change))
            target = target - amounts[-1] * change
        damping = DAMPING * norm(gradient)
        request = NewtonDirection(state.model, target, damping, CG_ITERATIONS, CG_TOLERANCE)
        direction = self.federation.aggregate(request)
        for (move, change), amount in zip(pairs, reversed(amounts), strict=True):
            direction = direction + (amount - change @ direction / (move @ change)) * move
        return direction if direction @ gradient > 0 else gradient

    def _step_size(self, model: Vector, direction: Vector, gradient: Vector) -> float:
        """Returns the step size at which the slope along the line reaches zero.

        Clients report only how much their slope rises. Unlike the slope itself, that is much the
        same at every site, so trimming the liars costs little.
        """
        request = LineSlopes(model, direction, np.array(LINE_STEPS, model.dtype))
        rises = np.maximum.accumulate([0, *self.federation.aggregate(request)])
        return float(np.interp(float(gradient @ direction), rises, (0, *LINE_STEPS)))
