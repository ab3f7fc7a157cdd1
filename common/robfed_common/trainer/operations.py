"""The request of a trainer's round."""

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.protocol.operation import Computed, Part, operation
from robfed_common.tasks.operations import ModelOperation
from robfed_common.trainer.local import LocalTrainer

UPDATE = Part("update", lambda _, sizes: sizes.model - sizes.statistics, is_step=True)
STATISTICS = Part("statistics", lambda _, sizes: sizes.statistics, is_statistic=True)
REMAINDERS = Part("remainders", lambda _, sizes: sizes.statistics, is_statistic=True)


@operation
class Fit(ModelOperation):
    """Asks for the weights before local training less those after, which points as a gradient does.

    Running statistics and integer tensors are a part of their own, so that no rule sees them. What
    rounding takes from those follows as a third part.
    """

    works_on = LocalTrainer
    is_training = True
    reveals = "the change in the weights over a round of its own training"
    parts = (UPDATE, STATISTICS, REMAINDERS)
    round: int

    def compute(self, local: LocalTrainer, state: Arrays) -> Computed:
        (update, statistics), state = local.fit(self.arrays(local.context), self.round, state)
        rounded = local.typed(statistics)
        return [update, rounded, statistics - rounded] if len(statistics) else [update], state

    def is_local_update(self, part: Part) -> bool:
        return part is UPDATE

    def point(self, part: Part) -> tuple[Vector, Vector]:
        values = np.concatenate([each.values for each in self.model])
        return values, values[:0]
