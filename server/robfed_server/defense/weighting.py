"""Client weights, from what clients say of their own data."""

from collections.abc import Mapping

import numpy as np

from robfed_common.config.defense import Defense
from robfed_server.defense.fuzzy import fuzzy_weight
from robfed_server.ledger import Standing


def client_weights(
    standings: Mapping[str, Standing], settings: Defense, max_byzantine: int
) -> dict[str, float]:
    """Not normalised. A client that joined too late to describe itself counts as a typical one."""
    claims = {
        name: (standing.rows, standing.balance or 0.0)
        for name, standing in standings.items()
        if standing.rows is not None
    }
    if settings.weighting == "uniform" or not claims:
        return dict.fromkeys(standings, 1.0)
    if settings.weighting == "fuzzy":
        # "Large" is the largest size that some honest client must reach, so no liar sets the scale.
        sizes = sorted((rows for rows, _ in claims.values()), reverse=True)
        large = sizes[min(max_byzantine, len(sizes) - 1)]
        weights = {
            name: fuzzy_weight(min(rows / large, 1), balance, settings.fuzzy)
            for name, (rows, balance) in claims.items()
        }
    else:
        weights = {name: float(rows) for name, (rows, _) in claims.items()}
    typical = float(np.median(list(weights.values())))
    return {name: weights.get(name, typical) for name in standings}
