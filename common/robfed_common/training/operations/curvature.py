"""Second-order operations. Each needs the Hessian only through its products with vectors."""

from collections.abc import Container, Iterator

import numpy as np

from robfed_common.arrays import Arrays, Vector, norm
from robfed_common.errors import ProtocolError
from robfed_common.protocol.briefing import Dimensions
from robfed_common.protocol.limits import MAX_CG_ITERATIONS
from robfed_common.protocol.operation import Computed, Part, operation
from robfed_common.randomness import generator
from robfed_common.training.local import LocalProblem, TrainingOperation
from robfed_common.training.problems.base import outer_gradient
from robfed_common.training.problems.solvers import conjugate_gradients, largest_eigenvalue

MAX_LINE_STEPS = 32
POWER_ITERATIONS = PROBES = 8


@operation
class HessianProduct(TrainingOperation):
    """Asks for the Hessian-vector product ∇yy g · direction."""

    reveals = "the loss's curvature on the site's rows"
    parts = (Part("hessian-product"),)
    additive = deterministic = True
    model: Vector
    outer: Vector
    direction: Vector

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        return [local.hessian(outer, self.model)(self.direction)], state


@operation
class NewtonDirection(TrainingOperation):
    """Asks for the d that solves (H + damping) d = target.

    An empty target stands for the client's own gradient.
    """

    reveals = "the loss's curvature on the site's rows"
    parts = (Part("direction", is_step=True),)
    deterministic = True
    model: Vector
    target: Vector
    damping: float
    iterations: int
    tolerance: float

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        direction = conjugate_gradients(
            local.hessian(outer, self.model),
            self.target if len(self.target) else local.lower(outer, self.model).model_gradient,
            damping=self.damping,
            iterations=self.iterations,
            tolerance=self.tolerance,
        )
        return [direction], state

    def acute_to(self, part: Part) -> Vector | None:
        return self.target if len(self.target) else None

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        return super().lengths(dimensions) | {"target": (0, dimensions.model)}

    def check(self, dimensions: Dimensions) -> None:
        super().check(dimensions)
        if (count := self.iterations) > MAX_CG_ITERATIONS:
            raise ProtocolError(f"{count:,} iterations, over the limit of {MAX_CG_ITERATIONS:,}")


@operation
class LineSlopes(TrainingOperation):
    """Asks how far the loss's slope along −direction has risen at each step t, since t = 0."""

    reveals = "the loss's curvature on the site's rows"
    parts = (Part("slopes", lambda request, _: len(request.steps), is_statistic=True),)
    additive = deterministic = True
    model: Vector
    direction: Vector
    steps: Vector

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        points = (self.model - step * self.direction for step in (0, *self.steps))
        slopes = [-local.lower(outer, y).model_gradient @ self.direction for y in points]
        return [np.array(slopes[1:]) - slopes[0]], state

    def lengths(self, dimensions: Dimensions) -> dict[str, Container[int]]:
        return super().lengths(dimensions) | {"steps": range(1, MAX_LINE_STEPS + 1)}


@operation
class Sensitivity(TrainingOperation):
    """Asks for the norm of each row of the Hessian in y.

    The Hessian is that of f + penalty · g, or of g if the penalty is 0. The norms are estimated
    from random sign vectors, as by Hutchinson. This is not the sensitivity of differential privacy.
    """

    reveals = "the loss's curvature on the site's rows"
    parts = (Part("sensitivity", is_statistic=True, non_negative=True),)
    deterministic = True
    model: Vector
    outer: Vector
    penalty: float

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        images = map(local.hessian(outer, self.model, self.penalty), _probes(local, PROBES))
        return [np.sqrt(sum(image**2 for image in images) / PROBES)], state


@operation
class Smoothness(TrainingOperation):
    """Asks for the largest eigenvalue of diag(scales) H diag(scales).

    H is the same Hessian as in `Sensitivity`.
    """

    reveals = "the loss's curvature on the site's rows"
    parts = (Part("smoothness", lambda *_: 1, is_statistic=True, non_negative=True),)
    deterministic = True
    model: Vector
    outer: Vector
    penalty: float
    scales: Vector

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        hessian, scales = local.hessian(outer, self.model, self.penalty), self.scales
        (start,) = _probes(local, 1)
        top = largest_eigenvalue(lambda v: scales * hessian(scales * v), start, POWER_ITERATIONS)
        return [np.array([top])], state


def _probes(local: LocalProblem, count: int) -> Iterator[Vector]:
    random, size = generator(0, "probes"), local.context.dimensions.model
    for _ in range(count):
        yield local.typed(2 * random.integers(2, size=size, dtype=np.int8) - 1)


@operation
class OuterSensitivity(TrainingOperation):
    """Asks how fast x changes g's curvature in y: the 1-norm of the gradient of its logarithm.

    The curvature is a second difference along one steep direction.
    """

    reveals = "how the curvature of the loss on the training rows depends on x"
    parts = (Part("outer-sensitivity", lambda *_: 1, is_statistic=True, non_negative=True),)
    model: Vector
    outer: Vector

    def compute_at(self, local: LocalProblem, outer: Vector, state: Arrays) -> Computed:
        model = self.model
        probe = generator(local.context.seed, "outer sensitivity").standard_normal(len(model))
        steep = local.hessian(outer, model)(local.typed(probe))
        step = 0.1 * (1 + norm(model)) / (norm(steep) or 1) * steep
        behind, here, ahead = (local.lower(outer, model + side * step) for side in (-1, 0, 1))
        curvature = abs(float((ahead.model_gradient - behind.model_gradient) @ step)) / 2
        first, middle, last = (outer_gradient(each, outer) for each in (behind, here, ahead))
        change = float(np.abs(first - 2 * middle + last).sum())
        return [np.array([change / curvature if curvature else 0.0])], state
