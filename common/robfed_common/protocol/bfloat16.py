"""Gradient exchanges in 16 bits. A bfloat16 is the upper half of a float32, held here as a uint16.

Rounding happens above the transports, so that gRPC and in-memory runs still agree to the bit.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from robfed_common.arrays import Vector
from robfed_common.protocol.messages import Answer
from robfed_common.protocol.operation import Operation

BFLOAT16 = np.dtype("<u2")
_LARGEST = 3.38e38

M = TypeVar("M")


def to_bfloat16(message: M) -> M:
    """Converts an answer, or a request that allows it, to 16 bits.

    Any other message is returned as it is.
    """
    return cast(M, _convert(message, _narrow))


def from_bfloat16(message: M, dtype: DTypeLike) -> M:
    """Converts a message's 16-bit vectors to `dtype`."""
    return cast(M, _convert(message, lambda bits: _widen(bits, dtype)))


def is_bfloat16(request: Operation) -> bool:
    return request.allows_bfloat16 and any(
        getattr(value, "dtype", None) == BFLOAT16 for value in vars(request).values()
    )


def _convert(message: object, change: Callable[[Any], Any]) -> object:
    if isinstance(message, Operation) and message.allows_bfloat16:
        return type(message)(*map(change, vars(message).values()))
    if isinstance(message, Answer):
        return Answer(tuple(map(change, message.vectors)), change(message.losses))
    return message


def _narrow(vector: Vector) -> NDArray[np.uint16]:
    # Clip first, or an honest client's finite number could round to infinity and get it excluded.
    bits = vector.clip(-_LARGEST, _LARGEST).astype(np.float32, copy=False).view(np.uint32)
    bits += 0x8000  # round to the nearest
    bits >>= 16
    return bits.astype(BFLOAT16)


def _widen(bits: NDArray[Any], dtype: DTypeLike) -> Vector:
    if bits.dtype != BFLOAT16:
        return bits
    with np.errstate(invalid="ignore"):  # a liar may send a signalling NaN
        return np.asarray(np.left_shift(bits, 16, dtype=np.uint32).view(np.float32), dtype)
