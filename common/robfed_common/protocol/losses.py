"""The losses that come with an answer, and so cost no exchange.

A site gives a loss only if it has computed that on the way to its answer, which tells more of the
same rows. The mean of several sites' vectors, as a secure sum gives it, reads as one site's does.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from robfed_common.arrays import Vector

TRAIN, VALIDATION = NAMES = "train_loss", "validation_loss"
NO_LOSSES: Vector = np.zeros(0)

_LARGEST = 1e30


def to_vector(losses: Mapping[str, float], dtype: DTypeLike) -> Vector:
    """Returns each loss followed by 1, or two zeros if it is not known or not finite."""
    if not losses:
        return NO_LOSSES
    numbers: list[float] = []
    for name in NAMES:
        loss = losses.get(name, _LARGEST)
        numbers += (loss, 1) if abs(loss) < _LARGEST else (0, 0)
    return np.array(numbers, dtype)


def from_numbers(numbers: Sequence[float]) -> dict[str, float | None]:
    """Returns the losses in a vector, which may be a liar's."""
    pairs = zip(NAMES, numbers[::2], numbers[1::2], strict=False)
    return {
        name: loss / share for name, loss, share in pairs if share > 1e-6 and abs(loss) < _LARGEST
    }
