"""A Cox model's baseline hazard, and the test that its hazards are proportional."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import chdtrc

from robfed_common.arrays import Vector
from robfed_common.errors import InputError
from robfed_common.protocol.prime_field import to_floats
from robfed_common.studies.baseline import cumulative_hazards
from robfed_common.studies.fit_operations import SumHazards, SumResiduals
from robfed_common.studies.local import Variant
from robfed_common.studies.moments import Moments
from robfed_common.studies.regression import Cox
from robfed_server.studies.curves import PooledCurves
from robfed_server.studies.estimates import RegressionFit
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import BaselinePoint, HazardsTest, StudySummary

# The hazard is read only after so many more events. Its rise at a single one gives the total risk
# of those at risk, and two of those give a person's risk score.
FEWEST_EVENTS = 10
MOST_EDGES = 50_000

GLOBAL = "(all terms)"


def hazards_tests(sites: Sites, fit: RegressionFit) -> Iterator[HazardsTest]:
    """Yields the test of each term, and then of all, for a trend in its effect over time.

    It is Grambsch and Therneau's (1994), on the scaled Schoenfeld residuals against time itself.
    """
    total = sites.total(SumResiduals(fit.optimum))
    (_, mean, variance), sums = Moments.of(total[:3]), to_floats(total[3:]).reshape(2, -1)
    trend, covariance = sums[1] - mean * sums[0], fit.inverse.matrix
    scaled, spread = covariance @ trend, variance if variance > (1e-7 * mean) ** 2 else np.nan
    statistics = [*(scaled**2 / covariance.diagonal()), trend @ scaled]
    for term, statistic in zip([*fit.names, GLOBAL], np.divide(statistics, spread), strict=True):
        freedom = len(trend) if term == GLOBAL else 1
        p_value = chdtrc(freedom, statistic)
        yield HazardsTest(term=term, chi_squared=statistic, df=freedom, p_value=p_value)


def add_baseline(
    results: StudySummary, sites: Sites, problem: Cox, curves: PooledCurves, coefficients: Vector
) -> float:
    """Adds the table of the baseline hazard, and returns its value at the horizon."""
    if not (curves.at_risk(horizon := problem.horizon) and curves.events_by(horizon)):
        if problem.task.horizon and not sites.max_byzantine:
            fault = "had the event by" if curves.at_risk(horizon) else "was followed as far as"
            raise InputError(f"Nobody {fault} task.horizon = {horizon:g}. Choose another time.")
        return 0.0
    times = _readable_times(curves, horizon, sites.min_count)
    hazards = baseline_hazards(sites, problem, curves, coefficients, times)
    results.horizon, results.centres = horizon, problem.design.centres
    results.tables.baseline_hazard = [
        BaselinePoint(time=time, cumulative_hazard=hazard, survival=np.exp(-hazard))
        for time, hazard in zip(times, hazards, strict=True)
    ]
    return float(hazards[times.index(horizon)])


def _readable_times(curves: PooledCurves, horizon: float, min_count: int) -> list[float]:
    """Returns the horizon, with those of the curves' times that have enough events between them."""
    fewest, kept = max(FEWEST_EVENTS, min_count), [horizon]
    reached = [time for time in curves.shown.tolist() if curves.at_risk(time)]
    for time in reversed([each for each in reached if each < horizon]):
        if fewest <= curves.events_by(time) <= curves.events_by(kept[0]) - fewest:
            kept.insert(0, time)
    for time in reached:
        if curves.events_by(time) >= curves.events_by(kept[-1]) + fewest:
            kept.append(time)
    return kept


def baseline_hazards(
    sites: Sites, problem: Cox, curves: PooledCurves, coefficients: Vector, times: Sequence[float]
) -> Vector:
    """Returns Breslow's cumulative hazard of the pooled rows, as a mean over the imputations."""
    ends, events = np.nextafter(times, np.inf), curves.event_times
    events = events[events < ends[-1]]
    edges = np.union1d(events[:: 1 + len(events) // MOST_EDGES], [0, *ends])
    places = tuple(edges.searchsorted(ends).tolist())
    requests = (
        SumHazards(coefficients, edges, places, variant=Variant(0, imputation))
        for imputation in range(problem.imputations)
    )
    return np.asarray(np.mean([cumulative_hazards(sites.total(r), places) for r in requests], 0))
