"""What a briefing means for a task. It is the same on every machine."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Indices
from robfed_common.data.records import Records
from robfed_common.data.rows import Rows
from robfed_common.data.schema import Schema
from robfed_common.errors import ProtocolError
from robfed_common.protocol.briefing import Briefing, Dimensions
from robfed_common.settings.features import Feature
from robfed_common.tasks.predictor import Predictor


@dataclass(frozen=True)
class RunContext:
    """The agreed schema of a run, with the task's predictor and sizes. `Task.context` makes it."""

    briefing: Briefing
    schema: Schema
    predictor: Predictor
    dimensions: Dimensions
    seed: int

    def features(self) -> Iterator[Feature]:
        """Yields what only the built task can tell."""
        yield from ()

    def encode(self, records: Records | None) -> Rows | None:
        return None if records is None else self.predictor.encode(records)

    def slots(self, name: str, rows: int) -> Indices | None:
        """Returns the places of a client's rows in x, where x has one for every row of the run."""
        if not self.briefing.slots:
            return None
        start = next((slot.start for slot in self.briefing.slots if slot.name == name), None)
        if start is None or start + rows > self.dimensions.outer:
            raise ProtocolError(f"a shared x with no room for the rows of {name}, who joined late")
        return np.arange(start, start + rows)
