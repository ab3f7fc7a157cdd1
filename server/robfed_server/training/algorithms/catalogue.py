"""Every algorithm, by its settings, and the choice of one for `auto`."""

from typing import Any

from robfed_common.training.context import TrainingContext
from robfed_common.training.settings import TrainingTask
from robfed_server.training.algorithms import settings
from robfed_server.training.algorithms.accelerated import Accelerated
from robfed_server.training.algorithms.base import Algorithm
from robfed_server.training.algorithms.custom import CustomAlgorithm
from robfed_server.training.algorithms.fednd import FedNd
from robfed_server.training.algorithms.fedsgd import FedSgd
from robfed_server.training.algorithms.implicit import Implicit
from robfed_server.training.algorithms.newton import Newton
from robfed_server.training.algorithms.private_gd import PrivateGd
from robfed_server.training.algorithms.private_sgd import PrivateSgd
from robfed_server.training.algorithms.rob_fedbob import RobFedBob
from robfed_server.training.algorithms.sgd import Sgd
from robfed_server.training.algorithms.single_loop import SingleLoop

ALGORITHMS: dict[type, type[Algorithm[Any, Any]]] = {
    settings.AcceleratedSettings: Accelerated,
    settings.CustomAlgorithmSettings: CustomAlgorithm,
    settings.FedNdSettings: FedNd,
    settings.FedSgdSettings: FedSgd,
    settings.ImplicitSettings: Implicit,
    settings.NewtonSettings: Newton,
    settings.PrivateGdSettings: PrivateGd,
    settings.PrivateSgdSettings: PrivateSgd,
    settings.RobFedBobSettings: RobFedBob,
    settings.SgdSettings: Sgd,
    settings.SingleLoopSettings: SingleLoop,
}
# Above this many parameters, a site's own Hessian says too little about the pooled one.
NEWTON_LIMIT = 500


def choose(
    given: settings.AnyAlgorithm,
    task: TrainingTask,
    context: TrainingContext,
    *,
    suits_newton: bool,
) -> settings.AnyAlgorithm:
    """Returns the given settings or, for `auto`, those of the best method for the problem."""
    problem = context.problem
    if not isinstance(given, settings.AutoSettings):
        return given
    if task.is_bilevel and problem.outer_sensitivity:
        return settings.SingleLoopSettings()
    if problem.is_bilevel:
        # Nothing says that stopping early helps here, so follow the true problem more closely.
        return settings.SingleLoopSettings(penalty=10, outer_decay=0.98, tolerance=1e-3)
    is_small = context.dimensions.model <= NEWTON_LIMIT
    if is_small and problem.convexity is not None and suits_newton:
        return settings.NewtonSettings()
    return settings.AcceleratedSettings()
