"""What every run asks, whatever its algorithm: at the start, to score, and at the end."""

from collections.abc import Container

import numpy as np

from robfed_common.arrays import Arrays, Vector, is_usable
from robfed_common.tasks.context import Dimensions
from robfed_common.errors import ProtocolError
from robfed_common.protocol.operation import Computed, Operation, Part, operation
from robfed_common.training.local import LocalProblem

TALLY = Part("tally", lambda _, dimensions: dimensions.tally, non_negative=True, is_count=True)


@operation
class Describe(Operation):
    """Asks for the client's `Profile`. It alone precedes the briefing."""

    reveals = "the site's profile"
    is_training = False


@operation
class Evaluate(Operation):
    """Counts, of the model's predictions on the held-out rows, from which scores follow."""

    reveals = "counts of the predictions on the held-out rows, by label and by score"
    parts = (TALLY,)
    is_training = False
    model: Vector

    def compute(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        rows, context = local.held_out, local.context
        predictions = None if rows is None else local.problem.predict(self.model, rows.features)
        if rows is None or predictions is None:
            return [np.zeros(context.dimensions.tally)], state
        return [context.schema.outcome.tally(rows.labels, predictions)], state

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        return {}  # predictions do not depend on x


@operation
class Finish(Operation):
    """The final model. A client writes down what it has learned about its own rows."""

    reveals = "that the final model arrived"
    is_training = False
    model: Vector
    outer: Vector

    def compute(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        return [], state

    def check(self, dimensions: Dimensions) -> None:
        super().check(dimensions)
        if not (is_usable(self.model) and is_usable(self.outer)):
            raise ProtocolError("a final model that is not finite")
