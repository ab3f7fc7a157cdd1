"""`[task]` for a user's own training loop."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Literal, cast

import numpy as np
from pydantic import Field, JsonValue

from robfed_common.arrays import Arrays
from robfed_common.data.items import UNLABELLED, Items
from robfed_common.data.limits import MAX_ROWS
from robfed_common.data.records import Records
from robfed_common.data.schema import NumberColumn, Schema
from robfed_common.data.settings import LabelType
from robfed_common.errors import InputError, ToldError
from robfed_common.protocol.allowance import Requests
from robfed_common.protocol.briefing import Briefing
from robfed_common.settings.features import Asset, Feature
from robfed_common.settings.plugins import FunctionName, load_function
from robfed_common.tasks.base import Task
from robfed_common.tasks.operations import Measure
from robfed_common.trainer.base import Trainer
from robfed_common.trainer.calling import calling
from robfed_common.trainer.context import SavedWeights, TrainerContext
from robfed_common.trainer.layout import Layout
from robfed_common.trainer.local import LocalTrainer
from robfed_common.trainer.operations import Fit
from robfed_common.trainer.tensors import first_arrays

# The schema of the records that stand for a trainer's rows.
_LABEL = NumberColumn(name="row number", mean=0, deviation=1, fill=0)
PLACEHOLDERS = Schema(classes=(), matrix_width=1, target=_LABEL)


class TrainerSettings(Task):
    """The task `trainer`, in which each site trains with the user's own loop."""

    local = LocalTrainer
    holds_rows_out = False

    kind: Literal["trainer"] = "trainer"
    factory: FunctionName
    options: dict[str, JsonValue] = Field(default_factory=dict)
    dtype: Literal["float32", "float64"] = "float32"

    def build(self, seed: int, data: Path | None, holder: str) -> Trainer:
        """Builds the user's trainer. `holder` names the place, for messages."""
        kind = load_function(self.factory)
        if not (isinstance(kind, type) and issubclass(kind, Trainer)):
            raise InputError(f"{self.factory} must be a subclass of robfed.Trainer.")
        if missing := sorted(kind.__abstractmethods__):
            raise InputError(f"{self.factory} must define {' and '.join(missing)}.")
        try:
            inspect.signature(kind).bind(data, **self.options)
        except TypeError as error:
            raise InputError(f"{self.factory} must take data and task.options: {error}.") from error
        with calling(f"{kind.__name__}.__init__ {'at' if data else 'with'} {holder}", seed):
            return kind(data, **self.options)

    def own_records(self, path: Path, seed: int) -> Records:
        """Returns a placeholder for each of the trainer's rows, labelled with its number."""
        if not path.exists():
            raise InputError(f"Cannot read {path}: there is no such file or folder.")
        try:
            trainer = self.build(seed, path.resolve(), "the site")
            with calling(f"{type(trainer).__name__}.rows", seed):
                rows = getattr(trainer, "rows", None)
        except ToldError as error:  # the path is not for the coordinator to hear
            raise ToldError(f"{path}: {error}", error.cause) from error
        if not (isinstance(rows, Integral) and 1 <= int(rows) <= MAX_ROWS):
            raise InputError(
                f"{self.factory} has rows = {rows!r:.40} for {path}. Set self.rows to how much it "
                f"trains on, from 1 to {MAX_ROWS:,}."
            )
        numbers = np.arange(1, int(rows) + 1)
        keys = np.column_stack(np.broadcast_arrays(0, numbers - 1, UNLABELLED))
        items = Items((str(path.resolve()),), keys)
        return Records(items, numbers.astype(float), numbers, str(path), _LABEL.name)

    def first(self, seed: int) -> tuple[Trainer, Arrays]:
        """Builds a trainer with no data, and returns it with its first tensors."""
        trainer = self.build(seed, None, "data = None")
        with calling(what := f"{type(trainer).__name__}.initial", seed):
            return trainer, first_arrays(trainer.initial(), what)

    def predictor(self, schema: Schema, seed: int) -> SavedWeights:
        return SavedWeights(Layout.of(*self.first(seed)), schema, self.dtype)

    def context(self, briefing: Briefing, seed: int) -> TrainerContext:
        plain = super().context(briefing, seed)
        layout = cast(SavedWeights, plain.predictor).layout
        sizes = replace(plain.dimensions, statistics=layout.statistics.size)
        shared = briefing, plain.schema, plain.predictor, sizes, seed
        return TrainerContext(*shared, layout, partial(self.build, seed))

    def features(self) -> Iterator[Feature]:
        yield Feature('task.kind = "trainer"', removes=self.lacks())

    def lacks(self) -> set[Asset]:
        unseen = {Asset.ROWS, Asset.CLASS_LABELS, Asset.SHORT_NUMBERS}
        return super().lacks() - {Asset.OWN_LOOP} | unseen

    def requests(self, rounds: int) -> Requests:
        return {Fit: rounds, Measure: rounds}

    @property
    def evaluates(self) -> bool:
        return getattr(load_function(self.factory), "evaluate", None) is not Trainer.evaluate

    @property
    def label_type(self) -> LabelType:
        return "number"

    @property
    def unpredictive_setting(self) -> str:
        return 'task.kind = "trainer". Load its model.safetensors in your own code'

    @property
    def code(self) -> str:
        return self.factory

    @property
    def reads_datasets(self) -> bool:
        return True
