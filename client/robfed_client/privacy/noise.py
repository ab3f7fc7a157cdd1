"""The Gaussian mechanism, with noise that a repeated question gets again and no other shares."""

import hmac

import numpy as np

from robfed_client.privacy.secret import keystream
from robfed_common.arrays import Vector

# Results are rounded to σ / 256, far coarser than any float's error. The low bits, which Mironov's
# attack (2012) reads, are gone, and rounding a Gaussian mechanism's output costs no privacy.
GRID = 256


def release_key(secret: bytes, question: str, statistic: Vector) -> bytes:
    """The true answer is part of it, so that changed rows never meet the same noise."""
    message = len(text := question.encode()).to_bytes(8) + text + statistic.astype("<f8").tobytes()
    return hmac.digest(secret, message, "sha256")


def with_noise(statistic: Vector, deviation: float, key: bytes) -> Vector:
    from scipy.special import ndtri

    bits = keystream(key, len(statistic))
    # Drawn in the lower half, where floats are dense, so that both tails reach 9 σ.
    normal = ndtri(((bits >> 1) + 0.5) * 2.0**-64) * np.where(bits & 1, 1, -1)
    return np.asarray(np.round((statistic / deviation + normal) * GRID) * deviation / GRID)
