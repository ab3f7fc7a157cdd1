"""The fake-rows attack: correctly computed replies from made-up rows.

No check on single replies can tell them from a real site's.
"""

from typing import Literal

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.knowledge import Knowledge
from robfed_common.arrays import Indices, Matrix
from robfed_common.data.rows import Rows
from robfed_common.settings.base import Count, Settings
from robfed_common.tasks.local import LocalTask

# A fake site has about this many copies of the class means, if the classes keep their true shares.
ROWS = 50


class FakeRowsOptions(Settings):
    """The options of the fake-rows attack.

    `classes` limits it to that many of the rarest classes. With `split`, those are divided among
    the attackers.
    """

    labels: Literal["reversed", "shifted", "nearest", "commonest", "true"] = "reversed"
    classes: Count | None = None
    split: bool = False


def fake_rows(context: AttackContext) -> Matrix:
    """Returns the reply of each fake site, one per row."""
    sites = enumerate(context.once(_sites))
    return np.stack([context.replies.of(f"fake {at}", site)[context.place] for at, site in sites])


def _sites(context: AttackContext) -> list[LocalTask]:
    """Builds fake sites from each class's mean row, moved `scale` times as far from the centre.

    A negative scale mirrors the row through the centre.
    """
    knowledge, options = context.knowledge, context.options
    means, chosen = knowledge.class_means, knowledge.rarest_classes[: options.classes]
    rows = means.mean(axis=0) + context.scale(1) * (means - means.mean(axis=0))
    labels = _labels(knowledge, chosen, options.labels)
    copies = np.ceil(ROWS * knowledge.class_shares if options.labels == "true" else 1)
    counts = np.maximum(np.broadcast_to(copies, len(means)), 1).astype(int)
    groups = min(context.settings.count, len(chosen)) if options.split else 1
    picks = (np.repeat(chosen[at::groups], counts[chosen[at::groups]]) for at in range(groups))
    return [knowledge.site_of(Rows(rows[pick], labels[pick])) for pick in picks]


def _labels(knowledge: Knowledge, chosen: Indices, how: str) -> Indices:
    """Returns the label that each class's row is given."""
    means, true = knowledge.class_means, np.arange(len(knowledge.class_means))
    if how == "reversed":
        return knowledge.context.schema.outcome.flip(true)
    if how == "commonest":
        return np.full_like(true, knowledge.rarest_classes[-1])
    if how == "nearest":
        distances = np.vecdot(means, means) - 2 * means @ means.T
        return np.asarray(np.where(np.eye(len(means)), np.inf, distances).argmin(axis=1))
    if how == "shifted":
        true[chosen] = np.roll(chosen, 1)
    return true
