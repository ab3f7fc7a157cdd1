"""An operation is one class: a request, a description of its reply, and how a site computes it."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from robfed_common.arrays import LARGEST_VALUE, Arrays, Vector
from robfed_common.errors import ProtocolError
from robfed_common.training.problems.linear import LinearStructure

if TYPE_CHECKING:
    from robfed_common.tasks.context import Dimensions
    from robfed_common.training.local import LocalProblem

Objective: TypeAlias = Literal["lower", "upper"]

# The vectors of a reply, and the site's next private state.
Computed: TypeAlias = tuple[list[Vector], Arrays]


@dataclass(frozen=True, eq=False)
class Part:
    """One vector of a reply. Its `name` is public: attacks' `only` and checkpoints use it."""

    name: str
    size: Callable[[Any, Dimensions], int] = lambda request, dimensions: dimensions.model

    is_step: bool = False
    """Whether the model will move along it, so that reference rows can judge it."""

    is_statistic: bool = False
    """Whether it only steers the run, as a step size does. Then no rule sees it: it is trimmed."""

    gradient_at: str | None = None
    """If it is a gradient in the model, the request's field that says where."""

    objective: Objective | None = None
    """The objective that it is the whole gradient of, if any. The audit checks its convexity."""

    non_negative: bool = False
    is_count: bool = False


@dataclass(frozen=True, eq=False)
class Operation:
    """The fields are the request: vectors, and ints and floats that are not negative."""

    parts: ClassVar[tuple[Part, ...]] = ()

    reveals: ClassVar[str | None] = None
    """What its reply tells of a site, in plain words. A site refuses one that does not say."""

    additive: ClassVar[bool] = False
    """Whether the replies' weighted mean is what the pooled rows would reply."""

    deterministic: ClassVar[bool] = False
    """Whether the reply is exact. The audit takes no other as proof."""

    moves_outer: ClassVar[bool] = False
    """Whether x takes a full step afterwards, which makes the lower objective another function."""

    is_training: ClassVar[bool] = True
    """Whether it goes to a sample of the clients and of their rows, in a run that samples."""

    allows_bfloat16: ClassVar[bool] = False
    """Whether request and reply may travel in 16 bits. All its fields must be vectors."""

    def compute(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        """`outer` is x, shared or private. Returns `state` itself to leave it unchanged."""
        raise ProtocolError(f"a {type(self).__name__} request out of turn")

    def reply_sizes(self, dimensions: Dimensions) -> dict[Part, int]:
        """The vectors of a good reply, in order. A part of size 0 is not sent."""
        return {part: size for part in self.parts if (size := part.size(self, dimensions))}

    def point(self, part: Part) -> tuple[Vector, Vector]:
        """The model and the shared x at which this part of the reply is computed."""
        model = getattr(self, part.gradient_at or "model")
        return model, getattr(self, "outer", model[:0])

    def lower_factor(self, part: Part) -> float:
        """How many times this part holds the lower objective's gradient."""
        return float(part.objective == "lower")

    def ridge_gradient(self, part: Part, linear: LinearStructure) -> Vector | float:
        """The share of this part that is the same at every honest site, whatever its rows."""
        if not (factor := self.lower_factor(part)):
            return 0.0
        model, outer = self.point(part)
        return factor * linear.ridge(outer) * model

    def is_own_step(self, part: Part) -> bool:
        """Whether this part follows the client's own gradient, not one that it was sent."""
        return part.is_step and self.acute_to(part) is None

    def acute_to(self, part: Part) -> Vector | None:
        """A vector with which this part of every honest reply makes an acute angle."""
        return None

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        """What is allowed for each vector of the request that is not as long as the model."""
        return {"outer": (dimensions.outer,)}

    def check(self, dimensions: Dimensions) -> None:
        """Bounds the size and the work of a request. The coordinator is not trusted either."""
        lengths = self.lengths(dimensions)
        if dimensions.outer and "outer" in lengths and not hasattr(self, "outer"):
            raise ProtocolError(f"a {type(self).__name__} request with no x, which this task needs")
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                allowed = lengths.get(name, (dimensions.model,))
                if len(value) not in allowed or (len(value) and value.dtype != dimensions.dtype):
                    raise ProtocolError(f"a {name} of {len(value):,} {value.dtype} numbers")
            elif not 0 <= value < LARGEST_VALUE:  # NaN fails too
                raise ProtocolError(f"a {name} of {value}")


OPERATIONS: dict[str, type[Operation]] = {}

OperationT = TypeVar("OperationT", bound=Operation)


@dataclass_transform(frozen_default=True, eq_default=False)
def operation(kind: type[OperationT]) -> type[OperationT]:
    """Makes the class a frozen dataclass, and registers it under its name, which is public.

    It travels as the protobuf message of that name or, if there is none, as an `Extension`.
    """
    if kind.__name__ in OPERATIONS:
        raise TypeError(f"There is an operation {kind.__name__} already.")
    OPERATIONS[kind.__name__] = kind = dataclass(frozen=True, eq=False)(kind)
    return kind
