"""What a briefing means: the schema, the problem and its sizes, the same on every machine."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import ValidationError

from robfed_common.arrays import Indices, Vector
from robfed_common.training.settings import MAX_MODEL_SIZE, Task
from robfed_common.data.records import Records
from robfed_common.data.rows import Rows
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError, ProtocolError
from robfed_common.training.problems.base import Problem
from robfed_common.training.problems.linear import LinearStructure










@dataclass(frozen=True)
class RunContext:
    briefing: Briefing
    task: Task
    schema: Schema
    problem: Problem
    dimensions: Dimensions
    seed: int = 0

    @classmethod
    def of(cls, briefing: Briefing, task: Task, seed: int) -> Self:
        try:
            schema = Schema.model_validate_json(briefing.schema)
        except ValidationError as error:
            raise ProtocolError(f"a bad schema ({error.errors()[0]['msg']})") from error
        if task.has_row_slots != bool(briefing.slots):
            raise ProtocolError("places in a shared x that do not fit this task")
        if task.has_row_slots and briefing.total_rows > MAX_MODEL_SIZE:
            raise ProtocolError(f"a shared x of over {MAX_MODEL_SIZE:,} rows")
        problem = task.problem(schema, seed)
        model = np.asarray(problem.initial_model())
        if model.ndim != 1 or not 1 <= model.size <= MAX_MODEL_SIZE:
            raise InputError(
                f"initial_model gave shape {model.shape}; it must be a flat vector of "
                f"1 to {MAX_MODEL_SIZE:,} numbers."
            )
        outer = 0 if problem.private_outer else len(problem.initial_outer(briefing.total_rows))
        tally, dtype = schema.outcome.tally_size, np.dtype(task.dtype)
        dimensions = Dimensions(model.size, outer, tally, dtype, problem.statistics)
        return cls(briefing, task, schema, problem, dimensions, seed)

    @property
    def linear(self) -> LinearStructure | None:
        return self.task.linear_structure(self.problem)

    def encode(self, records: Records | None) -> Rows | None:
        return None if records is None else self.task.encode(self.problem, self.schema, records)

    def initial_model(self) -> Vector:
        return np.asarray(self.problem.initial_model(), self.dimensions.dtype)

    def initial_outer(self) -> Vector:
        """The shared x. Empty when x is private or absent."""
        if not self.dimensions.outer:
            return np.zeros(0, self.dimensions.dtype)
        return np.asarray(
            self.problem.initial_outer(self.briefing.total_rows), self.dimensions.dtype
        )

    def slots(self, name: str, rows: int) -> Indices | None:
        """The places of a client's rows in x, where x is shared and has one for every row."""
        if not self.briefing.slots:
            return None
        start = next((slot.start for slot in self.briefing.slots if slot.name == name), None)
        if start is None or start + rows > self.dimensions.outer:
            raise ProtocolError(f"a shared x with no room for the rows of {name}, who joined late")
        return np.arange(start, start + rows)
