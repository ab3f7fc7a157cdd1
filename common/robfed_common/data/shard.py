"""The rows that one client holds."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np

from robfed_common.data.settings import TableSettings
from robfed_common.training.settings import Task
from robfed_common.data.profile import Profile, describe
from robfed_common.data.records import MISSING, Records, sort_keys
from robfed_common.errors import InputError
from robfed_common.randomness import generator


@dataclass(frozen=True)
class Shard:
    train: Records
    validation: Records | None = None
    held_out: Records | None = None

    def describe(self) -> Profile:
        return describe(self.train, self.validation, self.held_out)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for field in fields(self):
            if (records := getattr(self, field.name)) is not None:
                records.save(folder / f"{field.name}.npz")

    @classmethod
    def load(cls, folder: Path) -> Self:
        others = (folder / "validation.npz", folder / "held_out.npz")
        train = Records.load(folder / "train.npz")
        return cls(train, *(Records.load(path) if path.exists() else None for path in others))

    @classmethod
    def pool(cls, shards: Sequence[Self]) -> Self:
        def join(parts: list[Records | None]) -> Records | None:
            present = [part for part in parts if part is not None]
            return Records.concatenate(present) if present else None

        return cls(
            Records.concatenate([shard.train for shard in shards]),
            join([shard.validation for shard in shards]),
            join([shard.held_out for shard in shards]),
        )

    def split(self, count: int) -> list["Shard"]:
        """Round robin."""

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






