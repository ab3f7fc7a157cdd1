"""`[output]`: what a run measures and writes."""

from typing import Annotated, Literal, Self
from pydantic import Field
from robfed_common.settings.base import Count, Natural, NonNegative, Positive, Settings, added



class Output(Settings):
    evaluate_every: Count = 1
    measure_every: Natural = 0
    measure_tolerance: Positive = 1e-5
    checkpoint_seconds: NonNegative = 5.0
    baselines: bool = True
    report: bool = True
    validation: Literal["sites", "leave-one-site-out"] | None = added(None)

    @property
    def leaves_sites_out(self) -> bool:
        return self.validation == "leave-one-site-out"
