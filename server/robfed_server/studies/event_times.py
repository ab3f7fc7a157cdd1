"""Finds the pooled rows' event times from masked totals, which tie no time to a site.

The events in an interval share one time if their variance is 0. Any other interval is split.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.protocol.pooled import Query
from robfed_common.protocol.prime_field import PRIME
from robfed_common.studies.operations import Intervals, SumEventTimes
from robfed_common.studies.survival import TIME_UNIT
from robfed_server.studies.sites import Sites, SpoiledError

MOST_PIECES, MAX_SPLITS, INTERVALS_AT_ONCE = 16, 60, 40_000

# Past so many different times, an interval stays whole if it has under that share of the events
# still to come. That moves no curve by as much as 0.001.
EXACT_TIMES, NEGLIGIBLE_SHARE = 20_000, 1e-4
MOST_INTERVALS = 1_000_000
MOST_EVENTS = 10**12


class Span(NamedTuple):
    """An interval of time in one group, which holds its start and not its end."""

    group: int
    start: float
    end: float


class _Events(NamedTuple):
    span: Span
    number: int
    mean: float
    deviation: float


def event_edges(sites: Sites, groups: int) -> list[Vector]:
    """Returns each group's event times or, where there are very many, times close around them."""
    found: list[_Events] = []
    spans = [Span(group, 0.0, np.inf) for group in range(groups)]
    for _ in range(MAX_SPLITS):
        sums = ask_spans(sites, SumEventTimes, spans, 3)
        found = sorted(
            [*found, *(_events(s, *each) for s, each in zip(spans, sums, strict=True) if each[0])]
        )
        wide = set(_to_split(found))
        found = [each for each in found if each not in wide]
        if len(found) + len(wide) > MOST_INTERVALS:
            break
        spans = [piece for each in sorted(wide) for piece in _pieces(each)]
        if not spans:
            edges: list[list[float]] = [[] for _ in range(groups)]
            for span, _, mean, deviation in found:
                edges[span.group] += [span.start, span.end] if deviation else [mean]
            return list(map(np.unique, edges))
    raise SpoiledError("The sites' sums of their event times cannot all be true.")


def ask_spans(
    sites: Sites, kind: Callable[[tuple[Intervals, ...]], Query], spans: Sequence[Span], size: int
) -> Iterator[list[int]]:
    """Yields the `size` totals of each span."""
    for first in range(0, len(spans), INTERVALS_AT_ONCE):
        grouped = groupby(spans[first : first + INTERVALS_AT_ONCE], lambda span: span.group)
        intervals = (Intervals(group, *list(zip(*own, strict=True))[1:]) for group, own in grouped)
        total = sites.total(kind(tuple(intervals)))
        for at in range(0, len(total), size):
            if total[at] > MOST_EVENTS:
                raise SpoiledError("The sites' counts of their events cannot all be true.")
            yield total[at : at + size]


def _events(span: Span, number: int, total: int, squares: int) -> _Events:
    variance = min(max(number * squares - total**2, 0), PRIME) / number**2
    return _Events(span, number, total / number * TIME_UNIT, variance**0.5 * TIME_UNIT)


def _to_split(found: Sequence[_Events]) -> Iterator[_Events]:
    share = NEGLIGIBLE_SHARE * (len(found) > EXACT_TIMES)
    for _, own in groupby(reversed(found), lambda each: each.span.group):
        to_come = 0
        for each in own:
            if each.deviation and each.number > share * to_come:
                yield each
            to_come += each.number


def _pieces(events: _Events) -> Iterator[Span]:
    (group, start, end), count = events.span, min(events.number, MOST_PIECES) // 2
    # The mean is among the cuts, and lies between two of the times.
    cuts = events.mean + 2 * events.deviation * np.arange(1 - count, count) / count
    edges = [start, *np.unique(cuts[(cuts > start) & (cuts < end)]).tolist(), end]
    return (Span(group, *each) for each in pairwise(edges))
