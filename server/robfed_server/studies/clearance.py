"""Which sites' own figures may be read.

A site's may if its own counts pass some tests, and those of all the withheld sites together do too.
Otherwise, subtracting it from the total would give a withheld figure back.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeAlias

from robfed_common.studies.census import Census, RangeTest
from robfed_server.studies.sites import Sites, SpoiledError

# The tests for one set of figures, which may be read if none holds.
Topic: TypeAlias = Sequence[RangeTest]
Ask: TypeAlias = Callable[[tuple[RangeTest, ...]], Census]

# How often a further site is withheld to cover the others, before all are.
MAX_COVERS = 3


def passing(sites: Sites, ask: Ask, topics: Sequence[Topic]) -> list[list[str]]:
    """Returns, for each topic, the sites whose own counts pass, with the smallest first."""
    census = ask(tuple(replace(t, topic=at) for at, topic in enumerate(topics, 1) for t in topic))
    names = sorted(sites.names, key=sites.size)
    if not census.size:
        return [list(names) for _ in topics]
    totals = sites.totals(census, [(name,) for name in sites.names])
    passed = {name: _passed(census.verdicts(total), topics) for (name,), total in totals.items()}
    return [[n for n in names if n in passed and passed[n][at]] for at in range(len(topics))]


def covered(
    sites: Sites, ask: Ask, topics: Sequence[Topic], passed: Sequence[Sequence[str]]
) -> list[list[str]]:
    """Returns, for each topic, those of the sites that have passed whose figures may be read."""
    cleared = [list(names) for names in passed]
    waiting = [at for at, names in enumerate(cleared) if 0 < len(names) < len(sites.names)]
    for _ in range(1 + MAX_COVERS):
        if not waiting:
            break
        without = {at: sites.clients(cleared[at]) for at in waiting}
        # Two sites with at most 2 each must not add up to 4, which would give both counts away.
        failed = {at: min(len(sites.names) - len(passed[at]), MAX_COVERS) for at in waiting}
        tests = (
            replace(test, without=without[at], high=_widened(test, failed[at], sites.min_count))
            for at in waiting
            for test in topics[at]
        )
        # Against liars, the cleared sites stay out, so that they cannot spoil the others' test.
        is_idle = (all(name in cleared[at] for at in waiting) for name in sites.names)
        team = tuple(n for n, idle in zip(sites.names, is_idle, strict=True) if not idle)
        try:
            verdicts = sites.holds(ask(tuple(tests)), team if sites.max_byzantine else ())
        except SpoiledError:
            break
        is_safe = _passed(iter(verdicts), [topics[at] for at in waiting])
        waiting = [at for at, safe in zip(waiting, is_safe, strict=True) if not safe]
        for at in waiting:
            del cleared[at][0]
        waiting = [at for at in waiting if cleared[at]]
    return [[] if at in waiting else sorted(names) for at, names in enumerate(cleared)]


def _widened(test: RangeTest, sites: int, min_count: int) -> int:
    return (min_count - 1) * sites + 1 if test.high == min_count else test.high


def _passed(verdicts: Iterator[bool], topics: Sequence[Topic]) -> list[bool]:
    return [not any(list(islice(verdicts, len(topic)))) for topic in topics]
