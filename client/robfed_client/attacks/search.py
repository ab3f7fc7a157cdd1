"""The adaptive attack: the IPM or ALIE vector that moves the configured rule furthest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robfed_client.attacks.formulas import deviation
from robfed_common.aggregation import Pipeline
from robfed_common.aggregation.points import Points, VectorStack
from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.randomness import generator

STRENGTHS = (0.3, 1.0, 2.0, 4.0, 10.0, 1000.0)
REFINEMENTS = 6
NUDGES = (1.0, 0.8, 1.25)

# From this length on, short vectors with the same Gram matrix stand in for the replies.
LONG = 100_000


class Peak(NamedTuple):
    """A lie: `strength` times the mean (axis 0) or σ (axis 1), added to the mean."""

    axis: int
    strength: float


def most_damaging(honest: Matrix, hostile: int, pipeline: Pipeline, max_byzantine: int) -> Vector:
    """Searches mean + strength · axis, for strengths of both signs, along the mean and along σ."""
    mean, count = honest.mean(axis=0), len(honest)
    # Every candidate is a mix of the same vectors, so one Gram matrix serves them all.
    axes = mean, deviation(honest)
    basis = VectorStack(np.vstack([honest, *axes]))
    if len(mean) >= LONG and not pipeline.rule.reads_coordinates:
        values, vectors = np.linalg.eigh(basis.gram)
        basis = VectorStack(vectors * np.sqrt(values.clip(0)))
    centre = basis.vectors[count]
    weights = np.full(count + hostile, 1 / (count + hostile))

    def damage(axis: int, strength: float) -> float:
        mixing = np.zeros((count + hostile, count + 2))
        mixing[:count, :count] = np.eye(count)
        mixing[count:, count] = 1
        mixing[count:, count + axis] += strength
        # The attacker does not know how the coordinator will draw its buckets, so it guesses.
        guess = generator(0, "guess")
        result = pipeline.reduce(
            Points(basis, weights, mixing, reference=centre), max_byzantine, guess
        )
        return norm(result.vector - centre)

    axis, strength = _peak(damage)
    return np.asarray(mean + strength * axes[axis])


def most_damaging_to(
    honest: Matrix, harm: Callable[[Vector], float], near: Peak | None
) -> tuple[Vector, Peak]:
    """Makes the same search, or only a step from `near`. `harm` rehearses one vector."""
    mean = honest.mean(axis=0)
    axes = mean, deviation(honest)

    def damage(axis: int, strength: float) -> float:
        return harm(mean + strength * axes[axis])

    if near is None:
        peak = _peak(damage)
    else:
        steps = (Peak(near.axis, near.strength * factor) for factor in NUDGES)
        peak = max(steps, key=lambda step: damage(*step))
    return np.asarray(mean + peak.strength * axes[peak.axis]), peak


def _peak(damage: Callable[[int, float], float]) -> Peak:
    """Returns the axis and the strength of the greatest damage."""

    def best_along(axis: int, sign: int) -> tuple[float, int, float]:
        found = {strength: damage(axis, sign * strength) for strength in STRENGTHS}
        for _ in range(REFINEMENTS):
            # Damage grows until the rule rejects the vector, so the peak is just past the best.
            best = max(found, key=found.__getitem__)
            beyond = min((strength for strength in found if strength > best), default=None)
            if beyond is None:
                break
            between = float(np.sqrt(best * beyond))
            found[between] = damage(axis, sign * between)
        best = max(found, key=found.__getitem__)
        return found[best], axis, sign * best

    return Peak(*max(best_along(axis, sign) for axis in (0, 1) for sign in (-1, 1))[1:])
