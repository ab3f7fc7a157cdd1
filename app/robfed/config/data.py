"""`[data]`: where rows come from and how they are split among simulated clients."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, ValidationInfo

from robfed_common.data.settings import TableSettings
from robfed_common.settings.base import (
    Count,
    FilePath,
    NameOrTable,
    Natural,
    Positive,
    Settings,
    Share,
    resolve,
)
from robfed_common.settings.features import Asset, Feature

SourceName = Literal["digits", "mnist", "fashion-mnist", "magic", "20news"]
SOURCE_NAMES: tuple[str, ...] = get_args(SourceName)


class Iid(Settings):
    """A partition that deals the rows to clients at random."""

    kind: Literal["iid"] = "iid"


class Dirichlet(Settings):
    """A partition that shares each class out among the clients by Dirichlet shares.

    A smaller `alpha` makes clients less alike, in size too. None gets fewer than `min_rows`.
    """

    kind: Literal["dirichlet"] = "dirichlet"
    alpha: Positive = 1.0
    min_rows: Count = 10


class DirichletMix(Settings):
    """A partition into clients of one size, each of which draws its own mix of the classes."""

    kind: Literal["dirichlet-mix"] = "dirichlet-mix"
    alpha: Positive = 1.0


class Sorted(Settings):
    """A partition by label. A share `similarity` of each client's rows is random instead."""

    kind: Literal["sorted"] = "sorted"
    similarity: Annotated[float, Field(ge=0, le=1)] = 0.0


class Explicit(Settings):
    """A partition in which `counts` gives each honest client's training rows by class."""

    kind: Literal["explicit"] = "explicit"
    counts: tuple[dict[str, Natural], ...]


AnyPartition = Annotated[
    Iid | Dirichlet | DirichletMix | Sorted | Explicit, Field(discriminator="kind"), NameOrTable
]


def _name_or_file(source: Any, info: ValidationInfo) -> Any:
    if isinstance(source, str | Path) and source not in SOURCE_NAMES:
        return str(resolve(Path(source), info))
    return source


def _count_or_file(reference: Any, info: ValidationInfo) -> Any:
    if isinstance(reference, str | Path):
        return str(resolve(Path(reference), info))
    if type(reference) is not int or reference < 1:
        raise ValueError("give a file, or a number of rows above 0")
    return reference


class Data(TableSettings):
    """The `[data]` table: how tables are read, where rows come from, and how they are split."""

    source: Annotated[str, BeforeValidator(_name_or_file)] | None = None
    train: Count | None = None
    validation: Natural | None = None
    partition: AnyPartition = Field(default_factory=Iid)
    label_noise: Share = 0.0
    test: FilePath | None = None
    test_fraction: Share | None = None
    reference: Annotated[int | str, BeforeValidator(_count_or_file)] | None = None
    hash_features: Annotated[int, Field(ge=16, le=2**22)] = 2**15

    def features(self) -> Iterator[Feature]:
        if self.test:
            yield Feature("data.test", [Asset.PREDICTIONS, Asset.NO_CENSORING])
        if self.test_fraction:
            yield Feature("data.test_fraction", [Asset.PREDICTIONS])
        for key in ("source", "test_fraction", "label_noise"):
            if getattr(self, key):
                yield Feature(f"data.{key}", [Asset.ROWS])

    def tables(self) -> TableSettings:
        """Returns only the settings that say how to read a table."""
        return TableSettings(**{key: getattr(self, key) for key in TableSettings.model_fields})

    def dealing(self) -> dict[str, str]:
        """Returns a hash of each key that says which rows a data.source gives to whom.

        A file goes by its name alone, since each machine keeps it elsewhere.
        """
        keys = Data.model_fields.keys() - TableSettings.model_fields.keys()
        values = self.model_dump(mode="json", include=keys if self.source else {"source"})
        texts = {key: Path(v).name if isinstance(v, str) else repr(v) for key, v in values.items()}
        return {key: hashlib.sha256(text.encode()).hexdigest()[:16] for key, text in texts.items()}

    @property
    def held_out_share(self) -> float:
        """Returns the share of rows to test on, if no file or source has its own test rows."""
        if self.test is not None:
            return 0.0
        return 0.2 if self.test_fraction is None else self.test_fraction
