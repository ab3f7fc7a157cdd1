"""An aggregation rule, and an attack to try it against."""

import numpy as np


def near_the_median(vectors, max_byzantine):
    """(n, d) -> (d,). The mean of the replies, less those farthest from the median."""
    distances = np.linalg.norm(vectors - np.median(vectors, axis=0), axis=1)
    return vectors[distances.argsort()[: len(vectors) - max_byzantine]].mean(axis=0)


def cancel(honest, attackers):
    """(honest, d) -> (d,). What each attacker must send for the mean of all to be zero."""
    return -honest.sum(axis=0) / attackers
