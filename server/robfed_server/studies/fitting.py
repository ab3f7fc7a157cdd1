"""Collects a regression's sums, as one total or from each site that may give its own."""

from collections.abc import Mapping
from typing import cast

from robfed_common.arrays import Vector, is_usable
from robfed_common.data.spelling import listing
from robfed_common.errors import InputError
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.prime_field import to_floats
from robfed_common.studies.operations import CountCases, LikelihoodSums
from robfed_common.studies.regression import Regression
from robfed_common.studies.settings import RegressionSettings
from robfed_server.plan import Plan
from robfed_server.studies.clearance import covered, passing
from robfed_server.studies.estimates import REST, RegressionFit
from robfed_server.studies.limits import check_levels, check_totals
from robfed_server.studies.sites import Sites, Team
from robfed_server.studies.sums import Sums
from robfed_server.transport.base import QuorumLostError


class Fitting:
    """Checks what the model's sums would show, and then asks for them.

    `cleared` are the sites that may give their own, and `rest` gives one total. Against liars, the
    other sites are left out if even their total would show a few rows.
    """

    def __init__(
        self, sites: Sites, problem: Regression, plan: Plan, dimensions: Dimensions
    ) -> None:
        self._sites, self._problem, self._dimensions = sites, problem, dimensions
        default = "sandwich" if plan.data.group else "model"
        self._uses_sandwich = (cast(RegressionSettings, plan.task).errors or default) == "sandwich"
        self.is_clustered = bool(plan.data.group)
        if not sites.max_byzantine:
            check_totals(sites, problem, is_clustered=self.is_clustered and self._uses_sandwich)
        self.warnings = check_levels(sites, problem, plan.data)
        topics = [problem.cases.exposures(sites.min_count, is_total=False)]
        if len(sites.names) == 1:  # its own sums are the total
            passed = cleared = [list(sites.names)]
        else:
            cleared = covered(
                sites, CountCases, topics, passed := passing(sites, CountCases, topics)
            )
        self.cleared = cleared[0]
        self.rest: Team = tuple(name for name in sites.names if name not in self.cleared)
        self.left_out: Team = ()
        if sites.max_byzantine and len(self.cleared) + bool(self.rest) <= 2 * sites.max_byzantine:
            self.cleared, self.rest = sorted(passed[0]), ()
            self.left_out = tuple(name for name in sites.names if name not in self.cleared)
            self._check_majority()
            sites.keep(self.cleared)

    def pooled(self, coefficients: Vector, model: Vector) -> RegressionFit:
        """Returns the fit at `model`, from one total."""
        request = LikelihoodSums(model)
        total = self._sites.total(request, sum(request.reply_sizes(self._dimensions).values()))
        return self._fit(coefficients, {REST: total})

    def by_site(self, coefficients: Vector, model: Vector) -> RegressionFit:
        """Returns the fit at `model`, from the cleared sites' sums and the others' total."""
        request, present = LikelihoodSums(model), self._sites.names
        teams: dict[Team, str] = {(name,): name for name in self.cleared if name in present}
        teams |= {self.rest: REST} if self.rest and set(self.rest) <= set(present) else {}
        size = sum(request.reply_sizes(self._dimensions).values())
        totals = self._sites.totals(request, list(teams), size)
        return self._fit(coefficients, {teams[team]: total for team, total in totals.items()})

    def names(self, fit: RegressionFit) -> list[str]:
        """Returns the sites whose rows are in a fit."""
        if list(fit.sites) == [REST]:
            return list(self._sites.names)
        return sorted({*fit.sites, *(self.rest if REST in fit.sites else ())} - {REST})

    def _fit(self, coefficients: Vector, totals: Mapping[str, list[int]]) -> RegressionFit:
        vectors = {name: to_floats(total) for name, total in totals.items()}
        sums = {
            n: Sums.of(each, self._problem.size) for n, each in vectors.items() if is_usable(each)
        }
        if len(sums) <= 2 * self._sites.max_byzantine:
            raise QuorumLostError(f"Too few sites give usable sums: {listing(sums) or 'none'}.")
        return RegressionFit(self._problem, coefficients, sums, self._uses_sandwich)

    def _check_majority(self) -> None:
        if len(self.cleared) <= 2 * (liars := self._sites.max_byzantine):
            raise InputError(
                f"defense.max_byzantine = {liars} needs the own sums of {2 * liars + 1} sites, and "
                f"those of {listing(self.left_out)} would show a few rows. Lower it, or merge rare "
                "levels with data.recode."
            )
