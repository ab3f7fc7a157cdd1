"""Every attack. A new one is a function here, a line in `ATTACKS` and a name in `AttackName`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from robfed_client.attacks import formulas
from robfed_client.attacks.knowledge import Replay
from robfed_client.attacks.search import most_damaging
from robfed_common.aggregation import Pipeline
from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.config.base import Count, Natural, Settings
from robfed_common.config.clients import AttackName, Byzantine
from robfed_common.messages import GRADIENTS, NewtonDirection, Part
from robfed_common.plugins import load_function
from robfed_common.randomness import generator

OVERSIZE_SURPLUS = 2**21


class Target(Settings):
    """What an attacker is told about the federation."""

    clients: Count
    max_byzantine: Natural
    pipeline: Pipeline


@dataclass(frozen=True)
class View:
    """One part of one reply, as the attacker sees it."""

    replay: Replay
    part: int
    name: Part
    settings: Byzantine
    target: Target
    seed: tuple[int, int]

    def scale(self, default: float) -> float:
        return default if self.settings.scale is None else self.settings.scale

    @property
    def honest(self) -> Matrix:
        return self.replay.honest[self.part]

    @property
    def pooled(self) -> Vector:
        return self.replay.pooled[self.part]

    def in_rule_units(self, forge: Callable[[Matrix], Vector]) -> Vector:
        """Forges from the honest replies as the rule will see them: scaled, where steps are."""
        scales = self.replay.state.get("scales", 1) if self.name in GRADIENTS else 1
        return forge(self.honest * scales) / scales


def _label_flip(view: View) -> Vector:
    return view.scale(1) * view.replay.flipped[view.part]


def _alie(view: View) -> Vector:
    z = formulas.default_z(view.target.clients, view.settings.count)
    return formulas.a_little_is_enough(view.honest, view.scale(z))


def _gaussian(view: View) -> Vector:
    """Noise that is `scale` times as long as the true reply."""
    noise = generator(*view.seed, view.part).normal(size=len(view.pooled))
    return view.scale(10) * norm(view.pooled) / norm(noise) * noise


def _optimized(view: View) -> Vector:
    target, count = view.target, view.settings.count
    return view.in_rule_units(
        lambda honest: most_damaging(honest, count, target.pipeline, target.max_byzantine)
    )


def _impostor(view: View) -> Vector:
    """The true loss plus a pull towards a bad model. The sum is convex, so it passes audits."""
    request = view.replay.request
    is_own_step = isinstance(request, NewtonDirection) and not len(request.target)
    if view.name not in GRADIENTS and not is_own_step:
        return view.pooled
    model, _ = request.point(view.name)
    return view.pooled + view.scale(0.03) * (model - view.replay.knowledge.lure)


def _custom(view: View) -> Vector:
    assert view.settings.function is not None
    return np.asarray(load_function(view.settings.function)(view.honest, view.settings.count))


@dataclass(frozen=True)
class Attack:
    """While it lies low, an attacker sends the pooled reply, or the mean of the honest ones."""

    forge: Callable[[View], Vector]
    cover: Literal["pooled", "honest"] = "pooled"
    after: int = 0


def _from_honest(formula: Callable[[Matrix, Vector], Vector]) -> Attack:
    def forge(honest: Matrix) -> Vector:
        return formula(honest, formulas.deviation(honest))

    return Attack(lambda view: view.in_rule_units(forge), "honest")


_TRUTHFUL = Attack(lambda view: view.pooled)

ATTACKS: dict[AttackName, Attack] = {
    "bit-flip": Attack(lambda view: -view.scale(1) * view.pooled),
    "label-flip": Attack(_label_flip),
    "ipm": Attack(
        lambda view: formulas.inner_product_manipulation(view.honest, view.scale(0.1)), "honest"
    ),
    "alie": Attack(_alie, "honest"),
    "mimic": Attack(lambda view: view.honest[view.replay.knowledge.most_lopsided], "honest"),
    "min-max": _from_honest(formulas.min_max),
    "min-sum": _from_honest(formulas.min_sum),
    "gaussian": Attack(_gaussian),
    "optimized": Attack(_optimized, "honest"),
    "impostor": Attack(_impostor),
    "sleeper": Attack(_label_flip, after=30),
    "custom": Attack(_custom, "honest"),
    "nan": Attack(lambda view: view.pooled * np.nan),
    "wrong-shape": Attack(lambda view: view.pooled[:-1]),
    "oversize": Attack(lambda view: np.pad(view.pooled, (0, OVERSIZE_SURPLUS))),
    "silent": _TRUTHFUL,
    "slow": _TRUTHFUL,
    "crash": _TRUTHFUL,
}
