"""Made-up tables whose label is a number."""

import numpy as np


def table(seed, rows=150, bend=0):
    """Prices, on a scale far from the standardised one. Sites differ in their features."""
    random = np.random.default_rng(seed)
    features = random.normal([100 + 5 * seed, 0, 3], [20, 1, 0.1], (rows, 3))
    signal = features @ [1500, -20_000, 50_000] + bend * features[:, 1] ** 2
    return features, 90_000 + signal + random.normal(0, 10_000, rows)


TABLES = [table(seed, 100 + 20 * seed) for seed in range(5)]
FEATURES, LABELS = map(np.concatenate, zip(*TABLES, strict=True))
NEW, NEW_LABELS = table(9)
