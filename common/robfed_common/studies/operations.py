"""Operations of a statistical study.

Like gradients, their sums are divided by the site's rows, so that secure sums weigh them rightly.
"""

from collections.abc import Container
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.errors import ProtocolError
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.operation import Computed, Operation, Part, operation
from robfed_common.tasks.local import LocalTask

if TYPE_CHECKING:  # the analysis imports the settings, which name `LocalStudy`
    from robfed_common.studies.analysis import Analysis, Regression, StudyRows


class LocalStudy(LocalTask):
    """A study on one site's rows."""

    @property
    def analysis(self) -> "Analysis":
        return cast("Analysis", self.context.predictor)

    @property
    def rows(self) -> "StudyRows":
        return cast("StudyRows", self.train)


def _triangle(_: Any, dimensions: Dimensions) -> int:
    return dimensions.model * (dimensions.model + 1) // 2


COHORT = Part("cohort", lambda request, _: request.cohort_cells)
SURVIVAL = Part("survival", lambda request, _: request.survival_cells)
# Holds five numbers: 1 if there are complete cases, their number, the rows dropped, the events, and
# the log-likelihood.
TOTALS = Part("totals", lambda *_: 5)
SCORE, OWN_INTERCEPT = Part("score"), Part("own-intercept")
INFORMATION, MEAT = Part("information", _triangle), Part("meat", _triangle)


@operation
class Tabulate(Operation):
    """Asks for the cells of the cohort table and of any survival curves.

    The fields say how many numbers the coordinator expects.
    """

    reveals = (
        "each covariate's counts, or its mean and deviation, by outcome, and the events in each "
        "interval of time; small counts are withheld"
    )
    parts = (COHORT, SURVIVAL)
    works_on = LocalStudy
    additive = deterministic = True

    cohort_cells: int
    survival_cells: int

    def compute(self, local: LocalStudy, state: Arrays) -> Computed:
        problem, rows = local.analysis, local.rows
        vectors = [problem.cohort_cells(rows, local.min_count).ravel()]
        vectors += [problem.curves.cells(rows, local.min_count)] if problem.curves else []
        if list(map(len, vectors)) != list(self.reply_sizes(local.context.dimensions).values()):
            raise ProtocolError("a request for a table of another size")
        return [vector / len(rows.outcomes) for vector in vectors], state


@operation
class LikelihoodSums(Operation):
    """Asks for a regression's log-likelihood, score and information at `model`.

    An empty `model` asks for the first step. Matrices travel as their upper triangles.
    """

    reveals = (
        "the numbers of complete cases, dropped rows and events, the log-likelihood, its gradient "
        "and its curvature; these hold the sum over the rows of each product of two terms"
    )
    parts = (TOTALS, SCORE, INFORMATION, MEAT, OWN_INTERCEPT)
    works_on = LocalStudy
    additive = deterministic = True

    model: Vector

    def compute(self, local: LocalStudy, state: Arrays) -> Computed:
        if not local.analysis.size:
            raise ProtocolError("a request for a likelihood, in a study that has no model")
        problem, rows = cast("Regression", local.analysis), local.rows
        found, count = problem.likelihood(self.model, rows), len(rows.outcomes)
        dropped, upper = count - len(rows) + rows.unlabelled, np.triu_indices(len(found.score))
        counts = bool(rows), len(rows), dropped, problem.response(rows).sum()
        totals = np.array([*counts, found.log_likelihood])
        vectors = totals, found.score, found.information[upper], found.meat[upper], found.own
        return [vector / count for vector in vectors], state

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        return {"model": (0, dimensions.model)}
