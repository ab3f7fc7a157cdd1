"""What every run asks, whatever its task: at the start, to score, and at the end."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.data.outcomes.base import Labels
from robfed_common.errors import ProtocolError
from robfed_common.protocol import named_numbers
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.named_arrays import PackedModel, check_packed, unpack
from robfed_common.protocol.operation import Computed, Operation, Part, operation
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.local import LocalTask

TALLY = Part("tally", lambda _, dimensions: dimensions.tally, non_negative=True, is_count=True)
METRICS = Part("metrics", lambda *_: named_numbers.SIZE, is_statistic=True)


@operation
class Describe(Operation):
    """Asks for the client's `Profile`. It needs no briefing, and comes before that."""

    reveals = "the site's profile"
    is_training = False


@operation
class Restart(Operation):
    """Makes the client drop its private state, such as its momentum, as training begins again."""

    reveals = "that the request to start again arrived"
    is_training = False

    def compute(self, local: LocalTask, state: Arrays) -> Computed:
        return [], local.initial_state() if state else state


@dataclass(frozen=True, eq=False)
class ModelOperation(Operation):
    """A request that carries the whole model, as named arrays."""

    is_training = False

    model: PackedModel

    def arrays(self, context: RunContext) -> Arrays:
        """Returns the model, once the task has found it to be one of its own."""
        if misfit := context.predictor.misfit(model := unpack(self.model)):
            raise ProtocolError(f"a model that {misfit}")
        if not context.predictor.is_finite(model):
            raise ProtocolError("a model that is not finite")
        if np.size(model.get("outer", ())) != context.dimensions.outer:
            raise ProtocolError("a model with an x of another size")
        return model

    def check(self, dimensions: Dimensions) -> None:
        check_packed(self.model, dimensions.model + dimensions.outer + dimensions.constants)

    def point(self, part: Part) -> tuple[Vector, Vector]:
        first = self.model[0].values if self.model else np.zeros(0)
        return first, first[:0]

    def serialized(self) -> Iterator[bytes | memoryview]:
        layout = [(each.name, each.dtype, each.shape) for each in self.model]
        yield repr(vars(self) | {"model": layout}).encode()
        yield from (np.ascontiguousarray(each.values).data for each in self.model)


@operation
class Evaluate(ModelOperation):
    """Counts the model's predictions on the held-out rows. The test scores follow from that."""

    reveals = "counts of the predictions on the held-out rows, by label and by score, none small"
    parts = (TALLY,)

    def compute(self, local: LocalTask, state: Arrays) -> Computed:
        rows, context = local.held_out, local.context
        model = self.arrays(context)
        predictions = None if rows is None else context.predictor.predict(model, rows.features)
        if rows is None or predictions is None:
            return [np.zeros(context.dimensions.tally)], state
        return [self.tally(local, rows.labels, predictions)], state

    def tally(self, local: LocalTask, labels: Labels, predictions: Matrix) -> Vector:
        outcome = local.context.schema.outcome
        return outcome.guarded_tally(labels, predictions, local.min_count, local.secret)


@operation
class MaskedEvaluate(Evaluate):
    """Asks for the exact tally, which the gate lets out only under masks."""

    reveals = "exact counts of the predictions on the held-out rows, masked within a sum of sites"

    def tally(self, local: LocalTask, labels: Labels, predictions: Matrix) -> Vector:
        return local.context.schema.outcome.tally(labels, predictions)


@operation
class Measure(ModelOperation):
    """Asks for the model's losses and the user's own metrics, as `named_numbers` lays them out."""

    reveals = "the names and values of the model's losses and of the user's own metrics"
    parts = (METRICS,)

    def compute(self, local: LocalTask, state: Arrays) -> Computed:
        return [named_numbers.to_vector(local.measure(self.arrays(local.context), state))], state


@operation
class Finish(ModelOperation):
    """Hands over the final model. A client writes down what it has learned of its own rows."""

    reveals = "that the final model arrived"

    def compute(self, local: LocalTask, state: Arrays) -> Computed:
        return [], state
