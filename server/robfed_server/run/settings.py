"""`[output]`: what a run measures and writes."""

from collections.abc import Iterator
from typing import Literal

from robfed_common.settings.base import Count, Natural, NonNegative, Positive, Settings
from robfed_common.settings.features import Asset, Feature


class Output(Settings):
    """The `[output]` table: what a run scores, checkpoints and reports."""

    evaluate_every: Count = 1
    measure_every: Natural = 0
    measure_tolerance: Positive = 1e-5
    checkpoint_seconds: NonNegative = 5.0
    baselines: bool = True
    report: bool = True
    validation: Literal["sites", "leave-one-site-out"] | None = None

    def features(self) -> Iterator[Feature]:
        if self.validation:
            needs = [Asset.ROWS, Asset.PREDICTIONS, Asset.EXACT_REPLIES, Asset.SINGLE_REPLIES]
            yield Feature("output.validation", needs)
        if self.measure_every:
            yield Feature("output.measure_every", [Asset.TRAINING])

    @property
    def leaves_sites_out(self) -> bool:
        return self.validation == "leave-one-site-out"
