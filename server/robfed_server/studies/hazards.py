"""A Cox model's baseline hazard, and the test that its hazards are proportional."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import chdtrc

from robfed_common.arrays import Vector
from robfed_common.errors import InputError
from robfed_common.protocol.prime_field import to_floats
from robfed_common.studies.baseline import MAX_READINGS, cumulative_hazards
from robfed_common.studies.census import RangeTest
from robfed_common.studies.fit_operations import CountEvents, SumHazards, SumResiduals
from robfed_common.studies.local import Variant
from robfed_common.studies.moments import Moments
from robfed_common.studies.regression import Cox
from robfed_server.studies.curves import PooledCurves
from robfed_server.studies.estimates import RegressionFit
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import BaselinePoint, HazardsTest, StudySummary

# The hazard is read only after so many more events. Its rise at a single one gives the total risk
# of those at risk, and two of those give a person's risk score.
FEWEST_EVENTS = 5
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
    """Adds the table of the baseline hazard, and returns its value at the horizon, or else 0."""
    horizon = problem.horizon
    if not curves.at_risk(horizon):
        return _without_baseline(results, sites, problem, "Nobody was followed as far as")
    if any(sites.holds(CountEvents((RangeTest((0,), 0, 1),), (horizon,)))):
        return _without_baseline(results, sites, problem, "Nobody in the model had the event by")
    times = _readable_times(sites, curves, horizon)
    hazards = baseline_hazards(sites, problem, curves, coefficients, times)
    if np.isnan(at_horizon := hazards[times.index(horizon)]):
        fault = "A site lies, or data.scales is far from the rows. There is no usable hazard by"
        return _without_baseline(results, sites, problem, fault)
    results.horizon, results.centres = horizon, problem.design.centres
    results.tables.baseline_hazard = [
        BaselinePoint(time=time, cumulative_hazard=hazard, survival=np.exp(-hazard))
        for time, hazard in zip(times, hazards, strict=True)
    ]
    return float(at_horizon)


def _without_baseline(results: StudySummary, sites: Sites, problem: Cox, fault: str) -> float:
    """Refuses a horizon that the user chose, unless a liar may be at fault. Otherwise it warns."""
    message = f"{fault} task.horizon = {problem.horizon:g}, so the model can predict no risk."
    if problem.task.horizon and not sites.max_byzantine:
        raise InputError(message)
    results.warnings.append(message)
    return 0.0


def _readable_times(sites: Sites, curves: PooledCurves, horizon: float) -> list[float]:
    """Returns the horizon, with some of the curves' times that have enough events between them.

    The curves count all rows' events, and the model may have far fewer.
    """
    fewest = max(FEWEST_EVENTS, sites.min_count)
    spacing = max(2 * fewest, curves.events_by(np.inf) / (MAX_READINGS - 1))
    while len(times := _spaced(curves, horizon, spacing)) > 1:
        census = CountEvents((RangeTest(tuple(range(len(times))), 0, fewest),), tuple(times))
        if not any(sites.holds(census)):
            break
        spacing *= 2
    return times


def _spaced(curves: PooledCurves, horizon: float, spacing: float) -> list[float]:
    reached, kept = [time for time in curves.shown.tolist() if curves.at_risk(time)], [horizon]
    for time in reversed([each for each in reached if each < horizon]):
        if spacing <= curves.events_by(time) <= curves.events_by(kept[0]) - spacing:
            kept.insert(0, time)
    for time in reached:
        if curves.events_by(time) >= curves.events_by(kept[-1]) + spacing:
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
