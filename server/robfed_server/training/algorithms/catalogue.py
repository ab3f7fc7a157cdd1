"""Every algorithm, by its settings, and the choice of one for `auto`."""

from typing import Any
from robfed_server.training.algorithms import settings
from robfed_server.plan import Plan
from robfed_common.tasks.context import RunContext
from robfed_common.errors import InputError
from robfed_common.protocol.messages import MINIBATCHES
from robfed_common.site_scores.operations import Assess, Restart
from robfed_common.training.operations.curvature import HessianProduct, NewtonDirection
from robfed_common.tasks.operations import Describe, Evaluate, Finish
from robfed_common.privacy.operations import OfferKey
from robfed_common.studies.operations import LikelihoodSums, Tabulate
from robfed_server.training.algorithms.accelerated import Accelerated
from robfed_server.training.algorithms.base import Algorithm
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
_AUTO: list[type[Algorithm[Any, Any]]] = [Accelerated, Newton, SingleLoop]
# Above this many parameters, a site's own Hessian says too little about the pooled one.
NEWTON_LIMIT = 500


def operations_needed(plan: Plan) -> set[str]:
    """By name. `auto` chooses only once the clients have joined, so all its choices count."""
    kinds = [ALGORITHMS[type(plan.algorithm)]] if type(plan.algorithm) in ALGORITHMS else _AUTO
    asked = [operation for kind in kinds for operation in kind.operations]
    if plan.task.is_study:
        asked = [LikelihoodSums, Tabulate]
    more = (HessianProduct, NewtonDirection) * bool(plan.defense.trusted)
    keys = (OfferKey,) * bool(plan.privacy.secure_sums)
    names = {each.__name__ for each in (Describe, Evaluate, Finish, *asked, *more, *keys)}
    names |= {Assess.__name__, Restart.__name__} if plan.output.validation else set()
    if plan.clients.sample and plan.task.is_bilevel:
        names.add(Restart.__name__)
    return names | {MINIBATCHES} if plan.algorithm.rows_per_batch else names


def choose(
    given: settings.AnyAlgorithm, context: RunContext, *, suits_newton: bool
) -> settings.AnyAlgorithm:
    problem = context.problem
    if given.is_bilevel not in (None, problem.is_bilevel):
        levels = "defines" if problem.is_bilevel else "does not define"
        raise InputError(
            f"algorithm {given.kind!r} does not solve a problem that {levels} `upper`; "
            "leave [algorithm] out to get the best one for it."
        )
    if context.dimensions.statistics and given.rows_per_batch and given.is_bilevel:
        raise InputError(
            f"algorithm {given.kind!r} cannot train running statistics, such as BatchNorm's. "
            "Use GroupNorm, or set task.training_mode = false."
        )
    if not isinstance(given, settings.AutoSettings):
        return given
    if context.task.is_bilevel:
        return settings.SingleLoopSettings()
    if problem.is_bilevel:
        # Nothing says that stopping early helps here, so follow the true problem more closely.
        return settings.SingleLoopSettings(penalty=10, outer_decay=0.98, tolerance=1e-3)
    is_small = context.dimensions.model <= NEWTON_LIMIT
    if is_small and problem.convexity is not None and suits_newton:
        return settings.NewtonSettings()
    return settings.AcceleratedSettings()
