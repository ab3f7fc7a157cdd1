"""Gradient descent under differential privacy: whole shards, heavy-ball momentum, a fixed budget.

No step size is measured, since that would cost privacy. Clipping bounds the steps instead.
"""

from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.errors import InputError
from robfed_common.privacy.accounting import profile_share
from robfed_common.privacy.clipping import clipping_fault
from robfed_common.privacy.operations import PrivateGradient
from robfed_common.training.context import TrainingContext
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.training.algorithms.settings import PrivateGdSettings


@dataclass(frozen=True, kw_only=True)
class PrivateGdState(State):
    velocity: Vector


class PrivateGd(Algorithm[PrivateGdSettings, PrivateGdState]):
    """Gradient descent on the clipped and noised gradients of whole shards."""

    def start(self, model: Vector, outer: Vector) -> PrivateGdState:
        check_clipping(self.context)
        return PrivateGdState(model=model, outer=outer, velocity=np.zeros_like(model))

    def step(self, state: PrivateGdState) -> PrivateGdState:
        settings, is_table = self.settings, bool(self.context.schema.columns)
        share = (1 - profile_share(is_table=is_table)) / self.rounds
        gradient = self.federation.aggregate(PrivateGradient(state.model, settings.clip, share))
        velocity = settings.momentum * state.velocity + gradient
        model = state.model - settings.step_size / settings.clip * velocity
        return PrivateGdState(model=model, outer=state.outer, velocity=velocity)


def check_clipping(context: TrainingContext) -> None:
    """Raises `InputError` if each row's gradient cannot be clipped, as privacy requires.

    Each site would refuse such a problem too.
    """
    if fault := clipping_fault(context):
        raise InputError(f"privacy.epsilon cannot be met: {fault}.")
