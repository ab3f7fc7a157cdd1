"""Federated optimisation that keeps working when some participants lie.

The names in `__all__` are the public Python interface. Each is imported on first use, so that the
command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robfed.aggregation import aggregate
    from robfed.gradients import check_gradients
    from robfed.queueing.remote import connect
    from robfed.results import Result, load_model
    from robfed.simulation.running import run
    from robfed_client.attacks.custom import AttackInput
    from robfed_common.aggregation.custom import RuleInput
    from robfed_common.data.rows import Rows
    from robfed_common.errors import InputError, RobfedError, RunError
    from robfed_common.trainer.base import Trainer
    from robfed_common.training.operations.custom import Request
    from robfed_common.training.problems.base import Problem, Setup, Value
    from robfed_server.training.algorithms.custom import AlgorithmInput

__all__ = [
    "AlgorithmInput",
    "AttackInput",
    "Config",
    "InputError",
    "Model",
    "Problem",
    "Request",
    "Result",
    "RobfedError",
    "Rows",
    "RuleInput",
    "RunError",
    "Setup",
    "Trainer",
    "Value",
    "aggregate",
    "check_gradients",
    "connect",
    "load_model",
    "run",
]

_HOMES = {
    "robfed.aggregation": ["aggregate"],
    "robfed.gradients": ["check_gradients"],
    "robfed.queueing.remote": ["connect"],
    "robfed.results": ["Result", "load_model"],
    "robfed.simulation.running": ["run"],
    "robfed_client.attacks.custom": ["AttackInput"],
    "robfed_common.aggregation.custom": ["RuleInput"],
    "robfed.config.whole": ["Config"],
    "robfed_common.data.rows": ["Rows"],
    "robfed_common.errors": ["InputError", "RobfedError", "RunError"],
    "robfed.model": ["Model"],
    "robfed_common.trainer.base": ["Trainer"],
    "robfed_common.training.operations.custom": ["Request"],
    "robfed_server.training.algorithms.custom": ["AlgorithmInput"],
    "robfed_common.training.problems.base": ["Problem", "Setup", "Value"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(importlib.import_module(module), name))
    raise AttributeError(f"module 'robfed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
