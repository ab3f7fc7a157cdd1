"""The Gaussian mechanism, with noise that a repeated question gets again and no other shares."""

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
    """The true answer is part of it, so that changed rows never meet the same noise."""
    message = len(text := question.encode()).to_bytes(8) + text + statistic.astype("<f8").tobytes()
    return hmac.digest(secret, message, "sha256")


def with_noise(statistic: Vector, deviation: float, key: bytes) -> Vector:
    from scipy.special import ndtri

    bits = keystream(key, len(statistic))
    # Inverse transform sampling in the lower half, where floats are dense, with a random sign.
    normal = ndtri(_uniform(bits, key) / 2) * np.where(bits & 1, 1, -1)
    return np.asarray(np.round((statistic / deviation + normal) * GRID) * deviation / GRID)


def _uniform(bits: NDArray[np.uint64], key: bytes) -> Vector:
    """Between 0 and 1, from all bits but the last."""
    uniform = ((bits >> 1) + 0.5) * 2.0**-63
    if (small := uniform < REDRAW_BELOW).any():
        key = hmac.digest(key, b"redraw", "sha256")
        uniform[small] = REDRAW_BELOW * _uniform(keystream(key, small.sum()), key)
    return uniform
