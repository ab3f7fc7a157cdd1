"""Operations of a statistical study.

Like gradients, their sums are divided by the site's rows, so that secure sums weigh them rightly.
"""

from collections.abc import Container
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.tasks.context import Dimensions
from robfed_common.errors import ProtocolError
from robfed_common.protocol.operation import Computed, Operation, Part, operation
from robfed_common.training.local import LocalProblem

if TYPE_CHECKING:
    from robfed_common.studies.problems import Regression, StudyProblem, StudyRows


def _triangle(_: Any, dimensions: Dimensions) -> int:
    return dimensions.model * (dimensions.model + 1) // 2


COHORT = Part("cohort", lambda request, _: request.cohort_cells)
SURVIVAL = Part("survival", lambda request, _: request.survival_cells)
# 1 if there are complete cases, their number, the rows dropped, the events, the log-likelihood.
TOTALS = Part("totals", lambda *_: 5)
SCORE, OWN_INTERCEPT = Part("score"), Part("own-intercept")
INFORMATION, MEAT = Part("information", _triangle), Part("meat", _triangle)


@operation
class Tabulate(Operation):
    """The fields say how many numbers the coordinator expects."""

    reveals = (
        "each covariate's counts, or its mean and deviation, by outcome, and the events in each "
        "interval of time; small counts are withheld"
    )
    parts = (COHORT, SURVIVAL)
    additive = deterministic = True

    cohort_cells: int
    survival_cells: int

    def compute(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        problem, rows = cast("StudyProblem", local.problem), _rows(local, "cohort_cells")
        vectors = [problem.cohort_cells(rows, local.min_count).ravel()]
        vectors += [problem.curves.cells(rows, local.min_count)] if problem.curves else []
        if list(map(len, vectors)) != list(self.reply_sizes(local.context.dimensions).values()):
            raise ProtocolError("a request for a table of another size")
        return [vector / len(rows.outcomes) for vector in vectors], state

    def point(self, part: Part) -> tuple[Vector, Vector]:
        return np.zeros(0), np.zeros(0)


@operation
class LikelihoodSums(Operation):
    """An empty `model` asks for the first step. Matrices travel as their upper triangles."""

    reveals = (
        "the numbers of complete cases, dropped rows and events, the log-likelihood, its gradient "
        "and its curvature; these hold the sum over the rows of each product of two terms"
    )
    parts = (TOTALS, SCORE, INFORMATION, MEAT, OWN_INTERCEPT)
    additive = deterministic = True

    model: Vector

    def compute(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        problem, rows = cast("Regression", local.problem), _rows(local, "likelihood")
        found, count = problem.likelihood(self.model, rows), len(rows.outcomes)
        dropped, upper = count - len(rows) + rows.unlabelled, np.triu_indices(len(found.score))
        counts = bool(rows), len(rows), dropped, problem.response(rows).sum()
        totals = np.array([*counts, found.log_likelihood])
        vectors = totals, found.score, found.information[upper], found.meat[upper], found.own
        return [vector / count for vector in vectors], state

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        return {"model": (0, dimensions.model)}


def _rows(local: LocalProblem, method: str) -> "StudyRows":
    if not (local.context.task.is_study and hasattr(local.problem, method)) or local.redraw:
        raise ProtocolError("a request that is no part of this task")
    return cast("StudyRows", local.train)
