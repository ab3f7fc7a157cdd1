"""Attacks that add a constant to the honest mean.

The sum is still the gradient of a convex function.
"""

from typing import Literal, cast

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.knowledge import Knowledge
from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.randomness import generator
from robfed_common.settings.base import Natural, NonNegative, Settings
from robfed_common.training.local import LocalProblem
from robfed_common.training.operations.moments import MOMENT_AXES
from robfed_common.training.problems.solvers import conjugate_gradients


class TiltOptions(Settings):
    """The options of the tilt attack.

    `victim` counts the classes from the rarest. With `alone`, the honest mean is left out.
    `cover` is the length of a false axis of second moments, which calls the tilt's direction steep.
    """

    direction: Literal["dim", "flat", "soft", "class", "reversed"] = "dim"
    victim: Natural = 0
    contrast: float = 3.0
    alone: bool = False
    cover: NonNegative = 0.0


class DecoyOptions(Settings):
    """The options of the decoy attack: the harmless axis's relative size, and its features."""

    width: NonNegative = 0.7
    on: Literal["used", "unused"] = "used"


def tilt(context: AttackContext) -> Vector:
    """Returns the honest mean plus a constant offset along `tilt_direction`."""
    mean = context.honest.mean(axis=0)
    if context.part is MOMENT_AXES:
        return _covering_axes(context)
    if not context.part.is_step:
        return np.asarray(mean)
    offset = context.scale(0.3) * context.once(tilt_direction)
    return np.asarray(offset + (context.ridge_gradient if context.options.alone else mean))


def decoy(context: AttackContext) -> Matrix:
    """Adds a harmful offset, and sends half the attackers each way along a harmless axis.

    The spread along the harmless axis draws a spectral filter away from the harmful one.
    """
    mean = context.honest.mean(axis=0)
    if not context.part.is_step:
        return np.asarray(mean)
    sides = (-1) ** np.arange(context.settings.count)[:, None] * context.options.width
    offsets = context.once(_reversal) + sides * context.once(_harmless)
    return np.asarray(mean + context.scale(10) * offsets)


def favouring(knowledge: Knowledge, table: Matrix) -> Vector:
    """Returns a linear model's gradient that raises these (features + 1, classes) weights."""
    centred = table.mean(axis=1, keepdims=True) - table
    return np.asarray(centred[:, 1] if table.shape[1] == 2 else centred.ravel())


def tilt_direction(context: AttackContext) -> Vector:
    """Returns the unit vector along which the tilt attack pushes."""
    knowledge, options = context.knowledge, context.options
    if options.direction == "reversed" or knowledge.linear is None:
        return _reversal(context)
    if options.direction == "soft":
        return _softest(context)
    means, usage = knowledge.class_means, knowledge.usage
    centre, table = means.mean(axis=0), np.zeros((len(usage) + 1, len(means)))
    victim = knowledge.rarest_classes[options.victim % len(means)]
    if options.direction == "dim":  # favours one class, on the less used half of the used features
        table[:-1, victim] = (usage > 0) & (usage <= np.median(usage[usage > 0]))
    elif options.direction == "flat":  # opposes every class, where the loss curves least
        table[:-1] = ((centre - means) / (usage + 0.01)).T
    else:  # opposes one class, on an exaggeration of its mean row
        table[:, victim] = -np.append(centre + options.contrast * (means[victim] - centre), 1)
    return _unit(favouring(knowledge, table))


def _softest(context: AttackContext) -> Vector:
    """Returns a random push that moves a fitted model's predictions far, for its judged length.

    A push u moves the model by H⁻¹u, and its predictions by about the length of that under H less
    the L2 term. This is one step of the power method on that ratio.
    """
    knowledge, units = context.knowledge, context.units
    local, model = cast(LocalProblem, knowledge.flipped), knowledge.poisoned_model
    hessian = local.hessian(_first_outer(local), model)

    def solved(vector: Vector) -> Vector:
        return conjugate_gradients(hessian, vector, damping=0, iterations=50, tolerance=1e-3)

    start = generator(context.seed, "soft").choice([-1, 1], len(model)).astype(model.dtype)
    move = solved(local.typed(units.stretched(start) / units.scales))
    harm = move - (local.problem.convexity or 0) * solved(move)
    return _unit(units.stretched(units.stretched(harm / units.scales)) / units.scales)


def _covering_axes(context: AttackContext) -> Vector:
    """Returns the true axes of second moments, but for a last one along the tilt."""
    if not context.options.cover:
        return context.pooled
    width = len(context.replies.pooled[0])
    axes = context.pooled.reshape(width, -1).copy()
    axes[:, -1] = context.options.cover * _unit(
        context.once(tilt_direction).reshape(width, -1)[:, 0]
    )
    return axes.ravel()


def _reversal(context: AttackContext) -> Vector:
    """Returns the unit vector from the initial true gradient to the one with flipped labels."""
    knowledge = context.knowledge
    pooled, flipped = (cast(LocalProblem, each) for each in (knowledge.pooled, knowledge.flipped))
    outer = _first_outer(pooled)
    true, false = (each.lower(outer, each.context.initial_model()) for each in (pooled, flipped))
    return _unit(false.model_gradient - true.model_gradient)


def _harmless(context: AttackContext) -> Vector:
    knowledge, random = context.knowledge, generator(context.seed, "decoy")
    if knowledge.linear is None:
        return _unit(random.normal(size=knowledge.context.dimensions.model))
    usage = knowledge.usage
    is_chosen = usage >= np.median(usage) if context.options.on == "used" else usage == usage.min()
    noise = random.normal(size=(len(usage) + 1, len(knowledge.class_means)))
    return _unit(favouring(knowledge, noise * np.append(is_chosen, False)[:, None]))


def _first_outer(local: LocalProblem) -> Vector:
    """Returns the x that a site starts from, whether it is private or shared."""
    return local.initial_state().get("outer", local.context.initial_outer())


def _unit(vector: Vector) -> Vector:
    return vector / (norm(vector) or 1)
