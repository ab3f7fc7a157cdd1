"""A trainer on one holder's data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.data.items import Items
from robfed_common.data.spelling import quote
from robfed_common.errors import DivergedError, InputError
from robfed_common.files.storage import nest, unnest
from robfed_common.protocol import named_numbers
from robfed_common.protocol.operation import Computed
from robfed_common.tasks.local import LocalTask
from robfed_common.trainer.base import Trainer
from robfed_common.trainer.calling import call_seed, calling, fault
from robfed_common.trainer.context import WEIGHTS, TrainerContext
from robfed_common.trainer.statistics import reported
from robfed_common.trainer.tensors import fitted_arrays

KEPT = "kept"


@dataclass(frozen=True)
class LocalTrainer(LocalTask):
    """Runs the user's trainer. Its private state is the tensors that it keeps.

    An attacker's pooled rows come from several paths. Each then has a trainer, and the replies are
    their mean by rows.
    """

    context: TrainerContext

    def initial_state(self) -> Arrays:
        return nest(KEPT, self.context.layout.kept)

    def fit(self, model: Arrays, round_number: int, state: Arrays) -> Computed:
        """Returns how far training lowers the learned tensors, and its report of the statistics."""
        layout, before = self.context.layout, self.weights(model, state)
        replies = []
        for holder, trainer, _ in self._trainers:
            what = f"{type(trainer).__name__}.fit at {holder}, in round {round_number},"
            with calling(what, call_seed(self.context.seed, holder, round_number)):
                after = fitted_arrays(trainer.fit(_copied(before), round_number), before, what)
            self._check(trainer, after, what)
            first, last = map(layout.without_constants, (before, after))
            statistics = reported(layout.statistics, first, last, what)
            replies.append([self._update(first, last), statistics])
        if replies[1:]:
            shares = [share for _, _, share in self._trainers]
            replies = [[np.average(part, 0, shares) for part in zip(*replies, strict=True)]]
        kept = {name: after[name].astype(first.dtype) for name, first in layout.kept.items()}
        return replies[0], nest(KEPT, kept) or state

    def measure(self, model: Arrays, state: Arrays) -> Mapping[str, Any]:
        holder, trainer, _ = self._trainers[0]
        what = f"{type(trainer).__name__}.evaluate at {holder}"
        with calling(what, call_seed(self.context.seed, holder, 0)):
            metrics: object = trainer.evaluate(_copied(self.weights(model, state)))
        if not isinstance(metrics, Mapping):
            raise fault(what, f"returned a {type(metrics).__name__}, not numbers by name")
        try:
            return named_numbers.checked(metrics)
        except InputError as error:
            told = "returned a metric that cannot be sent"
            raise fault(what, told, f". {error}".rstrip(".")) from error

    def weights(self, model: Arrays, state: Arrays) -> Arrays:
        """Returns the shared tensors, with those that this holder keeps."""
        return unnest(WEIGHTS, model) | unnest(KEPT, state)

    def _check(self, trainer: Trainer, after: Arrays, what: str) -> None:
        layout = self.context.layout
        if sent := layout.unwilling(trainer):
            told = f"has {quote(min(sent))}, which `kept` must also name where data is None"
            raise fault(what, told)
        for name, array in after.items():
            if not layout.is_finite(name, array):
                raise DivergedError(f"{what} returned NaN or infinity in {quote(name)}")
            if name not in layout.kept and not layout.has_constants(name, array):
                told = f"changed an entry of {quote(name)} that `initial` gives as infinite"
                raise fault(what, f"{told}. Start it at a finite number, or list it in `kept`")

    def _update(self, before: Arrays, after: Arrays) -> Vector:
        learned = self.context.layout.learned
        update: Vector = np.empty(learned.size, self.context.dimensions.dtype)
        for name, place in learned.views(update).items():
            np.subtract(before[name], after[name], out=place)
        return update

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
