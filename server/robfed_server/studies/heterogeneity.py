"""Each site's own converged estimates, and how much they differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from robfed_common.protocol.prime_field import to_floats
from robfed_common.studies.fit_operations import CountCases, FitAlone
from robfed_common.studies.operations import Opening
from robfed_server.run.random_effects import random_effects
from robfed_server.studies.clearance import covered, passing
from robfed_server.studies.estimates import RegressionFit
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import Heterogeneity, SiteEstimate, StudySummary


def add_heterogeneity(results: StudySummary, sites: Sites, fit: RegressionFit) -> None:
    """Adds the sites' own estimates and, unless a liar could move them, their meta-analysis."""
    if len(sites.names) > 1 and not sites.are_groups:
        results.tables.site_estimates = own = list(_site_estimates(sites, fit))
        results.tables.heterogeneity = [] if sites.max_byzantine else list(_by_term(fit.names, own))


def _site_estimates(sites: Sites, fit: RegressionFit) -> Iterator[SiteEstimate]:
    """Yields the estimates that each site may give.

    Those of a covariate can show its counts, so they are cleared as the counts would be. A site
    with a rare level of one covariate still gives its estimates of the others.
    """
    problem, terms = fit.problem, defaultdict(list)
    for place in np.flatnonzero(problem.free).tolist():
        terms[problem.design.terms[place].covariate].append(place)
    topics = [problem.cases.exposures(sites.min_count, is_total=False, covariate=c) for c in terms]
    cleared = covered(sites, CountCases, topics, passing(sites, CountCases, topics))
    openings = tuple(
        Opening(tuple(places), tuple(name for name in sites.names if name not in names))
        for places, names in zip(terms.values(), cleared, strict=True)
    )
    if not (teams := [(name,) for name in sorted(set().union(*cleared))]):
        return
    request = FitAlone(fit.coefficients, openings, fit.uses_sandwich)
    asked = [(place, opening.without) for opening in openings for place in opening.cells]
    for (site,), total in sites.totals(request, teams).items():
        figures = to_floats(total).reshape(-1, 2)
        for (place, without), (estimate, error) in zip(asked, figures, strict=True):
            if error > 0 and site not in without:
                term = fit.names[place]
                yield SiteEstimate(site=site, term=term, estimate=estimate, std_error=error)


def _by_term(terms: Sequence[str], own: Sequence[SiteEstimate]) -> Iterator[Heterogeneity]:
    """Yields a row for each term that two sites or more estimate."""
    figures = defaultdict(list)
    for row in own:
        figures[row.term].append((row.estimate, row.std_error))
    for term in terms:
        if len(figures[term]) > 1:
            yield Heterogeneity(term=term, **random_effects(*np.array(figures[term]).T).written())
