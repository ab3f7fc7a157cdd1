"""Attacks that add a constant to the honest mean. That is still a convex function's gradient."""

from typing import Literal

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.knowledge import Knowledge
from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.settings.base import Natural, NonNegative, Settings
from robfed_common.randomness import generator


class TiltOptions(Settings):
    """`victim` counts the classes from the rarest. With `alone`, the mean is left out."""

    direction: Literal["dim", "flat", "class", "reversed"] = "dim"
    victim: Natural = 0
    contrast: float = 3.0
    alone: bool = False


class DecoyOptions(Settings):
    width: NonNegative = 0.7
    on: Literal["used", "unused"] = "used"


def tilt(context: AttackContext) -> Vector:
    mean = context.honest.mean(axis=0)
    if not context.part.is_step:
        return np.asarray(mean)
    offset = context.scale(0.3) * context.once(tilt_direction)
    return np.asarray(offset + (context.ridge_gradient if context.options.alone else mean))


def decoy(context: AttackContext) -> Matrix:
    """Half go each way along a harmless axis, which draws a spectral filter off the harmful one."""
    mean = context.honest.mean(axis=0)
    if not context.part.is_step:
        return np.asarray(mean)
    sides = (-1) ** np.arange(context.settings.count)[:, None] * context.options.width
    offsets = context.once(_reversal) + sides * context.once(_harmless)
    return np.asarray(mean + context.scale(10) * offsets)


def favouring(knowledge: Knowledge, table: Matrix) -> Vector:
    """A linear model's gradient that raises these (features + 1, classes) weights."""
    centred = table.mean(axis=1, keepdims=True) - table
    return np.asarray(centred[:, 1] if table.shape[1] == 2 else centred.ravel())


def tilt_direction(context: AttackContext) -> Vector:
    knowledge, options = context.knowledge, context.options
    if options.direction == "reversed" or knowledge.context.linear is None:
        return _reversal(context)
    means, usage = knowledge.class_means, knowledge.usage
    centre, table = means.mean(axis=0), np.zeros((len(usage) + 1, len(means)))
    victim = knowledge.rarest_classes[options.victim % len(means)]
    if options.direction == "dim":  # for one class, on the less used half of the used features
        table[:-1, victim] = (usage > 0) & (usage <= np.median(usage[usage > 0]))
    elif options.direction == "flat":  # against every class, where the loss curves least
        table[:-1] = ((centre - means) / (usage + 0.01)).T
    else:  # against one class, on a caricature of its mean row
        table[:, victim] = -np.append(centre + options.contrast * (means[victim] - centre), 1)
    return _unit(favouring(knowledge, table))


def _reversal(context: AttackContext) -> Vector:
    """From the first true gradient to that with the labels flipped."""
    pooled, flipped = context.knowledge.pooled, context.knowledge.flipped
    outer = pooled.initial_state().get("outer", pooled.context.initial_outer())
    true, false = (each.lower(outer, each.context.initial_model()) for each in (pooled, flipped))
    return _unit(false.model_gradient - true.model_gradient)


def _harmless(context: AttackContext) -> Vector:
    knowledge, random = context.knowledge, generator(context.seed, "decoy")
    if knowledge.context.linear is None:
        return _unit(random.normal(size=knowledge.context.dimensions.model))
    usage = knowledge.usage
    is_chosen = usage >= np.median(usage) if context.options.on == "used" else usage == usage.min()
    noise = random.normal(size=(len(usage) + 1, len(knowledge.class_means)))
    return _unit(favouring(knowledge, noise * np.append(is_chosen, False)[:, None]))


def _unit(vector: Vector) -> Vector:
    return vector / (norm(vector) or 1)
