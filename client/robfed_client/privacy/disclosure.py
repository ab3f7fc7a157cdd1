"""Disclosure control: what a site takes out of its rows before anything is computed from them."""

import re
from dataclasses import replace

import numpy as np

from robfed_common.data.facts import Inspection
from robfed_common.data.records import MISSING, Categorical, Column, Records, is_present
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import quote

# This is the `min_count` of new kits. The check of the data observes it whatever a kit says.
MIN_COUNT = 3

_PERSONAL = re.compile(
    r"((patient|first|last|full|given|family|sur|fore)[ _.-]?)?name|e?[ _.-]?mail|(tele)?phone"
    r"|address|ssn|mrn|nhs[ _.-]?(no|number)|(patient|person|subject)[ _.-]?(id|no|number)?",
    re.IGNORECASE,
)


def withhold(shard: Shard, min_count: int, *, by_name_only: bool) -> tuple[Shard, list[str]]:
    """Blanks the cells that could identify people: whole columns, and rare categories.

    Returns the new shard, and a notice for each column that lost cells.

    Under differential privacy one row must not decide another's features, so only the columns'
    names count there.
    """
    if not isinstance(table := shard.train.features, dict):
        return shard, []
    kept: dict[str, set[str]] = {}
    notices = []
    for name, column in table.items():
        if is_personal(name) or (not by_name_only and identifies(column, min_count)):
            kept[name] = set()
            notices.append(f"Column {quote(name)} could identify people, and stays at this site.")
        elif isinstance(column, Categorical) and not by_name_only:
            counts = column.counts()
            if rare := np.count_nonzero((counts > 0) & (counts < min_count)):
                kept[name] = {column.values[at] for at in np.flatnonzero(counts >= min_count)}
                notices.append(
                    f"Column {quote(name)}: categories that fewer than {min_count} rows hold "
                    f"({rare:,} of them) stay at this site, and count as missing."
                )

    def without(records: Records) -> Records:
        own = dict(records.features)
        own |= {name: _only(own[name], values) for name, values in kept.items() if name in own}
        facts = {
            name: each for name, each in records.inspection.columns.items() if name not in kept
        }
        inspection = replace(records.inspection, columns=facts)
        inspection = inspection if min_count <= MIN_COUNT else Inspection()
        return replace(records, features=own, inspection=inspection)

    others = (each and without(each) for each in (shard.validation, shard.held_out))
    return Shard(without(shard.train), *others), notices


def is_personal(name: str) -> bool:
    """Returns whether a column's name says that it identifies people."""
    return bool(_PERSONAL.fullmatch(name))


def identifies(column: Column, min_count: int) -> bool:
    """Returns whether a column could identify people.

    It could if it has too few values to hide one in their mean, or many categories of a few rows
    each.
    """
    present = np.count_nonzero(is_present(column))
    categories = np.count_nonzero(column.counts()) if isinstance(column, Categorical) else 0
    return bool(0 < present < min_count or (categories >= 30 and present < 10 * categories))


def _only(column: Column, values: set[str]) -> Column:
    if not isinstance(column, Categorical):
        return np.full(len(column), np.nan)
    places = [at if value in values else MISSING for at, value in enumerate(column.values)]
    return Categorical(column.recoded(places), column.values)
