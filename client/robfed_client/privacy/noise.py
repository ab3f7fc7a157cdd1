"""The Gaussian mechanism, with noise that is determined by a key.

A repeated question gets the same noise again, and no other question shares it.
"""

import hmac

import numpy as np
from numpy.typing import NDArray

from robfed_client.privacy.secret import keystream
from robfed_common.arrays import Vector

# Results are rounded to σ / 256, far coarser than any float's error. The low bits, which Mironov's
# attack (2012) reads, are gone, and rounding a Gaussian mechanism's output costs no privacy.
GRID = 256
# 64 random bits alone would end the noise at 9 σ, and a reply beyond that would prove a row's
# presence. So a uniform number this small is drawn again, at its own scale.
REDRAW_BELOW = 2.0**-32


def release_key(secret: bytes, question: str, statistic: Vector) -> bytes:
    """Derives the key for a release's noise from the secret, the question and the true answer.

    The true answer is included so that changed rows never get the same noise.
    """
    message = len(text := question.encode()).to_bytes(8) + text + statistic.astype("<f8").tobytes()
    return hmac.digest(secret, message, "sha256")


def with_noise(statistic: Vector, deviation: float, key: bytes) -> Vector:
    """Adds the Gaussian noise that `key` determines, and rounds to `deviation / GRID`."""
    from scipy.special import ndtri

    bits = keystream(key, len(statistic))
    # Inverse transform sampling in the lower half, where floats are dense, with a random sign.
    normal = ndtri(_uniform(bits, key) / 2) * np.where(bits & 1, 1, -1)
    return np.asarray(np.round((statistic / deviation + normal) * GRID) * deviation / GRID)


def _uniform(bits: NDArray[np.uint64], key: bytes) -> Vector:
    """Returns uniform numbers between 0 and 1, from all but the last bit of each entry."""
    uniform = ((bits >> 1) + 0.5) * 2.0**-63
    if (small := uniform < REDRAW_BELOW).any():
        key = hmac.digest(key, b"redraw", "sha256")
        uniform[small] = REDRAW_BELOW * _uniform(keystream(key, small.sum()), key)
    return uniform
