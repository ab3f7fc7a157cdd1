"""Converts rows to what a module takes, on its device."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robfed.torch.global_state import seeded
from robfed_common.arrays import Features, Vector
from robfed_common.data.items import UNLABELLED, Items, checksum, fetch, open_dataset
from robfed_common.errors import InputError


class Inputs:
    """A converter of features to a module's inputs.

    `problem` has the methods `dataset` and `collate`.
    """

    def __init__(self, problem: Any, dtype: torch.dtype, device: torch.device) -> None:
        self._collate, self._dataset = problem.collate, cache(partial(open_dataset, type(problem)))
        self._dtype, self._device = dtype, device

    def of(self, features: Features, seed: int | None = None) -> Any:
        if isinstance(features, Items):
            # A transform may draw at random. Its seed differs from that of dropout.
            with seeded(0 if seed is None else seed + 1, self._device):
                inputs = [self._fetch(features, *key) for key in features.keys.tolist()]
                return self._moved(self._collate(inputs))
        if isinstance(features, np.ndarray):
            return self.tensor(features)
        entries = features.tocoo()
        places = torch.tensor(np.stack(entries.coords), device=self._device)
        values = self.tensor(entries.data)
        return torch.sparse_coo_tensor(places, values, entries.shape, check_invariants=True)

    def check_finite(self, features: Features) -> None:
        """Raises `InputError` if a data set's item is not finite. Tables are checked when read."""
        if not isinstance(features, Items):
            return
        for at, (place, index, _) in enumerate(features.keys.tolist()):
            if not _is_finite(self.of(features[at : at + 1])):
                raise InputError(
                    f"Item {index} of {features.paths[place]} holds NaN or infinity, and so does "
                    "what the module makes of it. Mend the item, or leave it out."
                )

    def tensor(self, array: Vector) -> Tensor:
        return torch.tensor(array, dtype=self._dtype, device=self._device)

    def _fetch(self, items: Items, place: int, index: int, listed: int) -> Any:
        path = items.paths[place]
        found, label = fetch(self._dataset(path), path, index)
        if listed not in (UNLABELLED, checksum(label)):
            raise InputError(
                f"Item {index} of {path} has another label than was listed for it. The data set "
                "must not change, must keep one order, and must agree with its `targets`."
            )
        return found

    def _moved(self, batch: Any) -> Any:
        if isinstance(batch, Tensor):
            return batch.to(self._device, self._dtype if batch.is_floating_point() else None)
        if isinstance(batch, Mapping):
            return {key: self._moved(value) for key, value in batch.items()}
        return type(batch)(map(self._moved, batch)) if type(batch) in (list, tuple) else batch


def _is_finite(batch: Any) -> bool:
    if isinstance(batch, Tensor):
        return bool(batch.to_dense().isfinite().all())
    parts = batch.values() if isinstance(batch, Mapping) else batch
    return not isinstance(batch, Mapping | list | tuple) or all(map(_is_finite, parts))
