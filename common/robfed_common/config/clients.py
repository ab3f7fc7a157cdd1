"""`[clients]`: who takes part, and who misbehaves."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from robfed_common.aggregation import Pipeline
from robfed_common.aggregation.custom import CustomRule
from robfed_common.aggregation.rules import SpectralTrim
from robfed_common.config.base import (
    ClientName,
    Count,
    FilePath,
    Natural,
    NonNegative,
    Settings,
    added,
)
from robfed_common.config.tables import Amendments
from robfed_common.operations import OPERATIONS
from robfed_common.plugins import FunctionName

MAX_CLIENTS = 20_000

AttackName = Literal[
    "bit-flip",
    "label-flip",
    "ipm",
    "alie",
    "mimic",
    "min-max",
    "min-sum",
    "gaussian",
    "optimized",
    "impostor",
    "sleeper",
    "tilt",
    "decoy",
    "fake-rows",
    "back-door",
    "cancel",
    "custom",
    "nan",
    "wrong-shape",
    "oversize",
    "silent",
    "slow",
    "crash",
]

Evasion = Literal["audit", "clipping", "conflicts", "class-mix", "typical-row", "reference"]


def _known_part(name: str) -> str:
    known = sorted({part.name for kind in OPERATIONS.values() for part in kind.parts})
    if name not in known:
        raise ValueError(f"no reply has a part {name!r}; choose from {', '.join(known)}")
    return name


class Byzantine(Settings):
    """`count` clients that collude in one attack."""

    count: Natural = 1
    attack: AttackName
    scale: float | None = None
    after: Natural | None = None
    only: tuple[Annotated[str, AfterValidator(_known_part)], ...] = ()
    claimed_rows: Natural | None = None
    function: FunctionName | None = None
    evade: tuple[Evasion, ...] = added(())
    options: dict[str, JsonValue] = added({})

    @model_validator(mode="after")
    def _check_function(self) -> Self:
        if (self.attack == "custom") != (self.function is not None):
            raise ValueError('attack = "custom" and function = "module:function" go together')
        return self


class AttackTarget(Settings):
    """What an attacker is told about the federation."""

    clients: Count
    max_byzantine: Natural
    pipeline: Pipeline

    def without_code(self) -> Self:
        """With a built-in stand-in for a custom rule, whose code a client must not run unasked."""
        if not isinstance(self.pipeline.rule, CustomRule):
            return self
        return self.model_copy(update={"pipeline": Pipeline(rule=SpectralTrim())})


class SiteSettings(Amendments):
    name: ClientName
    file: FilePath
    validation: FilePath | None = None

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if self.validation == self.file:
            raise ValueError("`validation` must be another file, with labels known to be right")
        return self


class Participation(Settings):
    """All of `[clients]` that a coordinator is told."""

    sample: Count | None = added(None)


class Clients(Participation):
    count: Annotated[int, Field(ge=1, le=MAX_CLIENTS)] | None = None
    sites: tuple[SiteSettings, ...] = ()
    byzantine: tuple[Byzantine, ...] = ()
    per_process: Count = 1
    jitter: NonNegative = 0.0

    @property
    def hostile(self) -> int:
        return sum(group.count for group in self.byzantine)

    @property
    def total(self) -> int:
        return self.count or len(self.sites) + self.hostile

    @property
    def honest(self) -> int:
        return self.total - self.hostile

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        if self.count is None and not self.sites:
            raise ValueError("give `count`, or a list of `sites`")
        if self.sites and self.honest != len(self.sites):
            raise ValueError(
                f"{len(self.sites)} sites and {self.hostile} hostile clients do not make "
                f"count = {self.count}; leave `count` out"
            )
        if self.honest < 1:
            raise ValueError(
                f"{self.hostile} hostile clients leave no honest one among count = {self.count}"
            )
        names = Counter(site.name.lower() for site in self.sites)
        if twice := {name for name, count in names.items() if count > 1}:
            raise ValueError(f"two sites are named {min(twice)!r}")
        return self
