"""Privacy accounting. Every release is a Gaussian mechanism, and those compose exactly.

A release with noise σ times its sensitivity costs 1 / σ², and costs add up, also when they are
chosen adaptively. A total cost c is as private as one release with σ = c^(−1/2).

Releases on random samples are paid for together and in advance: with enough noise, all of a run's
are as private as one Gaussian release, but for a small chance that is taken from δ.
"""

from functools import cache
from typing import Any

import numpy as np

from robfed_common.errors import InputError

# This share of δ covers the chance that a name which only one person holds passes its threshold.
THRESHOLD_SHARE = 0.1

# This share of δ covers the privacy loss of sampled releases, whose tail is heavier than a
# Gaussian's.
TAIL_SHARE = 0.1

# Below this σ, sampling hides little, and the loss takes long to tabulate.
LEAST_NOISE = 0.4


def profile_share(*, is_table: bool) -> float:
    """Returns the profile's share of a run's cost. A matrix has only its classes to describe."""
    return 0.35 if is_table else 0.02


@cache
def cost_of(epsilon: float, delta: float) -> float:
    """Returns the most that a run may cost under this ε and δ."""
    return float(_library().get_sigma_gaussian(epsilon, (1 - THRESHOLD_SHARE) * delta)) ** -2


def epsilon_of(cost: float, delta: float) -> float:
    """Returns the ε of a total cost. `delta` is what the thresholds have left of δ."""
    if cost == 0 or delta <= 0:
        return 0.0 if cost == 0 else float("inf")
    return float(_library().get_epsilon_gaussian(cost**-0.5, delta))


@cache
def cost_with_sampling(epsilon: float, delta: float) -> float:
    """Returns the most that a sampled run may cost, once the tail has had its share of δ."""
    left = (1 - THRESHOLD_SHARE - TAIL_SHARE) * delta
    return float(_library().get_sigma_gaussian(epsilon, left)) ** -2


@cache
def noise_multiplier(rate: float, steps: int, cost: float, tail: float) -> float:
    """Returns the least σ at which `steps` releases on Poisson samples cost `cost` and `tail`.

    It is found to within 0.5%. At every ε, the releases' δ is then at most that of one Gaussian
    release that fails with chance `tail`.
    """
    epsilons = np.linspace(0, epsilon_of(cost, tail / 100), 2000)
    gaussian = _library().pld.privacy_loss_mechanism.GaussianPrivacyLoss(cost**-0.5)
    # Both curves fall, so each point is compared with the Gaussian's next point, and the last with
    # 0.
    allowed = tail + (1 - tail) * np.append(gaussian.get_delta_for_epsilon(epsilons[1:]), 0)

    enough: float = (steps / cost) ** 0.5  # this suffices even with no sampling
    too_little = max(rate * enough, LEAST_NOISE)
    while enough > 1.005 * too_little:
        noise = (enough * too_little) ** 0.5
        # The library rounds the loss upwards, so a coarse interval can only ask for more noise.
        interval = max((cost / steps) ** 0.5 / 10, 1e-4 / noise)
        loss = _library().pld.privacy_loss_distribution.from_gaussian_mechanism(
            noise, value_discretization_interval=interval, sampling_prob=rate
        )
        if np.all(loss.self_compose(steps).get_delta_for_epsilon(epsilons) <= allowed):
            enough = noise
        else:
            too_little = noise
    return enough


def _library() -> Any:
    try:
        import dp_accounting
    except ImportError as error:
        raise InputError(
            'Differential privacy needs the extra "privacy": pip install ".[privacy]".'
        ) from error
    return dp_accounting
