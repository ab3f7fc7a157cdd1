"""The Gaussian mechanism's privacy, in closed form."""

import numpy as np
from scipy import stats


def gaussian_delta(epsilon, mu):
    """Balle and Wang (2018), for a shift of `mu` standard deviations."""
    cdf = stats.norm.cdf
    return cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * cdf(-mu / 2 - epsilon / mu)
