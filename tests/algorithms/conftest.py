import numpy as np
import pytest
from scipy.special import expit


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    features = random.normal(size=(600, 4)) @ random.normal(size=(4, 4))
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    return features, 1 * (random.random(600) < expit(features @ [2, -1, 0.5, 0] + 0.5))
