"""The rows that one client holds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from robfed_common.data.joining import join_records
from robfed_common.data.profile import Profile, describe
from robfed_common.data.records import Records
from robfed_common.data.records_file import load_records, save_records


@dataclass(frozen=True)
class Shard:
    """One client's training rows, with any validation and held-out rows."""

    train: Records
    validation: Records | None = None
    held_out: Records | None = None

    def describe(self) -> Profile:
        return describe(self.train, self.validation, self.held_out)

    def settled(self, numeric: Collection[str] | None = None) -> Self:
        """Returns the shard with one kind in each column, as `Records.settled` does."""
        return type(self)(*(part and part.settled(numeric) for part in vars(self).values()))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for field in fields(self):
            if (records := getattr(self, field.name)) is not None:
                save_records(records, folder / f"{field.name}.npz")

    @classmethod
    def load(cls, folder: Path) -> Self:
        others = (folder / "validation.npz", folder / "held_out.npz")
        train = load_records(folder / "train.npz")
        return cls(train, *(load_records(path) if path.exists() else None for path in others))

    @classmethod
    def pool(cls, shards: Sequence[Self]) -> Self:
        """Joins several shards into one, part by part."""

        def join(parts: list[Records | None]) -> Records | None:
            present = [part for part in parts if part is not None]
            return join_records(present) if present else None

        return cls(
            join_records([shard.train for shard in shards]),
            join([shard.validation for shard in shards]),
            join([shard.held_out for shard in shards]),
        )

    def split(self, count: int) -> list["Shard"]:
        """Deals the training and validation rows into `count` shards, round robin."""

        def part(records: Records | None, first: int) -> Records | None:
            if records is None or len(records) < count:
                return records
            return records.take(np.arange(first, len(records), count))

        return [
            Shard(
                part(self.train, first) or self.train, part(self.validation, first), self.held_out
            )
            for first in range(count)
        ]
