"""Client weights, from what clients say of their own data."""

from collections.abc import Mapping, Sequence

import numpy as np

from robfed_common.arrays import Vector
from robfed_server.defense.fuzzy import fuzzy_weight
from robfed_server.defense.settings import Defense
from robfed_server.registry import ClientRecord, ClientRegistry


class ClientWeights:
    """The weight of each client in an aggregate: uniform, by size, or fuzzy."""

    def __init__(self, registry: ClientRegistry, settings: Defense) -> None:
        self._registry, self._settings = registry, settings
        self._claimed: dict[str, float] = {}
        self._as_of = (0, 0)

    def of(self, names: Sequence[str], max_byzantine: int = 0) -> Vector:
        """Returns the clients' weights, capped at the (f + 1)-th largest.

        Some honest client must reach that cap.
        """
        registry = self._registry
        if self._as_of != (now := (len(registry.records), registry.profiles_recorded)):
            self._as_of = now
            self._claimed = _claimed(registry.records, self._settings, registry.max_byzantine)
        weights = np.array([self._claimed[name] for name in names])
        return weights.clip(max=np.sort(weights)[::-1][: max_byzantine + 1].min())


def _claimed(
    records: Mapping[str, ClientRecord], settings: Defense, max_byzantine: int
) -> dict[str, float]:
    """Returns each client's weight by its own claims, not normalised.

    A client that has yet to answer counts as a typical one.
    """
    claims = {
        name: (record.rows, record.balance or 0.0)
        for name, record in records.items()
        if record.rows is not None
    }
    if settings.weighting == "uniform" or not claims:
        return dict.fromkeys(records, 1.0)
    if settings.weighting == "fuzzy":
        # "Large" is the (f + 1)-th largest size, so no liar sets the scale.
        sizes = sorted((rows for rows, _ in claims.values()), reverse=True)
        large = sizes[min(max_byzantine, len(sizes) - 1)]
        weights = {
            name: fuzzy_weight(min(rows / large, 1), balance, settings.fuzzy)
            for name, (rows, balance) in claims.items()
        }
    else:
        weights = {name: float(rows) for name, (rows, _) in claims.items()}
    typical = float(np.median(list(weights.values())))
    return {name: weights.get(name, typical) for name in records}
