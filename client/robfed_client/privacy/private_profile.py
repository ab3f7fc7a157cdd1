"""A profile under differential privacy: noisy histograms, each of which counts a person once."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.reading.numbers import NUMBER_GAPS
from robfed_common.arrays import Vector
from robfed_common.data import magnitudes
from robfed_common.data.profile import ColumnProfile, Profile
from robfed_common.data.records import Categorical, Column, Records, as_numbers, as_words
from robfed_common.data.settings import TableSettings
from robfed_common.data.spelling import column_key, in_order

# Takes the question, the counts, the further counts and the sensitivity of all together. Gives both
# kinds of count with noise, end to end, and the noise's σ.
Release = Callable[[str, Vector, Vector, float], tuple[Vector, float]]


def private_profile(
    rows: Records, tables: TableSettings, release: Release, delta: float, min_count: int
) -> Profile:
    """Builds a profile from noisy counts. `rows` has one row for each person.

    The name of a class or category leaves the site only if its noisy count is high enough. The
    noisy counts also decide a column's kind, where the settings leave it open: a person is then
    counted either in a bin of numbers or under a word.
    """
    assert isinstance(rows.labels, Categorical)
    table = rows.features if isinstance(rows.features, dict) else {}
    fixed = set(map(column_key, (*tables.scales, *tables.categories)))
    asked = {name: column for name, column in table.items() if column_key(name) not in fixed}
    counts = [np.array([len(rows)]), *map(_counts, (rows.labels, *asked.values()))]
    question = repr([(name, getattr(column, "values", ())) for name, column in asked.items()])
    # Without its classes a site cannot take part, so the labels get a third of the budget.
    weight = ((len(counts) - 1) / 2) ** 0.5
    counts[1] *= weight
    # Every column of an open kind has bins for numbers, whether or not some row is in them.
    further = {
        name: magnitudes.histogram(as_numbers(column))
        for name, column in asked.items()
        if isinstance(column, Categorical) and column_key(name) not in tables.categorical_keys
    }
    noisy, deviation = release(
        question,
        np.concatenate(counts, dtype=float),
        np.ravel(list(further.values())),
        3**0.5 * weight,
    )
    ends = np.cumsum([len(each) for each in (*counts, *further.values())])
    (total,), labels, *histograms = np.split(noisy, ends[:-1])

    # A name that only one person holds has a count of 1, and a person has at most one name in each
    # histogram. So δ is divided among the histograms.
    margin = -deviation * NormalDist().inv_cdf(delta / len(counts))
    total = max(round(total), 1)
    classes = _passing(rows.labels, labels / weight, max(1 + margin / weight, min_count))
    names = in_order(tables.classes or classes)
    shares = np.cumsum([0, *(classes.get(name, 1) for name in names)])
    by_name = dict(zip(asked, histograms, strict=False))
    bins = by_name | dict(zip(further, histograms[len(asked) :], strict=True))
    threshold = max(1 + margin, min_count)

    def described(name: str, column: Column) -> ColumnProfile:
        is_counted = name in asked and isinstance(column, Categorical)
        words = _passing(as_words(column), by_name[name], threshold) if is_counted else {}
        numbers = bins.get(name, np.zeros(0))
        is_listed = column_key(name) in tables.categorical_keys
        if is_listed or _are_categories(words, numbers, threshold):
            return ColumnProfile(name, False, total, 0.0, 0.0, tuple(words)[:total])
        return ColumnProfile(name, True, total, 0.0, 1.0, (), histogram=tuple(numbers.tolist()))

    return Profile(
        rows=total,
        validation_rows=0,
        classes=names,
        class_counts=tuple(
            np.diff(np.round(shares / (shares[-1] or 1) * total)).astype(int).tolist()
        ),
        width=0 if table else int(rows.features.shape[1]),  # type: ignore[union-attr]
        columns=tuple(described(name, column) for name, column in table.items()),
    )


def profile_refusal(profile: Profile, policy: Policy) -> RefusedError | None:
    """Returns why a site with this noisy profile takes no part, if it does not."""
    if profile.rows < max(policy.min_rows, policy.min_count):
        key = "min_rows" if profile.rows < policy.min_rows else "min_count"
        return RefusedError(key, "by its noisy count, it has fewer rows than its policy asks for")
    return None


def _counts(column: Column) -> Vector:
    if isinstance(column, Categorical):
        return column.counts().astype(float)
    return magnitudes.histogram(column)


def _passing(column: Categorical, noisy: Vector, threshold: float) -> dict[str, float]:
    """Returns the names whose noisy counts reach the threshold, the commonest first.

    Only names that these rows hold can pass.
    """
    passes = (noisy >= threshold) & (column.counts() > 0)
    return {column.values[at]: noisy[at] for at in np.argsort(-noisy) if passes[at]}


def _are_categories(words: dict[str, float], bins: Vector, threshold: float) -> bool:
    """Returns whether the words that may be named outnumber the numbers that the noise shows."""
    named = sum(count for word, count in words.items() if word not in NUMBER_GAPS)
    return bool(named > bins[bins >= threshold].sum())
