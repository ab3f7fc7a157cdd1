"""The coordinator's own clean rows, which answer requests as one more site would."""

from collections.abc import Callable

from robfed_common.arrays import Vector
from robfed_common.messages import HessianProduct, Request
from robfed_common.problems.solvers import conjugate_gradients

Reference = Callable[[Request], list[Vector]]

CG_ITERATIONS = 5


def newton_step(reference: Reference, model: Vector, outer: Vector, gradient: Vector) -> Vector:
    """Roughly where the reference rows would take the model.

    Their gradient is a poor yardstick: a few steep directions rule it, and a liar that agrees in
    those is free in all the others.
    """
    return conjugate_gradients(
        lambda direction: reference(HessianProduct(model, outer, direction))[0],
        gradient,
        damping=0,
        iterations=CG_ITERATIONS,
        tolerance=0,
    )
