"""All the rows of an experiment, and the truth about their labels."""

import hashlib
import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from robfed.config.clients import SiteSettings
from robfed.config.data import SOURCE_NAMES, Explicit
from robfed.config.whole import Config
from robfed.processes.threads import side_by_side
from robfed.simulation.partition import split_records
from robfed.simulation.roles import Roles
from robfed.simulation.sources import Source, load_source
from robfed_client.reading.by_row.comparison import differences
from robfed_client.reading.dataset import read_rows
from robfed_client.reading.shards import read_shard, set_aside
from robfed_common.arrays import Indices
from robfed_common.data.digest import Digest
from robfed_common.data.joining import join_records
from robfed_common.data.profile import Profile, describe
from robfed_common.data.records import MISSING, Categorical, Records
from robfed_common.data.schema import Schema
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import quote
from robfed_common.errors import InputError
from robfed_common.randomness import generator
from robfed_common.settings.features import Asset
from robfed_server.setup.alignment import Alignment, agree

log = logging.getLogger("robfed")

# Smaller files are read one after another, so that their messages keep their order.
LARGE_FILE = 2**24


@dataclass(frozen=True)
class Dataset:
    """The rows of an experiment: the sites' shards, the test rows and the reference rows.

    `planted` marks each honest client's training rows whose labels were made wrong.
    """

    shards: dict[str, Shard]
    test: Records | None
    reference: Records | None
    planted: dict[str, NDArray[np.bool_]] = field(default_factory=dict)

    def test_rows(self) -> Records | None:
        """Returns the coordinator's test rows or, failing that, all that the sites hold out."""
        held_out = [shard.held_out for shard in self.shards.values() if shard.held_out]
        return self.test or (join_records(held_out) if held_out else None)

    def without(self, names: Collection[str]) -> Self:
        shards = {name: shard for name, shard in self.shards.items() if name not in names}
        planted = {name: wrong for name, wrong in self.planted.items() if name not in names}
        return replace(self, shards=shards, planted=planted)

    def label_column(self) -> str | None:
        names = {shard.train.label_column for shard in self.shards.values()}
        return names.pop() if len(names) == 1 else None

    def profiles(self) -> dict[str, Profile]:
        shards = self.shards.items()
        return {name: shard.settled().describe() for name, shard in shards if len(shard.train)}

    def as_agreed(self, schema: Schema) -> Self:
        """Returns what private sites use: cells of the agreed kinds, in rows of agreed classes."""

        def agreed(records: Records) -> Indices:
            assert isinstance(records.labels, Categorical)
            return np.flatnonzero(records.labels.matched(schema.classes, "label") != MISSING)

        def used(shard: Shard) -> Shard:
            parts = vars(shard.settled(schema.numeric_keys)).values()
            return Shard(*(part and part.take(agreed(part)) for part in parts))

        shards = {name: used(shard) for name, shard in self.shards.items()}
        planted = {n: wrong[agreed(self.shards[n].train)] for n, wrong in self.planted.items()}
        return replace(self, shards=shards, planted=planted)

    def align(self, config: Config) -> Alignment:
        """Returns the alignment that a coordinator would reach with the honest sites."""
        profiles = self.profiles()
        liars = min(config.max_byzantine(config.clients.total), (len(profiles) - 1) // 2)
        reference = describe(self.reference) if self.reference else None
        return agree(profiles, config.data.tables(), liars, reference)

    def unshared_findings(self) -> list[str]:
        """Returns the findings about the data that no profile shows the coordinator.

        Only a simulation has them at hand.
        """
        found: list[str] = []
        for shard in self.shards.values():
            found += shard.train.inspection.unshared
            if shard.validation and shard.validation.origin != shard.train.origin:
                found += shard.validation.inspection.findings
        tested = set(self.test.groups.seen() if self.test and self.test.groups else ())
        for name, shard in self.shards.items():
            if shard.train.groups and (both := tested.intersection(shard.train.groups.seen())):
                found.append(
                    f"{len(both):,} values of data.group are both at {quote(name)} and in "
                    "data.test, so the scores are too good. Remove their rows from one file."
                )
        return list(dict.fromkeys(found))

    def digest(self, of_shard: Digest) -> str:
        """Returns a hash that changes when the rows do, so that no run resumes on other data."""
        own = [Shard(records) for records in (self.test, self.reference) if records]
        joined = "".join(side_by_side(of_shard, (*self.shards.values(), *own)))
        return hashlib.sha256(joined.encode()).hexdigest()


def build_dataset(config: Config, roles: Roles, *, by_row: bool = False) -> Dataset:
    """Reads or deals out every site's rows, and adds any label noise.

    A source is dealt by person, unless `by_row` is set.
    """
    has_sites = config.clients.sites
    dataset = _from_sites(config) if has_sites else _from_source(config, roles.honest, by_row)
    dataset = with_coordinator_files(dataset, config)
    return _with_noise(dataset, config) if config.data.label_noise else dataset


def with_coordinator_files(dataset: Dataset, config: Config) -> Dataset:
    """Reads `data.test` and `data.reference`, like the sites' rows where those are at hand."""
    data, schema = config.data, None
    has_schema = dataset.shards and Asset.ROWS not in config.task.lacks()
    if has_schema and (data.test or isinstance(data.reference, str)):
        schema = agree(dataset.profiles(), data.tables(), 0).schema

    def read(file: Path) -> Records:
        records = read_rows(file, data.tables(), config.task, seed=config.seed, schema=schema)
        for finding in records.inspection.findings:
            log.warning("%s", finding)
        return records

    if data.test is not None:
        dataset = replace(dataset, test=read(data.test))
    if isinstance(data.reference, str):
        dataset = replace(dataset, reference=read(Path(data.reference)))
    return dataset


def _from_sites(config: Config) -> Dataset:
    sites, read = config.clients.sites, partial(_site_shard, config)
    is_large = any(site.file.is_file() and site.file.stat().st_size > LARGE_FILE for site in sites)
    found = (
        side_by_side(read, sites)
        if is_large and not config.task.reads_datasets
        else map(read, sites)
    )
    shards = {site.name: shard for site, shard in zip(sites, found, strict=True)}
    if not any(len(shard.train) for shard in shards.values()):
        raise InputError("data.where selects no row that has a label, at any site.")
    return Dataset(shards, None, None)


def _site_shard(config: Config, site: SiteSettings) -> Shard:
    """Reads a site's files as the site itself would."""
    tables, share = config.data.tables().amended(site), config.data.held_out_share
    is_private = config.privacy.epsilon is not None
    shard = read_shard(
        site.file,
        site.validation,
        tables=tables,
        task=config.task,
        held_out_share=share,
        seed=config.seed,
        by_row=is_private,
    )
    if not is_private or config.task.reads_datasets:
        return shard
    # A private site tells nobody how it read its file, and scores nothing. A rehearsal does both.
    train = shard.train
    found = (*train.inspection.findings, *differences(site.file, tables, train))
    train = replace(train, inspection=replace(train.inspection, unshared=found))
    train, held_out = set_aside(train, share, generator(config.seed, "held out"))
    return Shard(train, shard.validation, held_out)


def _from_source(config: Config, names: list[str], by_row: bool) -> Dataset:
    if config.task.reads_datasets:
        source = Source(
            read_rows(Path(config.data.source or ""), config.data.tables(), config.task)
        )
    else:
        source = load_source(config.data)
    data = config.data
    pool, test, reference = source.train, source.test, None
    if test is None or data.test_fraction is not None:
        pool, test = set_aside(pool, data.held_out_share, generator(config.seed, "test"))
    if isinstance(data.reference, int):
        if data.reference >= len(pool):
            raise InputError(f"data.reference asks for {data.reference:,} of {len(pool):,} rows.")
        share = data.reference / len(pool)
        pool, reference = set_aside(pool, share, generator(config.seed, "reference"))

    train, validation = _row_counts(config, len(pool), len(names))
    random = generator(config.seed, "partition")
    dealt = replace(pool, groups=None) if by_row else pool
    splits = split_records(data.partition, dealt, len(names), train, validation, random)
    shards = {
        name: Shard(*(source.scaled(pool.take(rows)) for rows in split if len(rows)))
        for name, split in zip(names, splits, strict=True)
    }
    return Dataset(shards, test and source.scaled(test), reference and source.scaled(reference))


def _row_counts(config: Config, available: int, sites: int) -> tuple[int, int]:
    data, task = config.data, config.task
    train, validation = data.train, data.validation
    if isinstance(data.partition, Explicit):
        if train is not None:
            raise InputError("data.partition.counts gives the training rows; leave data.train out.")
        train = sum(sum(site.values()) for site in data.partition.counts)
    if validation is None and task.weighs_rows and data.source not in SOURCE_NAMES:
        raise InputError(
            "clean-labels needs some rows whose labels are known to be right. Give clients.sites "
            "with `validation` files or, to experiment on a clean file, set data.validation."
        )
    if validation is None:
        share = task.validation_share
        validation = int(share * available)
        if train is not None:
            validation = max(min(int(train * share / (1 - share)), available - train), 0)
    train = available - validation if train is None else train
    if train + validation > available or train < 1:
        raise InputError(
            f"{max(train, 1):,} training and {validation:,} validation rows are more than the "
            f"{available:,} that {data.source} has, once test and reference rows are set aside."
        )
    for key, rows in (("train", train), ("validation", validation)):
        if 0 < rows < sites:
            raise InputError(f"data.{key} = {rows} leaves some of {sites} honest clients no rows.")
    return train, validation


def _with_noise(dataset: Dataset, config: Config) -> Dataset:
    classes = _classes(shard.train for shard in dataset.shards.values())
    if len(classes) < 2:
        raise InputError("data.label_noise needs labels of at least two classes.")
    shards, planted = {}, {}
    for place, (name, shard) in enumerate(dataset.shards.items()):
        labels, random = shard.train.labels, generator(config.seed, "noise", place)
        assert isinstance(labels, Categorical)
        codes = labels.recoded([classes.get(value, -1) for value in labels.values])
        wrong = random.permutation(len(codes)) < round(config.data.label_noise * len(codes))
        codes[wrong] = (codes[wrong] + random.integers(1, len(classes), wrong.sum())) % len(classes)
        train = replace(shard.train, labels=Categorical(codes, tuple(classes)))
        shards[name], planted[name] = replace(shard, train=train), wrong
    return replace(dataset, shards=shards, planted=planted)


def _classes(parts: Iterable[Records]) -> dict[str, int]:
    labels = [part.labels for part in parts if isinstance(part.labels, Categorical)]
    seen = {value for each in labels for value in each.seen()}
    return {value: code for code, value in enumerate(sorted(seen))}
