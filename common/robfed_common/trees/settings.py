"""`[task]` with `model = "trees"`."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from robfed_common.data.schema import Schema
from robfed_common.data.settings import LabelType
from robfed_common.protocol.allowance import Requests
from robfed_common.protocol.briefing import Briefing
from robfed_common.settings.base import Count, Natural, Positive
from robfed_common.settings.features import Asset, Feature
from robfed_common.tasks.base import Task
from robfed_common.trees.bins import GRID_PASSES
from robfed_common.trees.local import LocalTrees, TreeContext
from robfed_common.trees.operations import MAX_BINS, AddTrees, LeafSums, NodeHistograms, ValueShares
from robfed_common.trees.predictor import TreePredictor

STOPPING_PERIOD = 10

_Fraction = Annotated[float, Field(gt=0, le=1)]


def _by_kind(**defaults: float) -> Callable[[dict[str, Any]], Any]:
    return lambda earlier: defaults[earlier["kind"]]


class TreeSettings(Task):
    """The settings of gradient-boosted trees. Each round adds a tree, or one for each class."""

    local = LocalTrees
    has_common_state = True

    kind: Literal["classify", "regress"] = "classify"
    model: Literal["trees"] = "trees"
    dtype: Literal["float32", "float64"] = "float32"
    depth: Annotated[Count, Field(le=10)] = Field(default_factory=_by_kind(classify=6, regress=10))
    learning_rate: _Fraction = 0.15
    bins: Annotated[Count, Field(ge=2, le=MAX_BINS)] = 8
    min_leaf_rows: Annotated[Count, Field(ge=3)] = 10
    # A row's Hessian is 1 for a number, and about a tenth of that for a class.
    l2: Positive = Field(default_factory=_by_kind(classify=3.0, regress=50.0))
    column_share: _Fraction | None = None
    patience: Natural = 50

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if isinstance(table, dict) and (unknown := table.keys() - cls.model_fields):
            keys = ", ".join(cls.model_fields)
            raise ValueError(f"trees have no key {min(unknown)!r:.60}. Theirs are: {keys}")
        return table

    @property
    def label_type(self) -> LabelType:
        return "number" if self.kind == "regress" else "class"

    def predictor(self, schema: Schema, seed: int) -> TreePredictor:
        return TreePredictor(schema, self.depth)

    def context(self, briefing: Briefing, seed: int) -> TreeContext:
        period = STOPPING_PERIOD if self.patience else None
        return TreeContext(**vars(super().context(briefing, seed)), stopping_period=period)

    def lacks(self) -> set[Asset]:
        unsupported = {Asset.REFERENCE, Asset.OWN_REPLIES, Asset.SHORT_NUMBERS}
        return super().lacks() - {Asset.TREES} | unsupported

    def features(self) -> Iterator[Feature]:
        # A site that sat a round out would have to be sent the whole forest again.
        yield Feature('task.model = "trees"', [Asset.EVERY_SITE], self.lacks())

    def requests(self, rounds: int) -> Requests:
        growing: Requests = {NodeHistograms: self.depth * rounds, LeafSums: rounds}
        return {ValueShares: GRID_PASSES, AddTrees: 2 * (rounds + 1), **growing}
