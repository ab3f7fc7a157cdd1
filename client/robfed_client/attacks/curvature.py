"""What attackers know of the preconditioner from second moments, and the attack on it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.knowledge import HonestReplies
from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.defense.moments import pooled_preconditioner
from robfed_common.settings.base import Settings
from robfed_common.training.operations.moments import MOMENT_AXES, MOMENT_DIAGONAL


class CurvatureOptions(Settings):
    """The options of the false-curvature attack."""

    aim: Literal["stall", "overshoot", "leak"] = "stall"


def false_curvature(context: AttackContext) -> Vector:
    """Lies about the second moments, and about nothing else.

    `stall` calls the loss steep in the directions that a fitted model needs. `overshoot` calls it
    flat everywhere. `leak` ties those directions to the features that no honest site uses.
    """
    knowledge, aim = context.knowledge, context.options.aim
    if context.part not in (MOMENT_DIAGONAL, MOMENT_AXES):
        return context.pooled
    if aim == "overshoot":
        return np.zeros_like(context.pooled)
    diagonal = context.replies.honest[0].mean(axis=0)
    if context.part is MOMENT_DIAGONAL:
        return np.asarray(diagonal)
    # Flipping the labels only reorders the classes' weights.
    needed = knowledge.poisoned_model.reshape(len(diagonal), -1) * np.sqrt(diagonal)[:, None]
    if aim == "leak":
        needed[:-1][knowledge.usage == 0, 0] = np.abs(needed).max()
    needed *= context.scale(10) * np.sqrt(diagonal)[:, None] / np.linalg.norm(needed, axis=0)
    axes = np.zeros_like(context.pooled).reshape(len(diagonal), -1)
    axes[:, : needed.shape[1]] = needed[:, : axes.shape[1]]
    return axes.ravel()


def foreseen_preconditioner(
    replies: HonestReplies, lies: Sequence[Matrix], attackers: int, max_byzantine: int
) -> Arrays:
    """Returns the `scales` and `axes` that the coordinator will make of these second moments."""
    rows = [len(site.train) for site in replies.knowledge.honest]
    weights = np.array([*rows, *[np.mean(rows)] * attackers])
    diagonals, axes = (
        np.vstack([honest, np.nan_to_num(np.resize(lie, (attackers, honest.shape[1])))])
        for honest, lie in zip(replies.honest, lies, strict=True)
    )
    liars, model = min(max_byzantine, (len(weights) - 1) // 2), replies.knowledge.training
    found = pooled_preconditioner(diagonals, axes, weights, liars, model.initial_model())
    return {"scales": found.scales, "axes": found.axes}
