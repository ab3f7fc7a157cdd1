"""The one place where a client's reply is checked."""

import numpy as np

from robfed_common.arrays import is_usable
from robfed_common.data.profile import Profile, check_profile
from robfed_common.errors import ProtocolError
from robfed_common.messages import NON_NEGATIVE, Answer, Part, Rejected
from robfed_server.replies import Parts


def admit_answer(reply: object, sizes: dict[Part, int], dtype: np.dtype) -> Parts | Rejected:
    if not isinstance(reply, Answer):
        return _out_of_turn(reply)
    if len(reply.vectors) != len(sizes):
        return Rejected(f"sent {len(reply.vectors)} vectors where {len(sizes)} were due")
    for (part, size), vector in zip(sizes.items(), reply.vectors, strict=True):
        if vector.shape != (size,):
            return Rejected(f"sent a {part} of {vector.size:,} numbers where {size:,} were due")
        if vector.dtype != dtype:
            return Rejected(f"sent a {part} in {vector.dtype} where {dtype} was due")
        if not is_usable(vector):
            return Rejected(f"sent a {part} that is not finite")
        if part in NON_NEGATIVE and vector.min() < 0:
            return Rejected(f"sent a negative {part}")
        if part == "tally" and (vector != vector.round()).any():
            return Rejected("sent counts that are not whole numbers")
    return dict(zip(sizes, reply.vectors, strict=True))


def admit_profile(reply: object) -> Profile | Rejected:
    if not isinstance(reply, Profile):
        return _out_of_turn(reply)
    try:
        check_profile(reply)
    except ProtocolError as error:
        return Rejected(f"described impossible data: {error}")
    return reply


def _out_of_turn(reply: object) -> Rejected:
    if isinstance(reply, Rejected):
        return reply
    return Rejected(f"sent a message of kind {type(reply).__name__} out of turn")
