"""A trainer on one holder's data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from robfed_common.arrays import Arrays
from robfed_common.data.items import Items
from robfed_common.errors import InputError
from robfed_common.files.storage import nest, unnest
from robfed_common.protocol.operation import Computed
from robfed_common.tasks.local import LocalTask
from robfed_common.trainer.base import Trainer
from robfed_common.trainer.calling import call_seed, calling
from robfed_common.trainer.context import WEIGHTS, TrainerContext
from robfed_common.trainer.layout import as_arrays, misfit

KEPT = "kept"


@dataclass(frozen=True)
class LocalTrainer(LocalTask):
    """Runs the user's trainer. Its private state is the tensors that it keeps.

    An attacker's pooled rows come from several paths. Each then has a trainer, and the replies are
    their mean by rows.
    """

    context: TrainerContext

    def initial_state(self) -> Arrays:
        return nest(KEPT, self.context.layout.kept.initial)

    def fit(self, model: Arrays, round_number: int, state: Arrays) -> Computed:
        """Returns how far training lowers the learned tensors, and any statistics."""
        layout, before = self.context.layout, self.weights(model, state)
        changes: list[Any] = [0.0, 0.0]
        for holder, trainer, share in self._trainers:
            what = f"{type(trainer).__name__}.fit at {holder}, in round {round_number},"
            with calling(what, call_seed(self.context.seed, holder, round_number)):
                after = as_arrays(trainer.fit(_copied(before), round_number), what)
            if fault := misfit(after, before) or layout.surprise(trainer, after):
                raise InputError(f"{what} returned weights, and their dict {fault}.")
            for at, group in enumerate((layout.learned, layout.statistics)):
                changes[at] += share * (group.flat(before) - group.flat(after))
        kept = nest(KEPT, {n: after[n].astype(a.dtype) for n, a in layout.kept.initial.items()})
        return [change for change in changes if len(change)], kept or state

    def measure(self, model: Arrays, state: Arrays) -> Mapping[str, Any]:
        holder, trainer, _ = self._trainers[0]
        what = f"{type(trainer).__name__}.evaluate at {holder}"
        with calling(what, call_seed(self.context.seed, holder, 0)):
            metrics: object = trainer.evaluate(_copied(self.weights(model, state)))
        if not isinstance(metrics, Mapping):
            raise InputError(f"{what} returned a {type(metrics).__name__}, not numbers by name.")
        return metrics

    def weights(self, model: Arrays, state: Arrays) -> Arrays:
        """Returns the shared tensors, with those that this holder keeps."""
        return unnest(WEIGHTS, model) | unnest(KEPT, state)

    @cached_property
    def _trainers(self) -> list[tuple[str, Trainer, float]]:
        """Returns each path's holder, its trainer, and its share of the rows."""
        items, shares = cast(Items, self.train.features), dict[str, float]()
        for path, rows in zip(items.paths, np.bincount(items.keys[:, 0]).tolist(), strict=False):
            shares[path] = shares.get(path, 0) + rows / len(self.train)
        holders = {path: self.client or Path(path).name for path in shares}
        return [(h, self.context.open(Path(path), h), shares[path]) for path, h in holders.items()]


def _copied(arrays: Arrays) -> Arrays:
    """Returns copies, since a trainer may well train them in place."""
    return {name: array.copy() for name, array in arrays.items()}
