"""Early stopping: keeps the best round's model, by a metric that the sites report."""

from typing import Any

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.data.outcomes.base import Metrics
from robfed_common.data.spelling import listing, quote
from robfed_common.errors import InputError
from robfed_server.run.settings import Stopping


class BestRound:
    """The best round so far, with its model and metrics. `model` is empty until there is one."""

    def __init__(self, settings: Stopping) -> None:
        self._settings = settings
        self.round = self._misses = 0
        self.model: Arrays = {}
        self.metrics: Metrics = {}

    @property
    def is_out_of_patience(self) -> bool:
        return self._misses >= self._settings.patience

    def observe(self, number: int, model: Arrays, metrics: Metrics) -> None:
        name, sign = self._settings.metric, -1 if self._settings.maximize else 1
        if name not in metrics and not (self.round or self._misses):
            raise InputError(
                f"[stopping] names {quote(name)}, and the sites report {listing(metrics) or 'none'}"
                ". For validation_loss, set data.validation or give each site a `validation` file."
            )
        value, best = metrics.get(name), self.metrics.get(name)
        if value is not None and (best is None or sign * value < sign * best):
            self.round, self.model, self.metrics, self._misses = number, model, metrics, 0
        else:
            self._misses += 1

    def save(self) -> dict[str, Any]:
        """Stores the arrays by number, since a checkpoint would split their names at slashes."""
        return {
            "round": self.round,
            "misses": self._misses,
            "metrics": self.metrics,
            "shapes": [(name, array.shape) for name, array in self.model.items()],
            "arrays": {str(at): np.ravel(array) for at, array in enumerate(self.model.values())},
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.round, self._misses, self.metrics = saved["round"], saved["misses"], saved["metrics"]
        shapes = enumerate(saved["shapes"])
        self.model = {name: saved["arrays"][str(at)].reshape(shape) for at, (name, shape) in shapes}
