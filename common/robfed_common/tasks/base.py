"""`[task]`: the base of every task."""

import hashlib
import inspect
from typing import Any, ClassVar, Literal, cast
import numpy as np
from pydantic import Field, JsonValue
from robfed_common.arrays import Features
from robfed_common.settings.base import Count, NonNegative, Positive, Settings, added
from robfed.config.data import Data
from robfed_common.data.settings import LabelType
from robfed_common.data.records import Records
from robfed_common.data.rows import Rows
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError
from robfed_common.settings.plugins import FunctionName, load_function
from robfed_common.training.problems import tasks
from robfed_common.training.problems.base import Problem, Setup
from robfed_common.training.problems.linear import LinearStructure
from robfed_common.training.problems.networks import Layer, Linear, Mlp, Network
from robfed_common.training.problems.private_regularization import PrivateRegularization

MAX_MODEL_SIZE = 50_000_000


class Task(Settings):
    """A task says here what it needs. Nothing else tests which task it is."""

    is_bilevel: ClassVar[bool | None] = False
    """None where only the problem can tell."""

    validation_share: ClassVar[float] = 0.0
    """The share of rows to validate on, where none are given."""

    weighs_rows: ClassVar[bool] = False
    """Whether x is a weight for each training row. Then the validation labels must be right."""

    has_bounded_sensitivity: ClassVar[bool] = False
    """Whether a row's gradient can be clipped, as differential privacy needs."""

    is_study: ClassVar[bool] = False
    """Whether it gives a statistician's tables, from all the sites and with no trimming."""

    dtype: Literal["float32", "float64"] = "float64"

    def data_settings(self, given: Data) -> dict[str, Any]:
        """The `[data]` keys that follow from the task."""
        return {}

    @property
    def label_type(self) -> LabelType | None:
        """None where either will do, and data.label_type decides."""
        return "class"

    @property
    def why_no_predictions(self) -> str | None:
        """As far as the settings can tell."""
        return None

    @property
    def has_row_slots(self) -> bool:
        """Whether one shared x has an entry for every row of the federation."""
        return False

    @property
    def code(self) -> str | None:
        """The user's code that builds the problem. It runs only where an operator names it."""
        return None

    @property
    def reads_datasets(self) -> bool:
        """Whether that code opens the sites' paths, which are then not tables."""
        return False

    def single_level(self) -> "Task":
        """The same model and penalty, trained plainly, as far as the task can tell."""
        return self

    def linear_structure(self, problem: Problem) -> LinearStructure | None:
        return None

    def linear_layer(self, schema: Schema) -> Layer | None:
        """The whole model, if it is linear."""
        return None

    def encode(self, problem: Problem, schema: Schema, records: Records) -> Rows:
        return schema.encode(records, self.dtype)

    def encode_features(self, problem: Problem, schema: Schema, records: Records) -> Features:
        return schema.encode_features(records, self.dtype)

    def problem(self, schema: Schema, seed: int) -> Problem:
        if self.label_type not in (None, schema.label_type):
            raise InputError(f"This task's label is a {self.label_type}, and the schema's is not.")
        sizes = schema.width, schema.outcome.size
        return self.build(Setup(*sizes, np.dtype(self.dtype), seed, self.is_in_training_mode))

    @property
    def is_in_training_mode(self) -> bool:
        return False

    def build(self, setup: Setup) -> Problem:
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Equal on two machines that solve the same problem, wherever each keeps its code."""
        return hashlib.sha256(self.model_dump_json(exclude={"factory"}).encode()).hexdigest()
