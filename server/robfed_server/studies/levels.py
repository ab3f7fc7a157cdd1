"""Finds the levels that are rare at each site, and so are in no profile, but count overall."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from robfed_common.data.spelling import quote
from robfed_common.errors import InputError
from robfed_common.studies.census import RangeTest
from robfed_common.studies.survey import CountLevels, NameLevels, Unnamed
from robfed_server.studies.sites import Sites

FIRST_SLOTS, MOST_SLOTS, MAX_TRIES = 256, 16_384, 12

# So many levels, each of fewer persons than that, are taken for identifiers.
MANY_LEVELS, FEW_PERSONS = 30, 10

# An error names the levels that are rare overall, if there are no more than so many.
MOST_NAMED = 3


class Levels(NamedTuple):
    """A column's levels. The `rare` ones are only counted, and lie in those `slots`."""

    common: tuple[str, ...]
    unnamed: Unnamed
    rare: tuple[int, ...]

    def rare_names(self, sites: Sites) -> list[str]:
        if len(self.rare) > MOST_NAMED:
            return []
        request = NameLevels(self.unnamed, self.rare)
        return sorted(filter(None, request.names(sites.total(request))))


def find_levels(sites: Sites, column: str, title: str, known: Sequence[str]) -> Levels:
    """Returns a column's levels. Those that share a slot are found on a later try."""
    unnamed = Unnamed(column, tuple(known), FIRST_SLOTS)
    for _ in range(MAX_TRIES):
        ranges = (0, 1), (1, sites.min_count), (sites.min_count, FEW_PERSONS)
        slots = range(unnamed.slots)
        tests = tuple(RangeTest((slot,), *each) for each in ranges for slot in slots)
        verdicts = sites.holds(CountLevels(tests, unnamed))
        empty, rare, light = (
            set(compress(slots, verdicts[at * len(slots) :])) for at in range(len(ranges))
        )
        if len(rare | light) >= MANY_LEVELS:
            break
        if 2 * len(empty) < len(slots):  # too crowded to tell identifiers by
            if 4 * unnamed.slots > MOST_SLOTS:
                break
            unnamed = Unnamed(column, unnamed.known, 4 * unnamed.slots)
            continue
        request = NameLevels(unnamed, tuple(sorted({*slots} - empty - rare)))
        names = list(request.names(sites.total(request))) if request.size else []
        found = (*unnamed.known, *filter(None, names))
        if all(names):
            return Levels(found, Unnamed(column, found, unnamed.slots), tuple(sorted(rare)))
        unnamed = Unnamed(column, found, unnamed.slots + 1)
    raise InputError(
        f"Column {quote(title)} could identify people: it has many levels of under {FEW_PERSONS} "
        "persons each. Leave it out with data.ignore, or merge levels with data.recode. If it says "
        "who a row's person is, name it in data.group."
    )
