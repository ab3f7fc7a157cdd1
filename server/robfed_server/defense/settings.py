"""`[defense]`: how replies are weighed and combined."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from robfed_common.aggregation import AnyPreAggregator, AnyRule, Pipeline
from robfed_common.aggregation.rules import Mean, SpectralTrim
from robfed_common.settings.base import ClientName, Natural, Settings, added

Level = Literal["small", "medium", "large"]
_Unit = Annotated[float, Field(ge=0, le=1)]
_Row = tuple[Level, Level, Level]


class Fuzzy(Settings):
    """`rules[size][balance]` is the weight. Each variable's three triangles peak at `peaks`."""

    rules: tuple[_Row, _Row, _Row] = (
        ("small", "small", "medium"),
        ("small", "medium", "large"),
        ("medium", "large", "large"),
    )
    peaks: tuple[_Unit, _Unit, _Unit] = (0.0, 0.5, 1.0)

    @model_validator(mode="after")
    def _check_peaks(self) -> Self:
        if not self.peaks[0] < self.peaks[1] < self.peaks[2]:
            raise ValueError("peaks must rise, as in [0.0, 0.5, 1.0]")
        return self


class Defense(Settings):
    max_byzantine: Natural | None = None
    rule: AnyRule | None = None
    before: tuple[AnyPreAggregator, ...] = ()
    weighting: Literal["uniform", "size", "fuzzy"] | None = None
    fuzzy: Fuzzy = Field(default_factory=Fuzzy)
    allow_breakdown: bool = False
    seed: Natural | None = None
    audit: bool = added(False)  # beside a named rule; the default defence always audits
    trusted: tuple[ClientName, ...] = added(())

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if self.before and self.rule is None:
            raise ValueError("`before` needs a `rule` to follow it, such as 'geometric-median'")
        if self.trusted and self.rule is not None:
            raise ValueError("a named `rule` would ignore `trusted`; leave one of them out")
        return self

    @property
    def needs_reference(self) -> bool:
        return self.rule is not None and self.rule.needs_reference

    def pipeline(self, max_byzantine: int) -> Pipeline:
        """The named rule or, for what the default defence has no better way with, its own."""
        if self.rule is not None:
            return Pipeline(before=self.before, rule=self.rule)
        if max_byzantine == 0:
            return Pipeline(rule=Mean())
        return Pipeline(rule=SpectralTrim())

    def clients_needed(self, max_byzantine: int, *, has_reference: bool) -> int:
        if self.allow_breakdown:
            return 1
        if (has_reference or self.trusted) and self.rule is None:
            # Trust is relative, so one honest client must stand beside the trusted sites.
            return max_byzantine + 1 + len(self.trusted) * bool(max_byzantine)
        return self.pipeline(max_byzantine).clients_needed(max_byzantine)
