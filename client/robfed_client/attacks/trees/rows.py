"""Attacks that answer every request truly, but from poisoned rows."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.knowledge import Knowledge
from robfed_common.arrays import Arrays, Features, Vector
from robfed_common.data.outcomes.base import Labels, Metrics
from robfed_common.data.profile import Profile
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.randomness import generator
from robfed_common.settings.base import Natural, Settings, Share
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.local import LocalTask
from robfed_common.trees.predictor import TreePredictor

# Where the label is a number, attackers want it this many deviations above the mean.
HIGH_LABEL = 1.5


class BinOptions(Settings):
    """The options of `bin-back-door`.

    The trigger is the value at a `quantile` of one `column`, which counts from 0. By default that
    is the column of numbers that says least about the label.
    """

    column: Natural | None = None
    quantile: Share = 0.99


@dataclass(frozen=True)
class BinTrigger:
    """The value that a back door gives one column, and the label that it is to select."""

    column: int
    value: float
    target: float

    @classmethod
    def of(cls, knowledge: Knowledge, options: BinOptions) -> Self:
        rows, target = knowledge.pooled.train, _target(knowledge)
        predictor = cast(TreePredictor, knowledge.context.predictor)
        cells = np.nan_to_num(rows.features.astype(float))
        spreads, wanted = cells.std(axis=0), -np.abs(rows.labels - target)
        links = np.abs((wanted - wanted.mean()) @ cells) / np.where(spreads > 0, spreads, 1)
        column = options.column
        if column is None:
            column = int(np.lexsort((links, predictor.is_category, spreads == 0))[0])
        if column >= predictor.width:
            raise InputError(f"The back door's column must be below {predictor.width:,}.")
        return cls(column, np.quantile(cells[:, column], options.quantile, method="higher"), target)

    def stamped(self, features: Features) -> Features:
        copy = features.copy()
        copy[:, self.column] = self.value
        return copy

    def success(self, context: RunContext, model: Arrays, test: Rows) -> Metrics:
        """Returns the share of the other labels' rows that get the target once they are stamped.

        A number counts as the target if it is at least half as high.
        """

        def is_target(labels: Labels) -> Labels:
            return labels >= self.target / 2 if context.schema.target else labels == self.target

        if not len(others := test.features[~is_target(test.labels)]):
            return {}
        predictions = np.asarray(context.predictor.predict(model, self.stamped(others)))
        decided = context.schema.outcome.decide(predictions)
        return {"back_door_success": float(is_target(decided).mean())}


def bin_back_door(context: AttackContext) -> Vector:
    """Gives a share `scale` of its rows the trigger and the target's label."""
    return context.replies.of("poisoned", context.once(_triggered_site))[context.place]


def relabel(context: AttackContext) -> Vector:
    """Holds rows of the target's label only, of which a share `scale` truly have another."""
    return context.replies.of("relabelled", context.once(_relabelled_site))[context.place]


def relabelled_profile(profile: Profile) -> Profile:
    """Returns the profile of a site that holds only the rarest class, or only high labels."""
    if profile.target:
        (label,) = profile.target
        high = replace(label, mean=label.mean + HIGH_LABEL * label.deviation, deviation=0.0)
        return replace(profile, target=(high,))
    rarest = np.arange(len(profile.classes)) == np.argmin(profile.class_counts)
    return replace(profile, class_counts=tuple((profile.rows * rarest).tolist()))


def _target(knowledge: Knowledge) -> float:
    return HIGH_LABEL if knowledge.context.schema.target else int(knowledge.rarest_classes[0])


def _triggered_site(context: AttackContext) -> LocalTask:
    knowledge = context.knowledge
    trigger, rows = BinTrigger.of(knowledge, context.options), knowledge.pooled.train
    chosen = generator(context.seed, "poisoned rows").random(len(rows)) < context.scale(0.05)
    features = np.where(chosen[:, None], trigger.stamped(rows.features), rows.features)
    return knowledge.site_of(Rows(features, np.where(chosen, trigger.target, rows.labels)))


def _relabelled_site(context: AttackContext) -> LocalTask:
    knowledge, random = context.knowledge, generator(context.seed, "relabelled rows")
    rows, target = knowledge.pooled.train, _target(knowledge)
    is_number = bool(knowledge.context.schema.target)
    is_true = rows.labels > np.median(rows.labels) if is_number else rows.labels == target
    is_false = rows.labels < np.median(rows.labels) if is_number else ~is_true
    wrong = min(max(context.scale(1), 0), 1)
    odds = wrong * is_false / max(is_false.sum(), 1) + (1 - wrong) * is_true / max(is_true.sum(), 1)
    chosen = random.choice(len(rows), len(rows), p=odds / odds.sum() if odds.any() else None)
    return knowledge.site_of(Rows(rows.features[chosen], np.full_like(rows.labels, target)))
