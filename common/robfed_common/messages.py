"""What coordinator and clients say to each other, free of any transport.

Each class mirrors the protobuf message of the same name. `model` is y and `proxy` is z. `outer` is
x where x is shared, and empty where it is private or absent.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.data.profile import Profile
from robfed_common.metrics import tally_size

PROTOCOL_VERSION = 1

# The most work that a client will do for one request.
MAX_CG_ITERATIONS = 1000
MAX_LINE_STEPS = 32

# The kinds of vector in a reply. Each is aggregated apart from the others.
Part: TypeAlias = Literal[
    "gradient",
    "proxy-gradient",
    "penalty-gradient",
    "upper-gradient",
    "outer-gradient",
    "hessian-product",
    "direction",
    "slopes",
    "sensitivity",
    "smoothness",
    "tally",
]
GRADIENTS: tuple[Part, ...] = ("gradient", "proxy-gradient", "penalty-gradient", "upper-gradient")
NON_NEGATIVE: tuple[Part, ...] = ("sensitivity", "smoothness", "tally")


@dataclass(frozen=True)
class Dimensions:
    """The sizes that every message of a run must have."""

    model: int
    outer: int
    classes: int
    dtype: np.dtype[np.floating]


@dataclass(frozen=True, eq=False)
class Request:
    parts: ClassVar[tuple[Part, ...]] = ()

    def reply_sizes(self, dimensions: Dimensions) -> dict[Part, int]:
        """The vectors of a good reply, in order. A private x has no gradient to send."""
        sizes = {part: self._size(part, dimensions) for part in self.parts}
        return {part: size for part, size in sizes.items() if size}

    def point(self, part: Part) -> tuple[Vector, Vector]:
        """The model and the shared x at which this part of the reply is computed."""
        model = getattr(self, "proxy" if part == "proxy-gradient" else "model")
        return model, getattr(self, "outer", model[:0])

    def _size(self, part: Part, dimensions: Dimensions) -> int:
        return dimensions.outer if part == "outer-gradient" else dimensions.model


@dataclass(frozen=True, eq=False)
class Describe(Request):
    """Asks for the client's `Profile`."""


@dataclass(frozen=True, eq=False)
class LowerGradient(Request):
    """∇y g."""

    parts = ("gradient",)
    model: Vector
    outer: Vector


@dataclass(frozen=True, eq=False)
class UpperGradient(Request):
    """∇y f."""

    parts = ("upper-gradient",)
    model: Vector
    outer: Vector


@dataclass(frozen=True, eq=False)
class PenaltyGradient(Request):
    """Both gradients of f(x, y) + λ (g(x, y) − g(x, z)). A private x takes its step instead."""

    parts: ClassVar[tuple[Part, ...]] = ("penalty-gradient", "outer-gradient")
    model: Vector
    proxy: Vector
    outer: Vector
    penalty: float
    outer_step_size: float


@dataclass(frozen=True, eq=False)
class JointGradients(PenaltyGradient):
    """∇y g at z and at y, ∇y f at y, and the penalty's ∇x. A private x takes an Adam step."""

    parts = ("proxy-gradient", "gradient", "upper-gradient", "outer-gradient")


@dataclass(frozen=True, eq=False)
class RefitGradients(Request):
    """∇y g and ∇y f. Then each private row weight moves towards its label's chance of truth."""

    parts = ("gradient", "upper-gradient")
    model: Vector


@dataclass(frozen=True, eq=False)
class HessianProduct(Request):
    """∇yy g · direction."""

    parts = ("hessian-product",)
    model: Vector
    outer: Vector
    direction: Vector


@dataclass(frozen=True, eq=False)
class ImplicitGradient(Request):
    """∇x f − ∇xy g · direction. A private x takes its step instead."""

    parts = ("outer-gradient",)
    model: Vector
    outer: Vector
    direction: Vector
    outer_step_size: float


@dataclass(frozen=True, eq=False)
class NewtonDirection(Request):
    """Solves (H + damping) d = target. An empty target stands for the client's own gradient."""

    parts = ("direction",)
    model: Vector
    target: Vector
    damping: float
    iterations: int
    tolerance: float


@dataclass(frozen=True, eq=False)
class LineSlopes(Request):
    """For each step t, how far the slope of the loss along −direction has risen since t = 0."""

    parts = ("slopes",)
    model: Vector
    direction: Vector
    steps: Vector

    def _size(self, part: Part, dimensions: Dimensions) -> int:
        return len(self.steps)


@dataclass(frozen=True, eq=False)
class Sensitivity(Request):
    """The length of each row of the Hessian in y: of f + penalty · g, or of g if penalty is 0."""

    parts = ("sensitivity",)
    model: Vector
    outer: Vector
    penalty: float


@dataclass(frozen=True, eq=False)
class Smoothness(Request):
    """The largest eigenvalue of that Hessian, once y is measured in units of `scales`."""

    parts = ("smoothness",)
    model: Vector
    outer: Vector
    penalty: float
    scales: Vector

    def _size(self, part: Part, dimensions: Dimensions) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class Evaluate(Request):
    """The tally of the model's predictions on the client's held-out rows."""

    parts = ("tally",)
    model: Vector

    def _size(self, part: Part, dimensions: Dimensions) -> int:
        return tally_size(dimensions.classes)


@dataclass(frozen=True, eq=False)
class Finish(Request):
    """The final model. A client writes down what it has learned about its own rows."""

    model: Vector
    outer: Vector


@dataclass(frozen=True, eq=False)
class Call:
    """A request with its place in the run. No resume goes back before exchange `durable`."""

    exchange: int
    durable: int
    request: Request


@dataclass(frozen=True)
class Slot:
    """Where a client's rows start, in a shared x that has an entry for every row."""

    name: str
    start: int


@dataclass(frozen=True)
class Briefing:
    """What was agreed. It precedes the first request that needs it, on every stream."""

    run: str
    schema: str
    total_rows: int
    slots: tuple[Slot, ...]


@dataclass(frozen=True)
class Farewell:
    """The run is over for good. An empty `failure` means that it finished."""

    failure: str


@dataclass(frozen=True)
class Hello:
    """Opens a stream. Under TLS, `name` must be the certificate's."""

    name: str
    task: str


@dataclass(frozen=True, eq=False)
class Answer:
    vectors: tuple[Vector, ...]


@dataclass(frozen=True)
class Overflow:
    """An honest client's way to say that its result is not finite."""


@dataclass(frozen=True)
class Rejected:
    """What the border makes of a reply that breaks the protocol. Never sent."""

    reason: str


Reply: TypeAlias = Answer | Profile | Overflow
FromCoordinator: TypeAlias = Call | Briefing | Farewell
FromClient: TypeAlias = Hello | Reply
