"""How many hostile clients a random sample may hold."""

from functools import cache
from math import exp, lgamma

# The chance that any round of a run draws more hostile clients than it withstands.
RISK = 0.01


@cache
def byzantine_in_sample(clients: int, byzantine: int, sample: int, rounds: int) -> int:
    """Returns how many hostile clients each sample must withstand, at a risk of `RISK` per run.

    It is a quantile of the hypergeometric distribution, with a union bound over the rounds.
    """
    if sample >= clients:
        return byzantine
    tail, least = 0.0, max(sample - (clients - byzantine), 0)
    for count in range(min(byzantine, sample), least, -1):
        ways = _log_choose(byzantine, count) + _log_choose(clients - byzantine, sample - count)
        tail += exp(ways - _log_choose(clients, sample))
        if tail > RISK / rounds:
            return count
    return least


def _log_choose(total: int, chosen: int) -> float:
    return lgamma(total + 1) - lgamma(chosen + 1) - lgamma(total - chosen + 1)
