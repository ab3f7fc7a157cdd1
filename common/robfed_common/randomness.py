"""Random numbers that depend on their purpose alone, never on the order of earlier draws."""

import zlib

import numpy as np


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    """Returns a generator that is determined by the seed and the purpose alone."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return np.random.default_rng([seed, *words])
