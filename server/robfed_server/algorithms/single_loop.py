"""The default bilevel method: Rob-FedBOB's penalty, descended in one exchange a round.

z is kept from round to round instead of being solved for. y and z run with momentum and measured
step sizes. x takes Adam steps that fade, so it cannot go on to overfit the validation rows.

With private row weights there is a second phase: x follows each label's chance of being right, and
y is refitted until it settles. Under systematic noise, that needs the first phase as a start.
"""

from dataclasses import dataclass, replace

import numpy as np

from robfed_common.adam import adam
from robfed_common.arrays import Vector, norm
from robfed_common.config import algorithms
from robfed_common.messages import JointGradients, Part, RefitGradients
from robfed_common.problems.tasks import CleanLabels
from robfed_server.algorithms.base import Algorithm, State
from robfed_server.algorithms.momentum import PERIOD, Runner, Surveyor
from robfed_server.replies import Replies


@dataclass(frozen=True, kw_only=True)
class SingleLoopState(State):
    """`milestone` is the model as it was when progress was last checked."""

    runner: Runner
    proxy: Runner
    scales: Vector
    first_moment: Vector
    second_moment: Vector
    milestone: Vector
    rounds: int = 0


class SingleLoop(Algorithm[algorithms.SingleLoop, SingleLoopState]):
    def start(self, model: Vector, outer: Vector) -> SingleLoopState:
        return SingleLoopState(
            model=model,
            outer=outer,
            runner=Runner.at(model),
            proxy=Runner.at(model),
            scales=np.ones_like(model),
            first_moment=np.zeros_like(outer),
            second_moment=np.zeros_like(outer),
            milestone=model,
        )

    def step(self, state: SingleLoopState) -> SingleLoopState:
        if state.rounds % PERIOD == 0:
            state = self._survey(state)
        if self._is_refitting(state.rounds):
            replies = self.cohort.ask(RefitGradients(state.runner.ahead))
        else:
            replies, state = self._descend_outer(state)
        total = replies.summed("penalty-gradient", {"upper-gradient": 1, "gradient": self._penalty})
        runner = self._advance(state.runner, total, "penalty-gradient", state.scales)
        state = replace(state, model=runner.position, runner=runner, rounds=state.rounds + 1)
        return self._check_progress(state) if state.rounds % PERIOD == 0 else state

    def _survey(self, state: SingleLoopState) -> SingleLoopState:
        surveyor, outer = Surveyor(self.cohort, self.aggregate), state.outer
        scales = (
            state.scales if state.rounds else surveyor.scales(state.model, outer, self._penalty)
        )
        runner, proxy = surveyor.paced(state.runner, outer, self._penalty, scales), state.proxy
        if not self._is_refitting(state.rounds):
            proxy = surveyor.paced(proxy, outer, 0, scales)
        return replace(state, scales=scales, runner=runner, proxy=proxy)

    def _descend_outer(self, state: SingleLoopState) -> tuple[Replies, SingleLoopState]:
        step_size = self.settings.outer_step_size * self.settings.outer_decay**state.rounds
        replies = self.cohort.ask(
            JointGradients(
                state.runner.ahead, state.proxy.ahead, state.outer, self._penalty, step_size
            )
        )
        proxy = self._advance(state.proxy, replies, "proxy-gradient", state.scales)
        if not len(state.outer):
            return replies, replace(state, proxy=proxy)
        # Each row's weight has a gradient at one client alone, and a trim would lose it.
        combine = self.aggregate if self.terms.briefing.slots else self.aggregate.for_adam
        gradient = combine(replies, "outer-gradient")
        direction, first, second = adam(
            gradient, state.first_moment, state.second_moment, state.rounds + 1
        )
        outer = state.outer - step_size * direction
        return replies, replace(
            state, proxy=proxy, outer=outer, first_moment=first, second_moment=second
        )

    def _advance(self, runner: Runner, replies: Replies, part: Part, scales: Vector) -> Runner:
        gradient = self.aggregate(replies, part, scales)
        return runner.advance(gradient, scales, is_exact=False)  # x moves the objective

    def _check_progress(self, state: SingleLoopState) -> SingleLoopState:
        """An early stop: once x has had its say, and y has moved little for a whole period."""
        settings = self.settings
        has_faded = settings.outer_decay**state.rounds < 0.05
        if self._has_row_weights:
            has_faded = state.rounds >= settings.refit_after + 2 * PERIOD
        is_still = norm(state.model - state.milestone) < settings.tolerance * norm(state.model)
        return replace(state, milestone=state.model, converged=has_faded and is_still)

    def _is_refitting(self, rounds: int) -> bool:
        return self._has_row_weights and rounds >= self.settings.refit_after

    @property
    def _has_row_weights(self) -> bool:
        return isinstance(self.terms.problem, CleanLabels) and self.terms.problem.private_outer

    @property
    def _penalty(self) -> float:
        return self.settings.penalty or self.aggregate.rows_per_validation_row()
