"""`[defense]`: how replies are weighed and combined."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from robfed_common.aggregation import AnyPreAggregator, AnyRule, Pipeline
from robfed_common.aggregation.rules import Mean, SpectralTrim
from robfed_common.protocol.allowance import Requests, total
from robfed_common.settings.base import ClientName, Natural, Settings
from robfed_common.settings.features import Asset, Feature
from robfed_common.training.operations.by_class import ClassGradients
from robfed_common.training.operations.curvature import HessianProduct, NewtonDirection
from robfed_common.training.operations.first_order import LowerGradient

Level = Literal["small", "medium", "large"]
_Unit = Annotated[float, Field(ge=0, le=1)]
_Row = tuple[Level, Level, Level]


AUDIT = Feature(
    "defense.audit", [Asset.TRAINING, Asset.CONVEXITY, Asset.EXACT_REPLIES, Asset.EXACT_GRADIENTS]
)
REFERENCE_ROWS = Feature(
    "data.reference", [Asset.DEFENSE, Asset.OWN_REPLIES, Asset.ALIKE_REPLIES, Asset.KNOWN_PENALTY]
)


class Fuzzy(Settings):
    """The settings of fuzzy weighting.

    `rules[size][balance]` is the weight. Each variable's three triangles peak at `peaks`.
    """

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
    """The `[defense]` table. With no `rule`, it selects the default defence."""

    max_byzantine: Natural | None = None
    rule: AnyRule | None = None
    before: tuple[AnyPreAggregator, ...] = ()
    weighting: Literal["uniform", "size", "fuzzy"] | None = None
    fuzzy: Fuzzy = Field(default_factory=Fuzzy)
    allow_breakdown: bool = False
    seed: Natural | None = None
    audit: bool = False  # beside a named rule; the default defence always audits
    trusted: tuple[ClientName, ...] = ()

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if self.before and self.rule is None:
            raise ValueError("`before` needs a `rule` to follow it, such as 'geometric-median'")
        return self

    def features(self) -> Iterator[Feature]:
        if self.rule is not None:
            removes = [] if self.rule.needs_reference else [Asset.REFERENCE]
            yield Feature(f'defense.rule = "{self.rule.kind}"', [Asset.DEFENSE], removes)
        if self.max_byzantine:
            yield Feature("defense.max_byzantine", removes=[Asset.HONEST_SITES])
        if self.weighting not in (None, "size"):
            yield Feature("defense.weighting", [Asset.DEFENSE])
        if self.trusted:
            own_replies = [Asset.EXACT_REPLIES, Asset.SINGLE_REPLIES, Asset.ALIKE_REPLIES]
            yield Feature("defense.trusted", [Asset.DEFENSE, Asset.REFERENCE, *own_replies])
        if self.audit:
            yield AUDIT

    def requests(self, algorithm: Requests) -> Requests:
        """Returns the most requests that it adds to those of the algorithm."""
        # The final model is compared with the plain mean's.
        is_checked = self.rule is None and LowerGradient in algorithm
        closing: Requests = {LowerGradient: 1} if is_checked else {}
        # The default defence may ask for any of the gradients class by class instead.
        is_split = is_checked and self.max_byzantine != 0
        split: Requests = {ClassGradients: algorithm[LowerGradient] + 1} if is_split else {}
        # Trusted sites solve for a step, by a few products, for each of a reply's gradients.
        steps = sum(len(kind.parts) * count for kind, count in algorithm.items())
        solving: Requests = {NewtonDirection: steps, HessianProduct: 6 * steps}
        return total(closing, split, solving if self.trusted else {})

    @property
    def needs_reference(self) -> bool:
        return self.rule is not None and self.rule.needs_reference

    def pipeline(self, max_byzantine: int) -> Pipeline:
        """Returns the named rule with its `before` steps, or else the default defence's last rule.

        That is the mean if `max_byzantine` is 0, and otherwise `spectral-trim`, which needs as many
        clients as the rest of the chain.
        """
        if self.rule is not None:
            return Pipeline(before=self.before, rule=self.rule)
        if max_byzantine == 0:
            return Pipeline(rule=Mean())
        return Pipeline(rule=SpectralTrim())

    def clients_needed(self, max_byzantine: int, *, has_reference: bool) -> int:
        """Returns the fewest clients with which this defence withstands `max_byzantine`."""
        if self.allow_breakdown:
            return 1
        if self.trusted or (has_reference and self.rule is None):
            # Trust is relative, so there must be one honest client besides the trusted sites.
            return max_byzantine + 1 + len(self.trusted) * bool(max_byzantine)
        return self.pipeline(max_byzantine).clients_needed(max_byzantine)
