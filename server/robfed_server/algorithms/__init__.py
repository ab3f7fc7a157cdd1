"""The methods. A new one is a file here, its settings, and a line in `ALGORITHMS`."""

from typing import Any

from robfed_common.config import algorithms as settings
from robfed_common.errors import InputError
from robfed_common.problems.tasks import Classify
from robfed_common.terms import Terms
from robfed_server.algorithms.accelerated import Accelerated
from robfed_server.algorithms.base import Algorithm
from robfed_server.algorithms.fednd import FedNd
from robfed_server.algorithms.fedsgd import FedSgd
from robfed_server.algorithms.implicit import Implicit
from robfed_server.algorithms.newton import Newton
from robfed_server.algorithms.rob_fedbob import RobFedBob
from robfed_server.algorithms.single_loop import SingleLoop

ALGORITHMS: dict[type, type[Algorithm[Any, Any]]] = {
    settings.Accelerated: Accelerated,
    settings.FedNd: FedNd,
    settings.FedSgd: FedSgd,
    settings.Implicit: Implicit,
    settings.Newton: Newton,
    settings.RobFedBob: RobFedBob,
    settings.SingleLoop: SingleLoop,
}

# Above this many parameters, a site's own Hessian says too little about the pooled one.
NEWTON_LIMIT = 500


def choose(
    given: settings.AnyAlgorithm, terms: Terms, *, uses_reference: bool
) -> settings.AnyAlgorithm:
    problem = terms.problem
    if isinstance(given, settings.SINGLE_LEVEL if problem.is_bilevel else settings.BILEVEL):
        levels = "defines" if problem.is_bilevel else "does not define"
        raise InputError(
            f"algorithm {given.kind!r} does not solve a problem that {levels} `upper`; "
            "leave [algorithm] out to get the best one for it."
        )
    if not isinstance(given, settings.Auto):
        return given
    if problem.is_bilevel and isinstance(problem, Classify):
        return settings.SingleLoop()
    if problem.is_bilevel:
        # Nothing says that stopping early helps here, so follow the true problem more closely.
        return settings.SingleLoop(penalty=10, outer_decay=0.98, tolerance=1e-3)
    is_small = terms.dimensions.model <= NEWTON_LIMIT
    if is_small and problem.convexity is not None and not uses_reference:
        return settings.Newton()
    return settings.Accelerated()
