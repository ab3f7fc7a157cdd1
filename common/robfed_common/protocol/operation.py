"""An operation is one class: a request, a description of its reply, and how a site computes it."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from robfed_common.arrays import LARGEST_VALUE, Arrays, Vector
from robfed_common.errors import ProtocolError
from robfed_common.protocol.briefing import Dimensions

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
    """Whether it only steers the run, as a step size does.

    Such a part is trimmed; no rule sees it.
    """

    gradient_at: str | None = None
    """If it is a gradient in the model, this names the request's field where it is taken."""

    objective: Objective | None = None
    """The objective that it is the whole gradient of, if any. The audit checks its convexity."""

    non_negative: bool = False
    is_count: bool = False


@dataclass(frozen=True, eq=False)
class Operation:
    """One kind of request. Its fields are vectors, or ints and floats that are not negative."""

    works_on: ClassVar[type] = object
    """The kind of `LocalTask` that `compute` takes. A site with another refuses the request."""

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

    def compute(self, local: Any, state: Arrays) -> Computed:
        """Returns the reply's vectors and the next state, which is `state` itself if unchanged."""
        raise ProtocolError(f"a {type(self).__name__} request out of turn")

    def reply_sizes(self, dimensions: Dimensions) -> dict[Part, int]:
        """Returns the size of each vector of a good reply, in order.

        A part of size 0 is not sent.
        """
        return {part: size for part in self.parts if (size := part.size(self, dimensions))}

    def point(self, part: Part) -> tuple[Vector, Vector]:
        """Returns the flat model and the shared x at which this part is computed, if any."""
        model = getattr(self, part.gradient_at or "model", np.zeros(0))
        return model, getattr(self, "outer", model[:0])

    def lower_factor(self, part: Part) -> float:
        """Returns the factor by which this part includes the lower objective's gradient."""
        return float(part.objective == "lower")

    def is_own_step(self, part: Part) -> bool:
        """Returns whether this part follows the client's own gradient, not one that it was sent."""
        return part.is_step and self.acute_to(part) is None

    def is_local_update(self, part: Part) -> bool:
        """Returns whether this part sums several steps of training on the site's own rows."""
        return False

    def acute_to(self, part: Part) -> Vector | None:
        """Returns a vector at an acute angle to this part of every honest reply, or None."""
        return None

    def serialized(self) -> Iterator[bytes | memoryview]:
        """Yields bytes that differ for any two different requests of this kind."""
        for value in vars(self).values():
            is_vector = isinstance(value, np.ndarray)
            yield f" {len(value)}:".encode() if is_vector else f" {value!r};".encode()
            yield np.ascontiguousarray(value).data if is_vector else b""

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        """Returns the lengths allowed for request vectors that need not be the model's size."""
        return {"outer": (dimensions.outer,)}

    def check(self, dimensions: Dimensions) -> None:
        """Raises `ProtocolError` if the request's sizes or work are out of bounds.

        A client does not trust the coordinator either.
        """
        lengths = self.lengths(dimensions)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                allowed = lengths.get(name, (dimensions.model,))
                if len(value) not in allowed or (len(value) and value.dtype != dimensions.dtype):
                    raise ProtocolError(f"a {name} of {len(value):,} {value.dtype} numbers")
            elif not 0 <= value < LARGEST_VALUE:  # NaN fails too
                raise ProtocolError(f"a {name} of {value}")


@dataclass(frozen=True, eq=False)
class UnknownOperation(Operation):
    """Stands for an `Extension` that this machine has no class for. A site refuses it."""

    name: str


OPERATIONS: dict[str, type[Operation]] = {}

OperationT = TypeVar("OperationT", bound=Operation)


@dataclass_transform(frozen_default=True, eq_default=False)
def operation(kind: type[OperationT]) -> type[OperationT]:
    """Makes the class a frozen dataclass, and registers it under its name, which is public.

    A built-in one travels as the protobuf message of that name, and any other as an `Extension`.
    """
    if kind.__name__ in OPERATIONS:
        raise TypeError(f"There is an operation {kind.__name__} already.")
    OPERATIONS[kind.__name__] = kind = dataclass(frozen=True, eq=False)(kind)
    return kind
