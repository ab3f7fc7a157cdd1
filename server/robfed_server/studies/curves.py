"""Kaplan–Meier curves, their medians and the log-rank test, from the pooled rows' counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import cast

import numpy as np
from scipy.special import chdtrc, ndtri

from robfed_common.arrays import Matrix, Vector
from robfed_common.protocol.prime_field import to_floats
from robfed_common.studies.analysis import Analysis, Curves
from robfed_common.studies.operations import CountExits, LogRank
from robfed_common.studies.regression import Cox
from robfed_common.studies.survival import without_round_off
from robfed_server.studies.event_times import Span, ask_spans, event_edges
from robfed_server.studies.robust import ALPHA
from robfed_server.studies.sites import Sites
from robfed_server.studies.summary import LogRankGroup, SurvivalStep


class PooledCurves:
    """The pooled rows' counts at each event time, in each group."""

    def __init__(self, sites: Sites, problem: Analysis) -> None:
        curves, horizons, with_others = cast(Curves, problem.curves), [], False
        if isinstance(problem, Cox):  # its baseline hazard needs the times of all its rows' events
            horizons = [problem.horizon]
            with_others = curves.by is not None and curves.by.name not in problem.design.columns
        self.groups, self.shown = curves.groups, without_round_off(curves.times)
        found = event_edges(sites, len(self.groups) + with_others)
        self.event_times = np.unique(np.concatenate(found))
        fixed = [0, *horizons, *self.shown, *np.nextafter(self.shown, np.inf), np.inf]
        edges = [np.union1d(each, fixed) for each in found[: len(self.groups)]]
        spans = [Span(at, *each) for at, own in enumerate(edges) for each in pairwise(own.tolist())]
        exits = ask_spans(sites, CountExits, spans, 2)
        self.each = [
            _Curve(own[:-1], *np.array(list(islice(exits, len(own) - 1)), float).T) for own in edges
        ]

    def events_by(self, time: float) -> float:
        return sum(float(curve.events[curve.starts <= time].sum()) for curve in self.each)

    def at_risk(self, time: float) -> float:
        """Returns how many were followed to the horizon, or to one of the times that are shown."""
        return sum(c.at_risk[c.starts.searchsorted(time, "right") - 1] for c in self.each)


def survival_tables(
    sites: Sites, curves: PooledCurves, *, keeps_unreached: bool
) -> tuple[list[SurvivalStep], list[LogRankGroup]]:
    """Returns the table of curves, and that of the groups, which has the log-rank test."""
    count, found = len(curves.groups), curves.each
    steps = [
        step
        for name, curve in zip(curves.groups, found, strict=True)
        for step in curve.steps(name, curves.shown)
        if keeps_unreached or step.at_risk or step.events or step.censored
    ]
    # Stratified by site, since each site ranks only its own times.
    sums = to_floats(sites.total(LogRank(count)))
    excess, variance = sums[:count], sums[count:].reshape(count, count)
    freedom = np.linalg.matrix_rank(variance, rtol=1e-10, tol=None)
    statistic = excess @ np.linalg.pinv(variance, rtol=1e-10) @ excess if freedom else np.nan
    test = {"chi_squared": statistic, "df": freedom, "p_value": chdtrc(freedom, statistic)}
    return steps, [
        LogRankGroup(
            group=name,
            rows=round(curve.at_risk[0]),
            excess_events=more,
            withheld=0,
            events=round(curve.events.sum()),
            **test,
            **dict(zip(("median", "median_lower", "median_upper"), curve.medians(), strict=True)),
        )
        for name, curve, more in zip(curves.groups, found, excess, strict=True)
    ]


@dataclass(frozen=True)
class _Curve:
    """One group's counts in the intervals from each of `starts`. Events happen at the start."""

    starts: Vector
    censored: Vector
    events: Vector

    @cached_property
    def at_risk(self) -> Vector:
        return np.asarray((self.censored + self.events)[::-1].cumsum()[::-1])

    @cached_property
    def bands(self) -> Matrix:
        """Survival after each interval, and its log-log limits by Greenwood's variance."""
        at_risk = self.at_risk.clip(1)
        logarithm = np.cumsum(np.log(at_risk - self.events) - np.log(at_risk))
        variance = np.cumsum(self.events / (at_risk * (at_risk - self.events)))
        spread = np.nan_to_num(np.sqrt(variance) / logarithm)  # 0 where survival is 1 or 0
        sides = np.array([[0], [1], [-1]]) * ndtri(ALPHA / 2)
        return np.asarray(np.exp(logarithm * np.exp(sides * spread)))

    def medians(self) -> Iterator[float]:
        """Yields the first time at which survival, and then each limit, is down to a half."""
        return (self.starts[np.argmax(b <= 0.5)] if b[-1] <= 0.5 else np.nan for b in self.bands)

    def steps(self, group: str, times: Vector) -> Iterator[SurvivalStep]:
        places = self.starts.searchsorted(times)
        since = [np.diff(each.cumsum()[places], prepend=0) for each in (self.events, self.censored)]
        for time, at, events, censored in zip(times, places, *since, strict=True):
            survival, lower, upper = self.bands[:, at] if self.at_risk[at] else (np.nan,) * 3
            yield SurvivalStep(
                group=group,
                time=time,
                at_risk=round(self.at_risk[at]),
                events=round(events),
                censored=round(censored),
                survival=survival,
                lower=lower,
                upper=upper,
            )
