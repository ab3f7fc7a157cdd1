"""Disclosure control: what a site takes out of its rows before anything is computed from them."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from robfed_client.privacy.redaction import has_few_apart
from robfed_common.arrays import Indices
from robfed_common.data.facts import Inspection
from robfed_common.data.persons import count_holders, holders_by_value, persons_of
from robfed_common.data.records import MISSING, Categorical, Column, Records, is_present
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import listing, quote

# This is the `min_count` of new kits. The check of the data observes it whatever a kit says.
MIN_COUNT = 3

_Change: TypeAlias = Callable[[Column], Column]

_PERSONAL = re.compile(
    r"((patient|first|last|full|given|family|sur|fore)[ _.-]?)?name|e?[ _.-]?mail|(tele)?phone"
    r"|address|ssn|mrn|nhs[ _.-]?(no|number)|(patient|person|subject)[ _.-]?(id|no|number)?",
    re.IGNORECASE,
)


def withhold(shard: Shard, min_count: int, *, by_name_only: bool) -> tuple[Shard, list[str]]:
    """Takes out the cells that could identify people: whole columns, and rare categories.

    Returns the new shard, and a notice for each column that lost cells. Held-out rows keep their
    rare categories, since only counts of their predictions leave.

    Under differential privacy one row must not decide another's features, so only the columns'
    names count there.
    """
    if not isinstance(table := shard.train.features, dict):
        return shard, []
    blanked: dict[str, _Change] = {}
    merged: dict[str, _Change] = {}
    notices, persons = [], persons_of(shard.train)
    unit = "rows" if persons is None else "persons"
    for name, column in table.items():
        if is_personal(name) or (not by_name_only and identifies(column, min_count, persons)):
            blanked[name] = _blank
            notices.append(f"Column {quote(name)} could identify people, and stays at this site.")
        elif isinstance(column, Categorical) and not by_name_only:
            counts = holders_by_value(column, persons)
            if rare := np.count_nonzero((counts > 0) & (counts < min_count)):
                common = {column.values[at] for at in np.flatnonzero(counts >= min_count)}
                # A gradient would show a few rows with no category as plainly as with their own.
                has_none = np.append(counts < min_count, True)[column.codes]
                is_few = count_holders(has_none, persons) < min_count
                stand_in = column.values[counts.argmax()] if is_few and common else None
                merged[name] = partial(_merged, common, stand_in)
                notices.append(
                    f"Column {quote(name)}: categories that fewer than {min_count} {unit} hold "
                    f"({rare:,} of them) stay at this site, and count as "
                    f"{'missing' if stand_in is None else quote(stand_in)}."
                )

    def changed(records: Records, changes: dict[str, _Change]) -> Records:
        own = dict(records.features)
        own |= {name: change(own[name]) for name, change in changes.items() if name in own}
        facts = {n: each for n, each in records.inspection.columns.items() if n not in changes}
        inspection = replace(records.inspection, columns=facts)
        inspection = inspection if min_count <= MIN_COUNT else Inspection()
        return replace(records, features=own, inspection=inspection)

    both, validation, held_out = blanked | merged, shard.validation, shard.held_out
    others = validation and changed(validation, both), held_out and changed(held_out, blanked)
    return Shard(changed(shard.train, both), *others), notices


def lone_rows(train: Records, min_count: int) -> list[str]:
    """Returns a notice if a few rows stand out from the rest, so that exact gradients show them.

    To hide them would change the model, so that is left to the operator.
    """
    table = train.features if isinstance(train.features, dict) else {}
    persons = persons_of(train)

    def stands_out(column: Column) -> bool:
        if isinstance(column, Categorical):
            is_missing = column.codes == MISSING
            return 0 < count_holders(is_missing, persons) < min_count and not is_missing.all()
        return has_few_apart(column, min_count, persons)

    names = [name for name, column in table.items() if stands_out(column)]
    counts = (
        holders_by_value(train.labels, persons) if isinstance(train.labels, Categorical) else ()
    )
    if any(0 < count < min_count for count in counts):
        names.append(train.label_column or "the label")
    notice = (
        f"In {listing(names)}, fewer than {min_count} rows stand out from the rest, and exact "
        "replies can give their values away. privacy.secure_sums hides which site they are from, "
        "and privacy.epsilon hides the rows."
    )
    return [notice] if names else []


def is_personal(name: str) -> bool:
    """Returns whether a column's name says that it identifies people."""
    return bool(_PERSONAL.fullmatch(name))


def identifies(column: Column, min_count: int, persons: Indices | None = None) -> bool:
    """Returns whether a column could identify people.

    It could if it has too few values to hide one in their mean, or many categories of a few persons
    each.
    """
    present = count_holders(is_present(column), persons)
    categories = np.count_nonzero(column.counts()) if isinstance(column, Categorical) else 0
    return bool(0 < present < min_count or (categories >= 30 and present < 10 * categories))


def _blank(column: Column) -> Column:
    return _merged(set(), None, column)


def _merged(common: set[str], stand_in: str | None, column: Column) -> Column:
    """Returns the column with `stand_in`, or else a gap, for each value that is not `common`."""
    if not isinstance(column, Categorical):
        return np.full(len(column), np.nan)
    other = column.values.index(stand_in) if stand_in in column.values else MISSING
    places = [at if value in common else other for at, value in enumerate(column.values)]
    return Categorical(column.recoded(places), column.values)
