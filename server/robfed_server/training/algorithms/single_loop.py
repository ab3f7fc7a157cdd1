"""The default bilevel method: Rob-FedBOB's penalty, descended in one exchange a round.

z is kept from round to round instead of being solved for. y and z run with momentum and measured
step sizes. x takes Adam steps that decay, so it cannot go on to overfit the validation rows.
They are kept short enough that the step sizes of y and z hold until they are next measured.

With private row weights there is a second phase: x follows each label's chance of being right, and
y is refitted until it settles. Under systematic noise, that needs the first phase as a start.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robfed_common.arrays import Vector, norm
from robfed_common.training.adam import adam
from robfed_common.training.operations.bilevel import (
    OUTER_GRADIENT,
    PENALTY_GRADIENT,
    PROXY_GRADIENT,
    JointGradients,
    RefitGradients,
)
from robfed_common.training.operations.curvature import OuterSensitivity
from robfed_common.training.operations.first_order import GRADIENT, UPPER_GRADIENT
from robfed_server.federation.combination import Aggregates
from robfed_server.training.algorithms.base import Algorithm
from robfed_server.training.algorithms.momentum import (
    Curvature,
    MomentumState,
    Nesterov,
    from_moments,
)
from robfed_server.training.algorithms.settings import PERIOD, SingleLoopSettings
from robfed_server.training.algorithms.sgd import SCHEDULES

# A step on x may change the curvature in y by about this share.
CURVATURE_CHANGE = 0.2

# Row weights get a preconditioner with this many axes. With more, y would learn the wrong labels
# by heart before their weights have fallen.
CLEANING_RANK = 2

# With that preconditioner, a round counts as this many of any other. A larger penalty than this
# means few clean rows, and those find fewer of the wrong labels if the first phase is hurried.
SPEED_UP, MAX_FAST_PENALTY = 2, 10


@dataclass(frozen=True, kw_only=True)
class SingleLoopState(MomentumState):
    proxy: Nesterov
    first_moment: Vector
    second_moment: Vector
    last_checked_model: Vector
    outer_sensitivity: float = 1.0

    @property
    def speed(self) -> int:
        return 1 if self.preconditioner.is_diagonal else SPEED_UP

    @property
    def progress(self) -> int:
        """Returns the rounds so far, as the settings count them."""
        return self.speed * self.rounds


class SingleLoop(Algorithm[SingleLoopSettings, SingleLoopState]):
    """A bilevel algorithm that steps x, y and z together in each round."""

    def start(self, model: Vector, outer: Vector) -> SingleLoopState:
        return SingleLoopState(
            model=model,
            outer=outer,
            nesterov=Nesterov.at(model),
            proxy=Nesterov.at(model),
            scales=np.ones_like(model),
            first_moment=np.zeros_like(outer),
            second_moment=np.zeros_like(outer),
            last_checked_model=model,
        )

    def step(self, state: SingleLoopState) -> SingleLoopState:
        if not state.rounds:
            state = self._precondition(state)
        if state.preconditioner.is_diagonal and state.rounds % PERIOD == 0:
            state = self._measure_curvature(state)
        if self._is_refitting(state):
            aggregates = self.federation.ask(RefitGradients(state.nesterov.lookahead))
        else:
            aggregates, state = self._descend_outer(state)
        total = aggregates.summed(PENALTY_GRADIENT, {UPPER_GRADIENT: 1, GRADIENT: self._penalty})
        gradient = total.of(PENALTY_GRADIENT, state.preconditioner)
        # The momentum never restarts, here or for z, because x keeps changing the objective.
        if self.settings.batch_size:  # shorter steps at the end average the noise away
            gradient = gradient * SCHEDULES["linear-end"](state.rounds / self.rounds)
        nesterov = state.nesterov.advance(gradient, state.preconditioner, is_exact=False)
        state = replace(state, model=nesterov.iterate, nesterov=nesterov, rounds=state.rounds + 1)
        return state if state.progress % PERIOD else self._check_progress(state)

    def _precondition(self, state: SingleLoopState) -> SingleLoopState:
        # A schedule that the user has changed must run as it is written, and not sped up.
        is_default = self.settings == SingleLoopSettings(penalty=self.settings.penalty)
        is_fast = is_default and self._has_row_weights and self._penalty <= MAX_FAST_PENALTY
        rank = CLEANING_RANK if is_fast else 0
        if not (found := from_moments(self.federation, self.context, state.model, rank)):
            curvature = Curvature(self.federation, state.outer, self._penalty)
            return replace(state, scales=curvature.scales(state.model))
        nesterov = replace(state.nesterov, step_size=1 / (1 + self._penalty / 2))
        proxy = replace(state.proxy, step_size=2.0)  # each row's weight starts at a half
        return replace(state, nesterov=nesterov, proxy=proxy, scales=found.scales, axes=found.axes)

    def _measure_curvature(self, state: SingleLoopState) -> SingleLoopState:
        curvature = Curvature(self.federation, state.outer, self._penalty)
        nesterov = curvature.with_step_size(state.nesterov, state.scales)
        proxy = state.proxy
        if not self._is_refitting(state):
            proxy = replace(curvature, penalty=0).with_step_size(proxy, state.scales)
        if (sensitivity := self.context.problem.outer_sensitivity) is None:
            sensitivity = self.federation.aggregate(OuterSensitivity(state.model, state.outer))[0]
        return replace(state, nesterov=nesterov, proxy=proxy, outer_sensitivity=float(sensitivity))

    def _descend_outer(self, state: SingleLoopState) -> tuple[Aggregates, SingleLoopState]:
        step_size = self.settings.outer_step_size
        if state.outer_sensitivity > 1:
            step_size = min(step_size, CURVATURE_CHANGE / state.outer_sensitivity)
        step_size *= state.speed * self._decay(state)
        points = state.nesterov.lookahead, state.proxy.lookahead, state.outer
        aggregates = self.federation.ask(JointGradients(*points, self._penalty, step_size))
        gradient = aggregates.of(PROXY_GRADIENT, state.preconditioner)
        proxy = state.proxy.advance(gradient, state.preconditioner, is_exact=False)
        if not len(state.outer):
            return aggregates, replace(state, proxy=proxy)
        # Each row's weight has a gradient at one client alone, and a trim would lose it.
        combine = aggregates.of if self.context.briefing.slots else aggregates.coordinatewise
        direction, first, second = adam(
            combine(OUTER_GRADIENT), state.first_moment, state.second_moment, state.rounds + 1
        )
        outer = state.outer - step_size * direction
        return aggregates, replace(
            state, proxy=proxy, outer=outer, first_moment=first, second_moment=second
        )

    def _check_progress(self, state: SingleLoopState) -> SingleLoopState:
        """Marks the state as converged once x has settled and y has moved little for a period.

        The outer variable x counts as settled once its step size has decayed below 5% or, with
        private row weights, two periods into the refit, or three if the first phase was sped up.
        """
        settings = self.settings
        has_decayed = self._decay(state) < 0.05
        if self._has_row_weights:
            refitted = (state.progress * self._pace - settings.refit_after) / state.speed
            has_decayed = refitted >= (2 if state.preconditioner.is_diagonal else 3) * PERIOD
        moved = norm(state.model - state.last_checked_model)
        is_still = moved < state.speed * settings.tolerance * norm(state.model)
        return replace(state, last_checked_model=state.model, converged=has_decayed and is_still)

    def _is_refitting(self, state: SingleLoopState) -> bool:
        return self._has_row_weights and state.progress * self._pace >= self.settings.refit_after

    def _decay(self, state: SingleLoopState) -> float:
        return float(self.settings.outer_decay ** (state.progress * self._pace))

    @cached_property
    def _pace(self) -> float:
        """Returns how far a round moves the row weights, as a share of a round on whole shards.

        Adam moves a weight that has a gradient in a share p of the rounds √p times as fast.
        """
        if not (self.settings.batch_size and self.context.weighs_rows):
            return 1.0
        return float(min(self.settings.batch_size / self.federation.typical_rows(), 1) ** 0.5)

    @property
    def _has_row_weights(self) -> bool:
        return self.context.weighs_rows and self.context.problem.private_outer

    @property
    def _penalty(self) -> float:
        return self.settings.penalty or self.federation.rows_per_validation_row()
