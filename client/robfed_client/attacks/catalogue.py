"""Every attack. A new one is a function here, a line in `ATTACKS` and a name in `AttackName`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from robfed_client.attacks import formulas
from robfed_client.attacks.knowledge import HonestReplies
from robfed_client.attacks.search import most_damaging
from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.config.clients import AttackName, AttackTarget, Byzantine
from robfed_common.operations.base import Part
from robfed_common.operations.curvature import NewtonDirection
from robfed_common.plugins import load_function
from robfed_common.randomness import generator

OVERSIZE_SURPLUS = 2**21


@dataclass(frozen=True)
class AttackContext:
    """One part of one reply, as the attacker sees it."""

    replies: HonestReplies
    place: int
    part: Part
    settings: Byzantine
    target: AttackTarget
    seed: tuple[int, int]

    def scale(self, default: float) -> float:
        return default if self.settings.scale is None else self.settings.scale

    @property
    def honest(self) -> Matrix:
        return self.replies.honest[self.place]

    @property
    def pooled(self) -> Vector:
        return self.replies.pooled[self.place]

    def in_rule_units(self, craft: Callable[[Matrix], Vector]) -> Vector:
        """Crafts from the honest replies as the rule will see them: scaled, where steps are."""
        scales = self.replies.state.get("scales", 1) if self.part.gradient_at else 1
        return craft(self.honest * scales) / scales


def _label_flip(context: AttackContext) -> Vector:
    return context.scale(1) * context.replies.flipped[context.place]


def _alie(context: AttackContext) -> Vector:
    z = formulas.default_z(context.target.clients, context.settings.count)
    return formulas.a_little_is_enough(context.honest, context.scale(z))


def _gaussian(context: AttackContext) -> Vector:
    """Noise that is `scale` times as long as the true reply."""
    noise = generator(*context.seed, context.place).normal(size=len(context.pooled))
    return context.scale(10) * norm(context.pooled) / norm(noise) * noise


def _optimized(context: AttackContext) -> Vector:
    target, count = context.target, context.settings.count
    return context.in_rule_units(
        lambda honest: most_damaging(honest, count, target.pipeline, target.max_byzantine)
    )


def _impostor(context: AttackContext) -> Vector:
    """The true loss plus a pull towards a bad model. The sum is convex, so it passes audits."""
    request = context.replies.request
    is_own_step = isinstance(request, NewtonDirection) and not len(request.target)
    if not context.part.gradient_at and not is_own_step:
        return context.pooled
    model, _ = request.point(context.part)
    return context.pooled + context.scale(0.03) * (model - context.replies.knowledge.poisoned_model)


def _custom(context: AttackContext) -> Vector:
    assert context.settings.function is not None
    return np.asarray(
        load_function(context.settings.function)(context.honest, context.settings.count)
    )


@dataclass(frozen=True)
class Attack:
    """`benign` is what is sent while not attacking: the pooled reply, or the honest mean."""

    craft: Callable[[AttackContext], Vector]
    benign: Literal["pooled", "honest"] = "pooled"
    after: int = 0
    delay: Callable[[float | None], float] = lambda scale: 0.0
    crashes: bool = False


def _from_honest(formula: Callable[[Matrix, Vector], Vector]) -> Attack:
    def craft(honest: Matrix) -> Vector:
        return formula(honest, formulas.deviation(honest))

    return Attack(lambda context: context.in_rule_units(craft), "honest")


def _truthful(context: AttackContext) -> Vector:
    return context.pooled


ATTACKS: dict[AttackName, Attack] = {
    "bit-flip": Attack(lambda context: -context.scale(1) * context.pooled),
    "label-flip": Attack(_label_flip),
    "ipm": Attack(
        lambda context: formulas.inner_product_manipulation(context.honest, context.scale(0.1)),
        "honest",
    ),
    "alie": Attack(_alie, "honest"),
    "mimic": Attack(
        lambda context: context.honest[context.replies.knowledge.most_skewed], "honest"
    ),
    "min-max": _from_honest(formulas.min_max),
    "min-sum": _from_honest(formulas.min_sum),
    "gaussian": Attack(_gaussian),
    "optimized": Attack(_optimized, "honest"),
    "impostor": Attack(_impostor),
    "sleeper": Attack(_label_flip, after=30),
    "custom": Attack(_custom, "honest"),
    "nan": Attack(lambda context: context.pooled * np.nan),
    "wrong-shape": Attack(lambda context: context.pooled[:-1]),
    "oversize": Attack(lambda context: np.pad(context.pooled, (0, OVERSIZE_SURPLUS))),
    "silent": Attack(_truthful, delay=lambda scale: np.inf),
    "slow": Attack(_truthful, delay=lambda scale: 0.5 if scale is None else scale),
    "crash": Attack(_truthful, crashes=True),
}
