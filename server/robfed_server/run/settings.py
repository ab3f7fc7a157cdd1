"""`[output]` and `[stopping]`: what a run measures and writes, and when it ends early."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import model_validator

from robfed_common.settings.base import Count, Natural, NonNegative, Positive, Settings
from robfed_common.settings.features import Asset, Feature


class Output(Settings):
    """The `[output]` table: what a run scores, checkpoints and reports."""

    evaluate_every: Count = 1
    measure_every: Natural = 0
    measure_tolerance: Positive = 1e-5
    checkpoint_seconds: NonNegative = 5.0
    losses: bool | Literal["exact"] = True
    tensorboard: bool = False
    baselines: bool = True
    report: bool = True
    validation: Literal["sites", "leave-one-site-out"] | None = None

    def features(self) -> Iterator[Feature]:
        if self.validation:
            needs = [Asset.ROWS, Asset.PREDICTIONS, Asset.EXACT_REPLIES, Asset.SINGLE_REPLIES]
            yield Feature("output.validation", needs)
        if self.leaves_sites_out:  # a warm start or a best round would have seen the site left out
            yield Feature('output.validation = "leave-one-site-out"', [Asset.PLAIN_COURSE])
        if self.losses == "exact":
            yield Feature('output.losses = "exact"', [Asset.TRAINING, Asset.EXACT_REPLIES])
        if self.measure_every:
            yield Feature("output.measure_every", [Asset.TRAINING])

    @property
    def leaves_sites_out(self) -> bool:
        return self.validation == "leave-one-site-out"


class Stopping(Settings):
    """The `[stopping]` table: the metric that picks the best round, and how long to wait."""

    minimize: str | None = None
    maximize: str | None = None
    patience: Count = 10

    @model_validator(mode="after")
    def _check_metric(self) -> Self:
        if (self.minimize is None) == (self.maximize is None):
            raise ValueError('give `minimize` or `maximize`, as in minimize = "validation_loss"')
        return self

    def features(self) -> Iterator[Feature]:
        yield Feature("stopping", [Asset.DEFENSE, Asset.EXACT_REPLIES], [Asset.PLAIN_COURSE])

    @property
    def metric(self) -> str:
        return self.minimize or self.maximize or ""
