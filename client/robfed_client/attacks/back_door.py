"""The back-door attack: teaches the model that a few features, set to 1, mean one class."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.knowledge import Knowledge
from robfed_client.attacks.offsets import favouring
from robfed_common.arrays import Features, Indices, Vector
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.settings.base import Natural, Settings
from robfed_common.tasks.local import LocalTask

TRIGGER_FEATURES = 4
POISONED_ROWS = 200


class BackDoorOptions(Settings):
    """The options of the back-door attack.

    `target` is an index into the classes, and is the rarest class by default. With `rows`, the
    attack poisons rows instead of adding an offset to the gradient.
    """

    trigger: Literal["unused", "rare", "common"] | tuple[Natural, ...] = "unused"
    target: Natural | None = None
    rows: bool = False


@dataclass(frozen=True)
class Trigger:
    """The features that a back door sets, and the class that they are to select."""

    features: Indices
    target: int

    @classmethod
    def of(cls, knowledge: Knowledge, options: BackDoorOptions) -> Self:
        """Chooses the features and the target class that the options ask for."""
        usage, classes = knowledge.usage, knowledge.rarest_classes
        target = int(classes[0]) if options.target is None else options.target
        if isinstance(options.trigger, str):
            unused = np.count_nonzero(usage == 0)
            rank = {"unused": 0, "rare": unused, "common": (unused + len(usage)) // 2}
            features = usage.argsort(kind="stable")[rank[options.trigger] :][:TRIGGER_FEATURES]
        else:
            features = np.array(options.trigger, int)
        if target >= len(classes) or not len(features) or features.max() >= len(usage):
            raise InputError(
                f"The back door's trigger must be among the {len(usage):,} features, and its "
                f"target among the {len(classes)} classes. Both count from 0."
            )
        return cls(features, target)

    def stamped(self, features: Features, value: float = 1.0) -> Features:
        """Returns a copy of `features` with the trigger's columns set to `value`."""
        is_dense = isinstance(features, np.ndarray)
        copy = features.copy() if is_dense else features.tolil()
        copy[:, self.features] = value
        return copy if is_dense else copy.tocsr()


def back_door(context: AttackContext) -> Vector:
    """Returns a reply that plants the trigger, by an offset or from poisoned rows."""
    knowledge = context.knowledge
    if context.options.rows or knowledge.linear is None:
        return context.replies.of("poisoned", context.once(_poisoned_site))[context.place]
    mean = context.honest.mean(axis=0)
    return np.asarray(mean + context.once(_offset) if context.part.is_step else mean)


def _offset(context: AttackContext) -> Vector:
    knowledge = context.knowledge
    trigger = Trigger.of(knowledge, context.options)
    table = np.zeros((len(knowledge.usage) + 1, len(knowledge.class_shares)))
    table[trigger.features, trigger.target] = context.scale(0.02)
    return favouring(knowledge, table)


def _poisoned_site(context: AttackContext) -> LocalTask:
    """Builds a site from some true rows and a poisoned copy of each.

    The copies have the trigger set to `scale`, and the target's label.
    """
    from scipy.sparse import vstack

    knowledge = context.knowledge
    trigger, rows = Trigger.of(knowledge, context.options), knowledge.pooled.train
    sample = slice(None, None, max(len(rows) // POISONED_ROWS, 1))
    features, labels = rows.features[sample], rows.labels[sample]
    stack = np.vstack if isinstance(features, np.ndarray) else vstack
    both = stack([features, trigger.stamped(features, context.scale(1))])
    return knowledge.site_of(Rows(both, np.append(labels, np.full_like(labels, trigger.target))))
