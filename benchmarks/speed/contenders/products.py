"""The matrix products that a round of `mnist-cleaning` cannot do without, on one core."""

import numpy as np
from benchmarks.speed.contenders.turns import Turns

HONEST, ROWS, TEST_ROWS, INNER_STEPS = 13, 5000, 10_000, 10
PIXELS, CLASSES = 784, 10

random = np.random.default_rng(0)
weights = random.random((PIXELS, CLASSES), np.float32)


def matrices(*rows: int) -> list[np.ndarray]:
    return [random.random((count, PIXELS), np.float32) for count in rows]


def gradient(features: np.ndarray) -> np.ndarray:
    return (features @ weights).T @ features


# The honest sites, then the attackers, who flip the gradient of all rows together.
train, validation = (matrices(*[ROWS // HONEST] * HONEST, ROWS) for _ in range(2))
(test,), turns = matrices(TEST_ROWS), Turns()
while True:
    for features in [*train * (INNER_STEPS + 1), *validation]:
        gradient(features)
    for features in [*train, test]:  # the losses at z, and the test scores
        features @ weights
    turns.tick()
