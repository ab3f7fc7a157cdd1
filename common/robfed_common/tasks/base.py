"""`[task]`: what a run is for.

A task is three things. Its `local` is what a site computes on, and its `predictor` is what the
saved model predicts with. What the coordinator drives is a `robfed_server.run.driver.Driver`.
"""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import ValidationError

from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.data.records import Records
from robfed_common.data.schema import Schema
from robfed_common.data.settings import LabelType, TableSettings
from robfed_common.errors import InputError, ProtocolError
from robfed_common.protocol.allowance import Requests
from robfed_common.protocol.briefing import Briefing, Dimensions
from robfed_common.settings.base import Settings
from robfed_common.settings.features import Asset, Feature
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.local import LocalTask
from robfed_common.tasks.predictor import Predictor


class Task(Settings):
    """The settings of a task. Each subclass that names a `kind` is a choice of `task.kind`."""

    local: ClassVar[type[LocalTask]] = LocalTask

    needs_every_site: ClassVar[bool] = False
    """Whether a result without some site would be a result of other rows, and so wrong."""

    pools_sums: ClassVar[bool] = False
    """Whether sites answer `PooledOperation`s, which mask their replies whatever [privacy] says."""

    holds_rows_out: ClassVar[bool] = True
    """Whether some rows are set aside for testing, where the configuration does not say."""

    validation_share: ClassVar[float] = 0.0
    """The share of rows to validate on, where none are given."""

    weighs_rows: ClassVar[bool] = False
    """Whether it learns a weight for each training row, from validation labels that are right."""

    has_common_state: ClassVar[bool] = False
    """Whether the private state follows from the requests alone, and so is alike at all sites."""

    dtype: Literal["float32", "float64"] = "float64"

    if TYPE_CHECKING:

        @property
        def kind(self) -> str: ...

    @abstractmethod
    def predictor(self, schema: Schema, seed: int) -> Predictor: ...

    def context(self, briefing: Briefing, seed: int) -> RunContext:
        """Checks a briefing against this task, and works out what follows from it."""
        try:
            schema = Schema.model_validate_json(briefing.schema)
        except ValidationError as error:
            raise ProtocolError(f"a bad schema ({error.errors()[0]['msg']})") from error
        if self.label_type not in (None, schema.label_type):
            raise InputError(f"This task's label is a {self.label_type}, and the schema's is not.")
        if self.has_row_slots != bool(briefing.slots):
            raise ProtocolError("places in a shared x that do not fit this task")
        predictor = self.predictor(schema, seed)
        dimensions = Dimensions(predictor.size, 0, schema.outcome.tally_size, np.dtype(self.dtype))
        return RunContext(briefing, schema, predictor, dimensions, seed)

    def features(self) -> Iterator[Feature]:
        needs = [Asset.EVERY_SITE] if self.needs_every_site else []
        yield Feature(f'task.kind = "{self.kind}"', needs, self.lacks())
        if name := self.unpredictive_setting:
            yield Feature(name, removes=[Asset.PREDICTIONS])

    def lacks(self) -> set[Asset]:
        """Returns what this kind of task cannot offer to other features."""
        return {Asset.TRAINING, Asset.OWN_LOOP, Asset.TREES, Asset.BOUNDED_ROWS}

    def requests(self, rounds: int) -> Requests:
        """Returns the most requests that its driver sends, apart from those of an algorithm."""
        return {}

    def own_records(self, path: Path, seed: int) -> Records | None:
        """Returns what stands for the rows at `path`, if only the user's code can read them."""
        return None

    def data_settings(self, given: TableSettings) -> dict[str, Any]:
        """Returns the `[data]` keys that follow from the task."""
        return {}

    def inputs(self, schema: Schema) -> Schema:
        """Returns the schema with only the columns from which the model predicts."""
        return schema

    def linear_weights(self, schema: Schema, model: Arrays) -> tuple[Matrix, Vector] | None:
        """Returns a linear model's (outputs, width) standardised weights, and its intercepts."""
        return None

    def fingerprint(self) -> str:
        """Returns a hash that is equal for the same task, wherever each machine keeps its code."""
        return hashlib.sha256(self.model_dump_json(exclude={"factory"}).encode()).hexdigest()

    @property
    def label_type(self) -> LabelType | None:
        """The kind of label that it takes, or None where data.label_type decides."""
        return "class"

    @property
    def unpredictive_setting(self) -> str | None:
        """The setting, as a user writes it, that leaves the model unable to predict."""
        return None

    @property
    def external_sites(self) -> tuple[str, ...]:
        """The sites that only score the model, and take no part in making it."""
        return ()

    @property
    def has_row_slots(self) -> bool:
        """Returns whether one shared x has an entry for every row of the federation."""
        return False

    @property
    def code(self) -> str | None:
        """The user's code that the task needs. It runs only where an operator names it."""
        return None

    @property
    def reads_datasets(self) -> bool:
        """Returns whether the user's code opens the sites' paths, which are then not tables."""
        return False
