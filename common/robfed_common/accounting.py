"""Privacy accounting. Every release is a Gaussian mechanism, and those compose exactly.

A release with noise σ times its sensitivity costs 1 / σ², and costs add up, also when they are
chosen adaptively. A total cost c is as private as one release with σ = c^(−1/2).
"""

from functools import cache
from typing import Any

from robfed_common.errors import InputError

# Of δ, the share for the chance that a name which one person alone holds passes its threshold.
THRESHOLD_SHARE = 0.1


def profile_share(*, is_table: bool) -> float:
    """Of a run's cost, what the profile takes. A matrix has only its classes to describe."""
    return 0.35 if is_table else 0.02


@cache
def cost_of(epsilon: float, delta: float) -> float:
    """The most that a run may cost."""
    return float(_library().get_sigma_gaussian(epsilon, (1 - THRESHOLD_SHARE) * delta)) ** -2


def epsilon_of(cost: float, delta: float) -> float:
    """`delta` is what the thresholds have left of δ."""
    if cost == 0 or delta <= 0:
        return 0.0 if cost == 0 else float("inf")
    return float(_library().get_epsilon_gaussian(cost**-0.5, delta))


def _library() -> Any:
    try:
        import dp_accounting
    except ImportError as error:
        raise InputError(
            'Differential privacy needs the extra "privacy": pip install ".[privacy]".'
        ) from error
    return dp_accounting
