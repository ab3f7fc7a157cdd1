"""Splits a source's rows among simulated sites."""

from collections.abc import Sequence

import numpy as np

from robfed.config.data import AnyPartition, Dirichlet, DirichletMix, Explicit, Iid
from robfed_common.arrays import Indices, Vector
from robfed_common.data.persons import persons_of
from robfed_common.data.records import Categorical, Column, Records, sort_keys
from robfed_common.errors import InputError


def split_records(
    partition: AnyPartition,
    records: Records,
    sites: int,
    train: int,
    validation: int,
    random: np.random.Generator,
) -> list[tuple[Indices, Indices]]:
    """Returns each site's training and validation rows, with all of a person's in one place."""
    assert records.labels is not None
    if (persons := persons_of(records)) is None:
        return split_rows(partition, records.labels, sites, train, validation, random)
    if isinstance(partition, Explicit):
        raise InputError("data.partition.counts deals single rows, so it takes no data.group.")
    firsts = np.unique(persons, return_index=True)[1]
    counts = [rows * len(firsts) // len(records) for rows in (train, validation)]
    if counts[0] < sites or (validation and counts[1] < sites):
        raise InputError(f"data.group names too few persons for {sites} honest clients.")
    rows = np.split(persons.argsort(kind="stable"), np.bincount(persons).cumsum()[:-1])

    def rows_of(dealt: Indices) -> Indices:
        return np.concatenate([dealt[:0], *(rows[person] for person in dealt)])

    splits = split_rows(partition, records.labels[firsts], sites, counts[0], counts[1], random)
    return [(rows_of(trained), rows_of(validated)) for trained, validated in splits]


def split_rows(
    partition: AnyPartition,
    labels: Column,
    sites: int,
    train: int,
    validation: int,
    random: np.random.Generator,
) -> list[tuple[Indices, Indices]]:
    """Returns each site's training and validation rows. Both have about the same class mix."""
    order = random.permutation(len(labels))
    sizes, validation_sizes = _equal(train, sites), _equal(validation, sites)
    if not isinstance(partition, Dirichlet | DirichletMix | Explicit):
        groups = [order[:train], order[train : train + validation]]
        similarity = 1.0 if isinstance(partition, Iid) else partition.similarity
        dealt = (_deal(rows, sort_keys(labels), sites, similarity) for rows in groups)
        return list(zip(*dealt, strict=True))

    if not isinstance(labels, Categorical):
        raise InputError(
            f'data.partition = "{partition.kind}" shares out classes, and the label is a number. '
            'Use "iid" or "sorted".'
        )
    pools = _ClassPools(labels, order)
    if isinstance(partition, Dirichlet | Explicit):
        if isinstance(partition, Dirichlet):
            totals = np.bincount(labels.codes[order[:train]], minlength=len(labels.values))
            counts = _dirichlet_counts(partition, totals, sites, random)
        else:
            counts = _explicit_counts(partition, labels, sites)
        trains = [pools.take(wanted) for wanted in counts]
        mixes = counts / counts.sum(axis=1, keepdims=True)
        return list(zip(trains, map(pools.draw, mixes, validation_sizes), strict=True))

    # Both sets are drawn site by site. Otherwise the training rows could use up a class, and leave
    # none of it to validate on.
    mixes = random.dirichlet(np.full(len(labels.values), partition.alpha), sites)
    splits = []
    for mix, size, validation_size in zip(mixes, sizes, validation_sizes, strict=True):
        rows = random.permutation(pools.draw(mix, size + validation_size))
        splits.append((np.sort(rows[:size]), np.sort(rows[size:])))
    return splits


def _dirichlet_counts(
    partition: Dirichlet, totals: Indices, sites: int, random: np.random.Generator
) -> Indices:
    """Returns (sites, classes) counts, whose sums over the sites are `totals`."""
    shares = random.dirichlet(np.full(sites, partition.alpha), len(totals)).T
    edges = np.round(shares.cumsum(axis=0) * totals).astype(int)
    counts = np.diff(edges, axis=0, prepend=0)
    # Drawing again until every site is large enough could take for ever at a small alpha.
    least = min(partition.min_rows, totals.sum() // sites)
    sizes = counts.sum(axis=1)
    for site in np.flatnonzero(sizes < least):
        while (missing := least - sizes[site]) > 0:
            donor = sizes.argmax()
            given = counts[donor].argmax()
            moved = min(missing, counts[donor, given], sizes[donor] - least)
            counts[[site, donor], given] += moved, -moved
            sizes[[site, donor]] += moved, -moved
    return np.asarray(counts)


def _deal(rows: Indices, keys: np.ndarray, sites: int, similarity: float) -> list[Indices]:
    mixed, rest = np.split(rows, [round(similarity * len(rows))])
    rest = rest[keys[rest].argsort(kind="stable")]
    # One part's larger pieces come first and the other's last, so that no site is left with none.
    pieces = np.array_split(mixed, sites)[:: -1 if len(rest) else 1], np.array_split(rest, sites)
    return [np.concatenate(own) for own in zip(*pieces, strict=True)]


class _ClassPools:
    """The rows not yet given out, by class."""

    def __init__(self, labels: Categorical, order: Indices) -> None:
        self._pools = [order[labels.codes[order] == code] for code in range(len(labels.values))]

    def take(self, counts: Sequence[int] | Indices) -> Indices:
        rows = [pool[:count] for pool, count in zip(self._pools, counts, strict=True)]
        self._pools = [pool[count:] for pool, count in zip(self._pools, counts, strict=True)]
        return np.sort(np.concatenate(rows))

    def draw(self, mix: Vector, size: int) -> Indices:
        """Takes `size` rows whose classes are as close to `mix` as the pools allow.

        What one class lacks, the others make up.
        """
        left = np.array([len(pool) for pool in self._pools])
        counts = np.zeros_like(left)
        while (missing := size - counts.sum()) > 0:
            shares = (mix + 1e-9) * (counts < left)
            edges = np.round(shares.cumsum() / shares.sum() * missing).astype(int)
            counts = np.minimum(counts + np.diff(edges, prepend=0), left)
        return self.take(counts)


def _equal(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]


def _explicit_counts(partition: Explicit, labels: Categorical, sites: int) -> Indices:
    """Returns the configured counts of rows, checked, with shape (sites, classes)."""
    where = "data.partition.counts"
    if len(partition.counts) != sites:
        raise InputError(f"{where} has {len(partition.counts)} entries for {sites} honest clients.")
    if unknown := {name for site in partition.counts for name in site} - set(labels.values):
        raise InputError(f"{where} names {min(unknown)!r}; the classes are {list(labels.values)}.")
    counts = np.array([[site.get(name, 0) for name in labels.values] for site in partition.counts])
    if not counts.any(axis=1).all():
        raise InputError(f"{where} gives a client no rows.")
    for name, wanted, left in zip(labels.values, counts.sum(axis=0), labels.counts(), strict=True):
        if wanted > left:
            raise InputError(f"{where} asks for {wanted:,} rows of {name!r}, of {left:,} to share.")
    return counts
