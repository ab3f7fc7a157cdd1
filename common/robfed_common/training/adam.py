"""Adam (Kingma and Ba, 2015) for the outer variable, wherever that lives."""

import numpy as np

from robfed_common.arrays import Vector

FIRST_DECAY, SECOND_DECAY = 0.9, 0.999


def adam(
    gradient: Vector, first: Vector, second: Vector, count: int
) -> tuple[Vector, Vector, Vector]:
    """Returns Adam's direction, whose entries are about 1 in size, and the two new moments.

    `count` is the step's number, from 1.
    """
    first = FIRST_DECAY * first + (1 - FIRST_DECAY) * gradient
    second = SECOND_DECAY * second + (1 - SECOND_DECAY) * gradient**2
    scale = np.sqrt(second / (1 - SECOND_DECAY**count)) + 1e-12
    return first / (1 - FIRST_DECAY**count) / scale, first, second
