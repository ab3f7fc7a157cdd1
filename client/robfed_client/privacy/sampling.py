"""Poisson sampling of persons. It amplifies privacy only while nobody can tell who was drawn."""

import hmac

import numpy as np

from robfed_client.privacy.secret import keystream
from robfed_common.arrays import Indices


def poisson_sample(persons: Indices, rate: float, key: bytes) -> Indices:
    """Draws each person with probability `rate`, and returns the indices of their rows.

    `persons` gives each row's person, numbered from 0.
    """
    draws = keystream(hmac.digest(key, b"sample", "sha256"), int(persons.max(initial=0)) + 1)
    return np.flatnonzero((draws >> 11 < int(rate * 2**53))[persons])


def training_seed(key: bytes) -> int:
    """Derives a secret seed for dropout, whose masks depend on a row's place in the sample."""
    return int.from_bytes(hmac.digest(key, b"seed", "sha256")[:7])
