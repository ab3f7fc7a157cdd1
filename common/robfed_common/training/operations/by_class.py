"""The gradient class by class, so that the default defence can compare like with like."""

from typing import cast

import numpy as np

from robfed_common.arrays import Arrays, Indices, Vector
from robfed_common.data.persons import count_persons
from robfed_common.data.rows import Rows
from robfed_common.errors import ProtocolError
from robfed_common.protocol.losses import TRAIN
from robfed_common.protocol.operation import Computed, Part, operation
from robfed_common.tasks.context import RunContext
from robfed_common.training.context import TrainingContext
from robfed_common.training.local import LocalProblem, TrainingOperation
from robfed_common.training.operations.first_order import LowerGradient
from robfed_common.training.problems.tasks import Classify

CLASS_TERMS = Part("class-terms", lambda request, sizes: request.classes * sizes.model)
CLASS_MIX = Part("class-mix", lambda request, _: request.classes, non_negative=True)

# The most numbers that the replies of one exchange may hold together, when split by class.
MAX_NUMBERS = 2**24


def splits_by_class(context: RunContext, clients: int) -> bool:
    """Returns whether this many clients may be asked for `ClassGradients`.

    Only in the built-in linear classifier can the term of an invented class be confined.
    """
    if not (isinstance(context, TrainingContext) and context.linear):
        return False
    numbers = clients * len(context.schema.classes) * context.dimensions.model
    return type(context.problem) is Classify and numbers <= MAX_NUMBERS


@operation
class ClassGradients(TrainingOperation):
    """Asks for each class's term of ∇y g, and for each class's share of the rows.

    The terms add up to the gradient. Both parts are means over the rows, so they can be masked and
    summed as a gradient is.
    """

    reveals = "gradients of the loss on the training rows of each class"
    parts = (CLASS_TERMS, CLASS_MIX)
    additive = deterministic = True
    model: Vector
    classes: int

    @property
    def whole(self) -> LowerGradient:
        return LowerGradient(self.model, self.model[:0])

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        if not splits_by_class(local.context, 1):
            raise ProtocolError("a request for gradients by class, which this task does not give")
        if self.classes != len(local.context.schema.classes):
            raise ProtocolError(f"a request for the gradients of {self.classes:,} classes")
        groups = _groups(local.train, local.min_count)
        mix = np.bincount(groups, minlength=self.classes) / len(groups)
        problem = cast(Classify, local.problem)
        layer, ridge = problem.network.first_layer, problem.l2 * self.model
        evaluation = problem.lower(outer, self.model, local.train)
        local.note_loss(TRAIN, lambda: evaluation.loss)
        errors = evaluation.fit.score_gradients
        terms = np.zeros((self.classes, len(self.model)), self.model.dtype)
        for group in np.flatnonzero(mix):
            rows = np.flatnonzero(groups == group)
            fit = layer.pull_back(local.train.features[rows], errors[:, rows])
            np.add(fit, float(mix[group]) * ridge, out=terms[group])
        return [terms.ravel(), mix], state


def _groups(rows: Rows, min_count: int) -> Indices:
    """Returns the labels, with each class of too few persons hidden in the commonest."""
    labels = rows.labels
    counts = count_persons(labels, labels.max() + 1, rows.persons)
    return np.where(counts[labels] < min_count, counts.argmax(), labels)
