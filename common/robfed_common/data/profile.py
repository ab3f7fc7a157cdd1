"""What a site tells the coordinator about its rows, so that a schema can be agreed."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robfed_common.data import limits
from robfed_common.data.facts import MAX_CODE, MAX_CODES, MAX_MISSING_CODES, ColumnFacts
from robfed_common.data.items import Items
from robfed_common.data.magnitudes import BINS
from robfed_common.data.records import Categorical, Column, Records
from robfed_common.data.spelling import column_key, in_order, quote
from robfed_common.errors import InputError, ProtocolError

_CONTROL = re.compile(r"[\x01-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class ColumnProfile:
    """A site's summary of one column.

    `present` counts the cells that are not missing; at 0, `is_number` means nothing.
    `mean` and `deviation` are over those cells. `categories` has the commonest first.
    The rest are the `ColumnFacts`.
    """

    name: str
    is_number: bool
    present: int
    mean: float
    deviation: float
    categories: tuple[str, ...]
    traits: int = 0
    codes: tuple[int, ...] = ()
    missing_codes: tuple[float, ...] = ()
    magnitude: float = 0.0
    histogram: tuple[float, ...] = ()  # under differential privacy


@dataclass(frozen=True)
class Profile:
    """A site's summary of its rows: their number, their classes and their columns.

    A ready-made matrix has a `width` and no `columns`. A table has `columns` and width 0.

    Only training rows are counted, so a class seen only in other rows has a count of 0. Where the
    label is a number, there is one `target` and there are no classes. A site may round its counts,
    and leave out what fewer than its `min_count` rows hold.
    """

    rows: int
    validation_rows: int
    classes: tuple[str, ...]
    class_counts: tuple[int, ...]
    width: int
    columns: tuple[ColumnProfile, ...]
    unmatched_labels: tuple[str, ...] = ()
    target: tuple[ColumnProfile, ...] = ()
    min_count: int = 1


def describe(
    train: Records, validation: Records | None = None, held_out: Records | None = None
) -> Profile:
    """Builds a site's profile, and checks it as the coordinator will."""
    if train.labels is None:
        raise InputError(f"{train.origin} has no labels. Name their column in data.label.")
    counts, target = {}, {}
    if isinstance(train.labels, Categorical):
        counts = dict(zip(train.labels.values, train.labels.counts().tolist(), strict=True))
    else:
        target = {train.label_column or "label": train.labels}
    classes = in_order(
        value
        for records in (train, validation, held_out)
        if records is not None and isinstance(records.labels, Categorical)
        for value in records.labels.seen()
    )
    if isinstance(train.features, Items):
        classes = tuple(dict.fromkeys((*train.features.classes, *classes)))
    if isinstance(train.features, dict):
        width, table = 0, train.features
    else:
        width, table = int(train.features.shape[1]), {}
    facts = train.inspection.columns

    def described(columns: Mapping[str, Column]) -> tuple[ColumnProfile, ...]:
        return tuple(
            replace(_describe_column(name, column), **vars(facts.get(name, ColumnFacts())))
            for name, column in columns.items()
        )

    profile = Profile(
        rows=len(train),
        validation_rows=0 if validation is None else len(validation),
        classes=classes,
        class_counts=tuple(counts.get(name, 0) for name in classes),
        width=width,
        columns=described(table),
        unmatched_labels=train.inspection.unmatched_labels,
        target=described(target),
    )
    try:
        check_profile(profile)
    except ProtocolError as error:
        # It is better that the site fails here than that the coordinator excludes it as a liar.
        raise InputError(f"{train.origin} cannot be used: {error}.") from error
    return profile


def is_identifier(column: Categorical) -> bool:
    """Returns whether nearly every row has a value of its own, as with names or record numbers."""
    counts = column.counts()
    return bool(np.count_nonzero(counts) >= max(10, 0.9 * counts.sum()))


def _describe_column(name: str, column: Column) -> ColumnProfile:
    if isinstance(column, Categorical):
        # Identifiers teach a model nothing, and listing them would send people's names away.
        categories = () if is_identifier(column) else tuple(column.seen())
        return ColumnProfile(name, False, int(column.counts().sum()), 0.0, 0.0, categories)
    values = column[~gaps] if (gaps := np.isnan(column)).any() else column
    if not len(values):
        return ColumnProfile(name, True, 0, 0.0, 0.0, ())
    return ColumnProfile(name, True, len(values), float(values.mean()), float(values.std()), ())


def check_profile(profile: Profile) -> None:
    """Raises `ProtocolError` unless real rows within the limits could have given this profile."""
    _check_range("the number of rows", profile.rows, 1, limits.MAX_ROWS)
    _check_range("the number of validation rows", profile.validation_rows, 0, limits.MAX_ROWS)
    _check_range("the matrix's width", profile.width, 0, limits.MAX_WIDTH)
    _check_range("the number of columns", len(profile.columns), 0, limits.MAX_COLUMNS)
    _check_range("the least count", profile.min_count, 1, limits.MAX_ROWS)
    if bool(profile.width) == bool(profile.columns):
        raise ProtocolError("there must be either a matrix or columns")

    _check_lengths("label", profile.unmatched_labels)
    if profile.target:
        _check_target(profile)
    else:
        _check_classes(profile)

    categories = sum(len(column.categories) for column in profile.columns)
    _check_range("the number of categories", categories, 0, limits.MAX_SITE_CATEGORIES)
    _check_lengths("column", (column.name for column in profile.columns))
    _check_names("column", [column_key(column.name) for column in profile.columns])
    for column in profile.columns:
        _check_column(column, profile.rows)


def _check_classes(profile: Profile) -> None:
    _check_range("the number of classes", len(profile.classes), 0, limits.MAX_CLASSES)
    _check_names("class", profile.classes)
    # Predictions spell classes out, often to a terminal.
    if odd := [name for name in profile.classes if _CONTROL.search(name)]:
        raise ProtocolError(f"the class {quote(odd[0])} holds a control character")
    if len(profile.class_counts) != len(profile.classes):
        raise ProtocolError("the classes and their counts differ in length")
    if min(profile.class_counts, default=0) < 0 or sum(profile.class_counts) > profile.rows:
        raise ProtocolError("the class counts do not add up to the rows")


def _check_target(profile: Profile) -> None:
    target, *others = profile.target
    if others or profile.classes or profile.class_counts or not target.is_number:
        raise ProtocolError("the label must be either classes or one column of numbers")
    _check_names("label", [target.name])
    _check_column(target, profile.rows)
    if target.present != profile.rows:
        raise ProtocolError("some rows have no label")


def _check_column(column: ColumnProfile, rows: int) -> None:
    name = quote(column.name)
    largest = limits.MAX_MAGNITUDE
    most = 0 if column.is_number else min(column.present, limits.MAX_CATEGORIES)
    _check_range(f"the number of cells in {name}", column.present, 0, rows)
    _check_range(f"the mean of {name}", column.mean, -largest, largest)
    _check_range(f"the deviation of {name}", column.deviation, 0, largest)
    _check_range(f"the number of categories in {name}", len(column.categories), 0, most)
    _check_names("category", column.categories)
    if column.histogram:
        _check_range(f"the bins of {name}", len(column.histogram), BINS, BINS)
        _check_range(f"a bin of {name}", float(np.abs(column.histogram).max()), 0, largest)
    _check_range(f"the magnitude of {name}", column.magnitude, 0, largest)
    _check_range(f"the number of codes in {name}", len(column.codes), 0, MAX_CODES)
    _check_range(f"the missing codes in {name}", len(column.missing_codes), 0, MAX_MISSING_CODES)
    for codes, bound in (column.codes, MAX_CODE), (column.missing_codes, largest):
        for code in codes:
            _check_range(f"a code in {name}", code, -bound, bound)


def _check_range(what: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:  # NaN fails too
        raise ProtocolError(f"{what} is {value:,}, outside {least:,} to {most:,}")


def _check_lengths(what: str, names: Iterable[str]) -> None:
    for name in names:
        _check_range(f"the length of a {what}'s name", len(name), 1, limits.MAX_NAME_LENGTH)


def _check_names(what: str, names: Sequence[str]) -> None:
    _check_lengths(what, names)
    if len(set(names)) < len(names):
        raise ProtocolError(f"a {what} is listed twice")
    # NumPy's text arrays drop a final NUL, which would turn two classes of a saved model into one.
    if any("\0" in name for name in names):
        raise ProtocolError(f"a {what}'s name holds a NUL character")
