"""A random-effects meta-analysis of the sites' own estimates (DerSimonian and Laird, 1986)."""

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.site_scores.scores import Z
from robfed_server.run.tables import Entry, Figure


class RandomEffects(Entry):
    """The mean of the sites' true values, and how much those differ.

    `q` is Cochran's, and `p_value` is its test. The prediction interval is for a new site's value
    (Higgins, Thompson and Spiegelhalter, 2009), and needs three sites.
    """

    sites: int
    estimate: Figure
    std_error: Figure
    lower: Figure
    upper: Figure
    prediction_lower: Figure
    prediction_upper: Figure
    i_squared: Figure
    tau_squared: Figure
    q: Figure
    p_value: Figure


def random_effects(estimates: Vector, errors: Vector) -> RandomEffects:
    """Combines two or more independent estimates."""
    from scipy.special import chdtrc, stdtrit

    count, weights = len(estimates), errors**-2.0
    q = weights @ (estimates - np.average(estimates, weights=weights)) ** 2
    excess = max(q - (count - 1), 0)
    # Σw − Σw² / Σw, in a form that keeps its digits when one site has nearly all the weight.
    tau_squared = excess * weights.sum() / (2 * weights[1:] @ weights.cumsum()[:-1])
    weights = 1 / (errors**2 + tau_squared)
    mean, error = np.average(estimates, weights=weights), weights.sum() ** -0.5
    margin = Z * error
    reach = stdtrit(count - 2, 0.975) * np.sqrt(tau_squared + error**2) if count > 2 else np.nan
    return RandomEffects(
        sites=count,
        estimate=mean,
        std_error=error,
        lower=mean - margin,
        upper=mean + margin,
        prediction_lower=mean - reach,
        prediction_upper=mean + reach,
        i_squared=excess and excess / q,
        tau_squared=tau_squared,
        q=q,
        p_value=chdtrc(count - 1, q),
    )
