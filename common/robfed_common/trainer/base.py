"""The class that wraps a user's training script."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robfed_common.arrays import Arrays


class Trainer(ABC):
    """Trains a model on one site's data, in any framework.

    It is built as `Trainer(data, **task.options)`. `data` is the path that the site's operator
    names, or None where only `initial` is needed, as at the coordinator.
    """

    rows: int
    """How much it trains on. It weighs the site's update."""

    kept: Sequence[str] | None = ()
    """Patterns, such as "head.*", of the tensors that each site keeps to itself."""

    statistics: Sequence[str] | None = (
        "*running_mean",
        "*running_var",
        "*moving_mean",
        "*moving_variance",
        "*batch_stats*",
    )
    """Patterns of the tensors that are measured and not learned. Integer tensors always are."""

    def __init__(self, data: Path | None) -> None:
        self.data = data

    @abstractmethod
    def initial(self) -> Mapping[str, Any]:
        """Returns the first weights, as NumPy arrays or PyTorch tensors by name."""

    @abstractmethod
    def fit(self, weights: Arrays, round: int) -> Mapping[str, Any]:
        """Trains from `weights`, and returns the new ones. Rounds count from 1."""

    def evaluate(self, weights: Arrays) -> Mapping[str, Any]:
        """Returns metrics of `weights`, as numbers by name."""
        return {}
