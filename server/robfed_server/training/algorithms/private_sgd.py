"""DP-SGD (Abadi et al., 2016). Each site draws its own sample, and keeps the momentum."""

from robfed_common.arrays import Vector
from robfed_common.privacy.operations import SampledGradient
from robfed_server.training.algorithms.base import Algorithm
from robfed_server.training.algorithms.private_gd import check_clipping
from robfed_server.training.algorithms.settings import PrivateSgdSettings
from robfed_server.training.algorithms.sgd import SCHEDULES, SgdState, aged


class PrivateSgd(Algorithm[PrivateSgdSettings, SgdState]):
    """The DP-SGD algorithm, which steps along the clipped and noised gradients of samples."""

    def start(self, model: Vector, outer: Vector) -> SgdState:
        check_clipping(self.context)
        return SgdState(model=model, outer=outer)

    def step(self, state: SgdState) -> SgdState:
        settings = self.settings
        decay = aged(settings.momentum, self.federation.sampled_share)
        request = SampledGradient(
            state.model, settings.clip, settings.batch_size, self.rounds, decay
        )
        step_size = settings.step_size * SCHEDULES[settings.schedule](state.rounds / self.rounds)
        model = state.model - step_size * self.federation.aggregate(request)
        return SgdState(model=model, outer=state.outer, rounds=state.rounds + 1)
