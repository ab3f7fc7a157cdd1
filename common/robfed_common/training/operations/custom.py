"""What a user's own algorithm has the sites compute. A site knows only those that it has loaded."""

import inspect
from collections.abc import Container, Mapping
from dataclasses import fields
from typing import Any, ClassVar, Literal, get_type_hints

import numpy as np

from robfed_common.arrays import Arrays, Vector
from robfed_common.errors import InputError
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.operation import OPERATIONS, Computed, Operation, Part, operation
from robfed_common.training.local import LocalProblem
from robfed_common.training.problems.base import Evaluation

_PARTS: dict[str, dict[str, Any]] = {
    "step": {"is_step": True},
    "model": {},
    "outer": {"size": lambda _, sizes: sizes.outer},
    "number": {"size": lambda *_: 1, "is_statistic": True},
}


class Site:
    """The problem on one site's rows, and the site's private `state`: arrays by name.

    A private x is `state["outer"]`. Under a `batch_size`, `draw` moves on to new minibatches.
    """

    def __init__(self, local: LocalProblem, state: Arrays) -> None:
        self._local = local
        self.state = {name: array.copy() for name, array in state.items()}

    def draw(self) -> None:
        self._local = self._local.redraw() if self._local.redraw else self._local

    def lower(self, outer: Vector, model: Vector) -> Evaluation:
        return self._local.lower(outer, model)

    def upper(self, outer: Vector, model: Vector) -> Evaluation:
        return self._local.upper(outer, model)

    def hessian_product(self, outer: Vector, model: Vector, direction: Vector) -> Vector:
        return self._local.hessian(outer, model)(direction)

    def mixed_product(self, outer: Vector, model: Vector, direction: Vector) -> Vector:
        return self._local.problem.mixed_product(outer, model, direction, self._local.train)


class Request(Operation):
    """A computation at the sites. Its annotated fields travel, and `answer` gives the reply.

    A field is an `int` or a `float` that is not negative, or else a vector as long as y or x.
    """

    works_on = LocalProblem

    replies: ClassVar[Mapping[str, Literal["step", "model", "outer", "number"]]]
    """The name and the kind of each value that `answer` returns, in order."""

    def __init_subclass__(cls) -> None:
        name, replies = cls.__name__, getattr(cls, "replies", None)
        if not (cls.reveals and replies and set(replies.values()) <= set(_PARTS)):
            raise InputError(
                f"{name} must say what it `reveals`, and give each of its `replies` one of the "
                f"kinds {', '.join(_PARTS)}."
            )
        if not issubclass(OPERATIONS.get(name, Request), Request):
            raise InputError(f"robfed has a request {name} of its own. Give yours another name.")
        OPERATIONS.pop(name, None)  # its file is run again for each run
        cls.parts = tuple(Part(part, **_PARTS[kind]) for part, kind in replies.items())
        operation(cls)

    def answer(self, site: Site) -> Any:
        """Returns a value for each of `replies`: a tuple of them, unless there is only one."""
        raise InputError(f"{type(self).__name__} must define answer(self, site).")

    def compute(self, local: LocalProblem, state: Arrays) -> Computed:
        reply = self.answer(site := Site(local, state))
        values = reply if isinstance(reply, tuple) else (reply,)
        if len(values) != len(self.parts):
            raise InputError(
                f"{type(self).__name__}.answer returned {len(values)} values for "
                f"{len(self.parts)} replies."
            )
        sent, pairs = (
            self.reply_sizes(local.context.dimensions),
            zip(self.parts, values, strict=True),
        )
        moved = {name: np.asarray(value) for name, value in site.state.items()}
        if odd := [name for name, each in moved.items() if each.dtype.kind not in "biuf"]:
            raise InputError(f"site.state[{odd[0]!r}] must be a number or an array of numbers.")
        return [np.atleast_1d(value) for part, value in pairs if part in sent], moved or state

    def typed(self, dtype: np.dtype[Any]) -> "Request":
        """Returns a copy whose fields are as they would be after the wire."""
        hints = get_type_hints(type(self))

        def converted(name: str) -> Any:
            value, kind = getattr(self, name), hints[name]
            return kind(value) if kind in (int, float) else np.array(value, dtype).ravel()

        return type(self)(*(converted(field.name) for field in fields(self)))

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        return dict.fromkeys(vars(self), (dimensions.model, dimensions.outer))

    def is_local_update(self, part: Part) -> bool:
        return part.is_step


def has_requests(algorithm: object) -> bool:
    """Returns whether an algorithm's module has a `Request`, so that the sites need its code."""
    found = vars(inspect.getmodule(algorithm) or object).values()
    return any(isinstance(e, type) and issubclass(e, Request) and e is not Request for e in found)
