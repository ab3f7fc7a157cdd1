"""Everything that a coordinator can ask of a client. Importing a module registers its operations.

`model` is y and `proxy` is z. `outer` is x where x is shared, and empty where it is not.
"""

from robfed_common.operations import (
    assess,
    bilevel,
    curvature,
    first_order,
    lifecycle,
    local_steps,
    private,
    studies,
)
from robfed_common.operations.base import OPERATIONS

__all__ = [
    "OPERATIONS",
    "assess",
    "bilevel",
    "curvature",
    "first_order",
    "lifecycle",
    "local_steps",
    "private",
    "studies",
]
