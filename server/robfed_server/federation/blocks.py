"""Splits a large cohort into secret random blocks, in each of which the honest are the majority.

The default defence compares replies in pairs. Block by block, its work is linear in the clients.
"""

from dataclasses import replace

import numpy as np

from robfed_server.federation.replies import Replies
from robfed_server.federation.sampling import byzantine_in_sample

# Up to twice this many replies are left whole.
BLOCK = 256

# The bound on the liars in a block fails in 1 of 100 runs that have this many exchanges.
EXCHANGES = 10_000


def is_large(replies: Replies) -> bool:
    return len(replies.by_client) > 2 * BLOCK


def blocks(replies: Replies, random: np.random.Generator) -> list[Replies]:
    """Splits the replies into random blocks, each with an honest majority.

    The blocks grow as the liars approach half of the clients, until there is only one.
    """
    names, count = replies.names, len(replies.by_client) // BLOCK
    while count > 1:
        largest = -(-len(names) // count)
        hostile = byzantine_in_sample(len(names), replies.max_byzantine, largest, count * EXCHANGES)
        if 2 * hostile < len(names) // count:
            hands = np.array_split(random.permutation(len(names)), count)
            dealt = ({names[at]: replies.by_client[names[at]] for at in sorted(h)} for h in hands)
            block = replace(replies, max_byzantine=hostile, is_block=True)
            return [replace(block, by_client=each) for each in dealt]
        count //= 2
    return [replies]
