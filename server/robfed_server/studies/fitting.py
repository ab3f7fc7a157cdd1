"""Collects a regression's sums, as one total or from each site that may give its own."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Self, cast

import numpy as np

from robfed_common.arrays import Matrix, Vector, is_usable
from robfed_common.data.spelling import listing
from robfed_common.errors import InputError
from robfed_common.protocol.prime_field import to_floats
from robfed_common.studies.fit_operations import CountCases, LikelihoodSums, SumLeverages
from robfed_common.studies.inverse import Inverse
from robfed_common.studies.local import Variant
from robfed_common.studies.regression import Regression
from robfed_common.tasks.context import RunContext
from robfed_server.plan import Plan
from robfed_server.studies.clearance import covered, passing
from robfed_server.studies.estimates import REST, RegressionFit
from robfed_server.studies.limits import check_levels, check_totals
from robfed_server.studies.sites import Sites, Team
from robfed_server.studies.sums import Sums
from robfed_server.transport.base import QuorumLostError


class Fitting:
    """Checks what the sums of one of the model's variants would show, and then asks for them.

    `cleared` are the sites that may give their own, and `rest` gives one total. Against liars, the
    other sites are `left_out` if even their total would show a few rows.
    """

    def __init__(self, sites: Sites, context: RunContext, plan: Plan, model: int = 0) -> None:
        self.sites, self._dimensions, self._variant = sites, context.dimensions, Variant(model)
        self.problem = problem = cast(Regression, context.predictor).variants[model]
        default = "sandwich" if plan.data.group else "model"
        self._uses_sandwich = (problem.task.errors or default) == "sandwich"
        self._latest: dict[tuple[bytes, Team], list[int]] = {}
        self.is_clustered = bool(plan.data.group)
        if not sites.max_byzantine:
            is_clustered = self.is_clustered and self._uses_sandwich
            check_totals(sites, problem, self._variant, is_clustered=is_clustered)
        self.warnings = [] if model else check_levels(sites, problem, plan.data)
        topics = [list(problem.cases.exposures(sites.min_count, is_total=False))]
        if sites.max_byzantine:  # a site's own sums are then read in the subgroups' fits too
            topics[0] += chain(*problem.cases.gap_tests(sites.min_count, is_total=False))
        ask = partial(CountCases, variant=self._variant)
        if len(sites.names) == 1:  # its own sums are the total
            passed = cleared = [list(sites.names)]
        elif model and not sites.max_byzantine:  # nothing needs a site's own
            passed = cleared = [[]]
        else:
            cleared = covered(sites, ask, topics, passed := passing(sites, ask, topics))
        self.cleared = cleared[0]
        self.rest: Team = tuple(name for name in sites.names if name not in self.cleared)
        self.left_out: Team = ()
        if sites.max_byzantine and len(self.cleared) + bool(self.rest) <= 2 * sites.max_byzantine:
            self.cleared, self.rest = sorted(passed[0]), ()
            self.left_out = tuple(name for name in sites.names if name not in self.cleared)
            self._check_majority()

    def absorb_subgroup(self) -> None:
        """Holds at 0 each term of the subgroup that follows from the other covariates or the site.

        One that follows only with the exposure's terms stays free, so that the fit is refused as
        collinear. Otherwise a level with one arm would have its own effect given as the exposure's.
        """
        self.problem = problem = copy(self.problem)
        exposure, subgroup = problem.exposure, problem.subgroup
        if exposure and subgroup and not self.sites.max_byzantine:
            first = self.pooled(np.zeros(problem.size), np.zeros(0), is_rough=True).pooled
            adjusters = np.ones(problem.size)
            adjusters[problem.places(exposure) + problem.places(exposure, subgroup)] = 0
            for place in problem.places(subgroup):
                inverse = Inverse.of(first.information, problem.free * adjusters)
                if not inverse.determines(np.eye(problem.size)[[place]]):
                    problem.absorbed += (place,)

    def imputed(self, imputation: int) -> Self:
        """Returns the fitting of the same model to another imputation."""
        other = copy(self)
        other._variant = replace(self._variant, imputation=imputation)
        return other

    def pooled(
        self, coefficients: Vector, model: Vector, *, is_rough: bool = False
    ) -> RegressionFit:
        """Returns the fit at `model`, from one total. If it `is_rough`, it has no sandwich."""
        request, size = self._request(model)
        request = replace(request, is_rough=is_rough)
        # A subgroup's first sums serve both to absorb its terms and to take the first step.
        if (asked := (request.digest, self.sites.names)) not in self._latest:
            self._latest = {asked: self.sites.total(request, size)}
        return self._fit(coefficients, {REST: self._latest[asked]})

    def by_site(self, coefficients: Vector, model: Vector) -> RegressionFit:
        """Returns the fit at `model`, from the cleared sites' sums and the others' total."""
        (request, size), present = self._request(model), self.sites.names
        teams: dict[Team, str] = {(name,): name for name in self.cleared if name in present}
        teams |= {self.rest: REST} if self.rest and set(self.rest) <= set(present) else {}
        totals = self.sites.totals(request, list(teams), size)
        return self._fit(coefficients, {teams[team]: total for team, total in totals.items()})

    def penalty_slope(self, model: Vector, inverse: Matrix) -> Vector:
        """Returns the gradient of Firth's penalty, given the inverse of the pooled information."""
        request = SumLeverages(model, inverse.ravel(), variant=self._variant)
        return to_floats(self.sites.total(request))

    def names(self, fit: RegressionFit) -> list[str]:
        """Returns the sites whose rows are in a fit."""
        if list(fit.sites) == [REST]:
            return list(self.sites.names)
        return sorted({*fit.sites, *(self.rest if REST in fit.sites else ())} - {REST})

    def _request(self, model: Vector) -> tuple[LikelihoodSums, int]:
        request = LikelihoodSums(model, self._variant, self.problem.size)
        return request, sum(request.reply_sizes(self._dimensions).values())

    def _fit(self, coefficients: Vector, totals: Mapping[str, list[int]]) -> RegressionFit:
        vectors = {name: to_floats(total) for name, total in totals.items()}
        sums = {
            n: Sums.of(each, self.problem.size) for n, each in vectors.items() if is_usable(each)
        }
        if len(sums) <= 2 * self.sites.max_byzantine:
            raise QuorumLostError(f"Too few sites give usable sums: {listing(sums) or 'none'}.")
        return RegressionFit(self.problem, coefficients, sums, self._uses_sandwich)

    def _check_majority(self) -> None:
        if len(self.cleared) <= 2 * (liars := self.sites.max_byzantine):
            raise InputError(
                f"defense.max_byzantine = {liars} needs the own sums of {2 * liars + 1} sites, and "
                f"those of {listing(self.left_out)} would show a few rows. Lower it, or merge rare "
                "levels with data.recode."
            )
