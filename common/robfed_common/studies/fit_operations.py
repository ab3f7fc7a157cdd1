"""What a study asks in order to fit a regression, and to check it."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from robfed_common.arrays import Arrays, Indices, Matrix, Vector, is_usable
from robfed_common.errors import ProtocolError
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.operation import Computed, Part, operation
from robfed_common.protocol.pooled import PooledOperation, Query, Seat
from robfed_common.protocol.prime_field import LARGEST_TERM, from_floats
from robfed_common.studies.baseline import MAX_READINGS, hazard_terms
from robfed_common.studies.census import Census, chosen
from robfed_common.studies.likelihood import MIN_CLUSTERS
from robfed_common.studies.local import MAIN, LocalStudy, Variant
from robfed_common.studies.moments import power_sums
from robfed_common.studies.operations import Opening
from robfed_common.studies.own_fit import maximize

if TYPE_CHECKING:  # they import the settings, which name these operations
    from robfed_common.studies.analysis import StudyRows
    from robfed_common.studies.regression import Cox


def _terms(request: Any, dimensions: Dimensions) -> int:
    return request.terms or dimensions.model


def _triangle(request: Any, dimensions: Dimensions) -> int:
    size = _terms(request, dimensions)
    return size * (size + 1) // 2


# Holds five numbers: 1 if there are complete cases, their number, their persons, their events, and
# the log-likelihood.
TOTALS = Part("totals", lambda *_: 5)
SCORE, OWN_INTERCEPT = Part("score", _terms), Part("own-intercept", _terms)
INFORMATION, MEAT = Part("information", _triangle), Part("meat", _triangle)


@operation
class CountCases(Census):
    """Tests the counts of complete cases that `Cases` lays out, for one of the model's variants."""

    works_on = LocalStudy

    variant: Variant = MAIN

    def counts(self, local: LocalStudy, site: Seat) -> Indices:
        return local.case_counts(self.variant.model)


@operation
class LikelihoodSums(PooledOperation):
    """Asks for a regression's log-likelihood, score and information at `model`.

    An empty `model` asks for the first step. Matrices travel as their upper triangles. Like a
    gradient, what is computed is a mean over the rows, and the gate weights it. `terms` is the size
    of the variant, or 0 for the study's own model. If it `is_rough`, no sandwich is summed.
    """

    reveals = (
        "the numbers of complete cases and events, the log-likelihood, its gradient and its "
        "curvature; these hold the sum over the rows of each product of two terms"
    )
    parts = (TOTALS, SCORE, INFORMATION, MEAT, OWN_INTERCEPT)
    works_on = LocalStudy
    additive = deterministic = True

    model: Vector
    variant: Variant = MAIN
    terms: int = 0
    is_rough: bool = False

    def compute(self, local: LocalStudy, state: Arrays) -> Computed:
        problem, rows = local.fit(self.variant, self.model if len(self.model) else None)
        if problem.size != _terms(self, local.context.dimensions):
            raise ProtocolError(f"a request for the sums of {self.terms:,} terms")
        found = local.likelihood(self.variant, self.model, with_meat=not self.is_rough)
        counts = bool(rows), len(rows), rows.persons_count, problem.response(rows).sum()
        totals, upper = np.array([*counts, found.log_likelihood]), np.triu_indices(problem.size)
        # A total of sites' own means would weigh a site of one row like any other.
        own = found.own * (local.client in self.seating.alone)
        meat = found.meat[upper] * (not self.is_rough)  # a reply may not depend on earlier ones
        vectors = totals, found.score, found.information[upper], meat, own
        return [vector / max(len(rows.outcomes), 1) for vector in vectors], state

    def exposes(self, local: LocalStudy) -> bool:
        return _is_exposed(local, self.variant)

    def check(self, dimensions: Dimensions) -> None:
        if len(self.model) and self.model.dtype != dimensions.dtype:
            raise ProtocolError(f"a model of {self.model.dtype} numbers")


@dataclass(frozen=True, eq=False)
class FitQuery(Query):
    """A request for more sums of one fit, at the coefficients `model`."""

    works_on = LocalStudy

    model: Vector
    variant: Variant = field(default=MAIN, kw_only=True)

    def exposes(self, local: LocalStudy) -> bool:
        return _is_exposed(local, self.variant)


@operation
class SumLeverages(FitQuery):
    """Asks for the gradient of Firth's penalty, given the `inverse` of the pooled information."""

    reveals = "the gradient of Firth's penalty: sums over the rows of products of three terms"

    inverse: Vector

    @property
    def size(self) -> int:
        return len(self.model)

    def numbers(self, local: LocalStudy, site: Seat) -> list[int]:
        problem, rows = local.fit(self.variant, self.model)
        if not problem.task.penalty or len(self.inverse) != self.size**2:
            raise ProtocolError("a request for a penalty that the study does not have")
        weights = self.inverse.reshape(self.size, -1)
        with np.errstate(all="ignore"):
            return _numbers(problem.information_slope(self.model, weights, rows) / 2)


@operation
class SumResiduals(FitQuery):
    """Asks for the sums of 1, t and t² over the events, and then for two of their residuals.

    Those are the sum of Schoenfeld's residuals, and their sum when each is times its time t.
    """

    reveals = "the sums of the test of proportional hazards"

    @property
    def size(self) -> int:
        return 3 + 2 * len(self.model)

    def numbers(self, local: LocalStudy, site: Seat) -> list[int]:
        problem, rows = _cox(local, self.variant, self.model)
        with np.errstate(all="ignore"):
            sums = problem.residual_sums(self.model, rows)
        return [*power_sums(rows.offset[problem.is_event(rows)]), *_numbers(sums.ravel())]


@operation
class SumHazards(FitQuery):
    """Asks for the baseline hazard over the intervals between `edges`, to be read at some `ends`.

    `robfed_common.studies.baseline` says how.
    """

    reveals = "the baseline hazard of all sites together, at a few times"

    edges: Vector
    ends: tuple[int, ...]

    @property
    def size(self) -> int:
        return 2 * len(self.edges[1:])

    def numbers(self, local: LocalStudy, site: Seat) -> list[int]:
        problem, rows = _cox(local, self.variant, self.model)
        if len(self.ends) > MAX_READINGS:
            raise ProtocolError(f"a request for the baseline hazard at {len(self.ends):,} times")
        with np.errstate(all="ignore"):
            log_risks = np.nan_to_num(problem.log_risks(self.model, rows.features))
        data = rows.offset, problem.is_event(rows), log_risks
        return list(hazard_terms(*data, self.edges, self.ends, site))


@operation
class CountEvents(Census):
    """Tests the number of the model's events up to each of `times`, and since the one before."""

    works_on = LocalStudy

    times: tuple[float, ...]

    def counts(self, local: LocalStudy, site: Seat) -> Indices:
        problem, rows = _cox(local, MAIN)
        events = rows.offset[problem.is_event(rows)]
        return np.asarray(np.diff(events.searchsorted(self.times, "right"), prepend=0))


@operation
class FitAlone(FitQuery):
    """Asks for a site's own estimate of some terms, with its standard error.

    Each opening's cells are terms. The error is 0 where the site's rows give no estimate.
    """

    reveals = "the site's own estimates and standard errors, of covariates with no small count"

    openings: tuple[Opening, ...]
    uses_sandwich: bool

    @property
    def size(self) -> int:
        return 2 * sum(len(opening.cells) for opening in self.openings)

    def numbers(self, local: LocalStudy, site: Seat) -> list[int]:
        with np.errstate(all="ignore"):
            figures = self._own_figures(local)
        is_known = (np.abs(figures) < LARGEST_TERM).all(axis=1, keepdims=True)
        figures = np.where(is_known & site.is_alone, figures, 0)
        sent = (
            figure * (site.name not in each.without)
            for each in self.openings
            for figure in chosen(list(figures), each.cells)
        )
        return [number for figure in sent for number in _numbers(figure)]

    def exposes(self, local: LocalStudy) -> bool:
        problem, _ = local.fit(self.variant)
        sent = (each.cells for each in self.openings if local.client not in each.without)
        terms = (term for cells in sent for term in chosen(problem.design.terms, cells))
        return any(_is_exposed(local, self.variant, at) for at in {t.covariate for t in terms})

    def _own_figures(self, local: LocalStudy) -> Matrix:
        """Returns a row for each term, with its estimate and its error in the files' units."""
        problem, rows = local.fit(self.variant, self.model)
        has_few_clusters = rows.persons is not None and rows.persons_count < MIN_CLUSTERS
        found = None
        if len(rows) and not (self.uses_sandwich and has_few_clusters):
            likelihood = partial(local.likelihood, self.variant, with_meat=self.uses_sandwich)
            found = maximize(likelihood, self.model, problem.free)
        if found is None:
            return np.full((problem.size, 2), np.nan)
        sums, covariance, units = found.sums, found.inverse.matrix, problem.to_units
        if self.uses_sandwich:
            covariance = covariance @ sums.meat @ covariance
        elif problem.is_gaussian:
            squares = -2 * sums.log_likelihood - sums.score @ found.step
            covariance = (
                covariance * squares / (len(rows) - problem.size + found.inverse.null.shape[1])
            )
        estimates = found.estimates(units) + problem.in_units(np.zeros(problem.size))
        return np.column_stack([estimates, np.sqrt(np.vecdot(units @ covariance, units))])


def _cox(
    local: LocalStudy, variant: Variant, model: Vector | None = None
) -> tuple["Cox", "StudyRows"]:
    """Returns one fit's model and rows, or refuses the request unless it is a Cox model."""
    problem, rows = local.fit(variant, model)
    if problem.curves is None:
        raise ProtocolError("a request about hazards, in a study that has none")
    return cast("Cox", problem), rows


def _is_exposed(local: LocalStudy, variant: Variant, covariate: int | None = None) -> bool:
    cases, counts = local.fit(variant)[0].cases, local.case_counts(variant.model)
    tests = cases.exposures(local.min_count, is_total=True, covariate=covariate)
    return any(test.holds(counts) for test in tests)


def _numbers(vector: Vector) -> list[int]:
    if not is_usable(vector) or np.abs(vector).max(initial=0) >= LARGEST_TERM:
        raise ProtocolError("coefficients at which the model's sums are not finite")
    return from_floats(vector)
