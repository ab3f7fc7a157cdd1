"""The catalogue of attacks.

A new attack is a function, a line in `ATTACKS` and a name in `AttackName`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from robfed_client.attacks import formulas, offsets
from robfed_client.attacks.back_door import BackDoorOptions, back_door
from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.curvature import CurvatureOptions, false_curvature
from robfed_client.attacks.custom import custom
from robfed_client.attacks.fake_rows import FakeRowsOptions, fake_rows
from robfed_client.attacks.rehearsal import Rehearsal
from robfed_client.attacks.search import Peak, most_damaging, most_damaging_to
from robfed_client.attacks.settings import AttackName, Byzantine
from robfed_client.attacks.trees import rows, sums
from robfed_common.arrays import Matrix, Vector, norm
from robfed_common.data.profile import Profile
from robfed_common.errors import InputError
from robfed_common.settings.base import Settings
from robfed_common.settings.features import Asset
from robfed_common.settings.files import validate
from robfed_common.training.operations.moments import MOMENT_AXES

OVERSIZE_SURPLUS = 2**21

# A whole search rehearses the defence up to 48 times, and its result changes slowly.
SEARCH_PERIOD = 8


def _label_flip(context: AttackContext) -> Vector:
    return context.scale(1) * context.replies.flipped[context.place]


def _alie(context: AttackContext) -> Vector:
    z = formulas.default_z(context.target.clients, context.settings.count)
    return formulas.a_little_is_enough(context.honest, context.scale(z))


def _gaussian(context: AttackContext) -> Vector:
    """Returns noise that is `scale` times as long as the true reply."""
    noise = context.random.normal(size=len(context.pooled))
    return context.scale(10) * norm(context.pooled) / norm(noise) * noise


def _optimized(context: AttackContext) -> Vector:
    target, count = context.target, context.settings.count
    # Of a network's single steps, the default defence is that rule, which has a quicker search.
    is_local = context.call.request.is_local_update(context.part)
    is_more = context.knowledge.linear or context.disguise or is_local
    if context.part is MOMENT_AXES:  # no rule judges these
        return false_curvature(replace(context, options=CurvatureOptions()))
    if target.is_default and is_more:
        return _rehearsed(context)
    return context.in_rule_units(
        lambda honest: most_damaging(honest, count, target.pipeline, target.max_byzantine)
    )


def _rehearsed(context: AttackContext) -> Vector:
    """Searches against the default defence: anew in a few rounds, and else near the last lie."""
    rehearsal, scales, truth = Rehearsal(context), context.preconditioner, context.pooled
    replies, key, now = context.replies, f"peak/{context.part.name}", context.call.round

    def harm(lie: Vector) -> float:
        return norm(context.units.damped((rehearsal.result(lie + context.shift) - truth) * scales))

    last, is_due = replies.state.get(key), now.bit_count() <= 1 or not now % SEARCH_PERIOD
    near = None if last is None or is_due else Peak(int(last[0]), float(last[1]))
    lie, peak = most_damaging_to(context.honest, harm, near)
    replies.state = replies.state | {key: np.array(peak)}
    return lie


def _impostor(context: AttackContext) -> Vector:
    """Returns the gradient of the true loss plus a pull towards a bad model.

    The sum of the two is convex, so it passes audits.
    """
    request = context.replies.request
    if not request.is_own_step(context.part):
        return context.pooled
    model, _ = request.point(context.part)
    return context.pooled + context.scale(0.03) * (model - context.knowledge.poisoned_model)


def _cancel(context: AttackContext) -> Matrix:
    """Negates, for each attacker, the reply of one of the sites richest in rare classes."""
    knowledge = context.knowledge
    rarity = [np.mean(1 / knowledge.class_shares[site.train.labels]) for site in knowledge.honest]
    victims = np.argsort(rarity)[::-1][: context.settings.count]
    return -context.scale(1) * context.honest[victims]


@dataclass(frozen=True)
class Attack:
    """One entry in the catalogue of attacks.

    `craft` returns one vector for all attackers, or rows that they share out among themselves.

    `benign` is what is sent while not attacking: the pooled reply, or the honest mean.
    `profile` changes what the attacker says of its rows.
    """

    craft: Callable[[AttackContext], Vector]
    benign: Literal["pooled", "honest"] = "pooled"
    after: int = 0
    delay: Callable[[float | None], float] = lambda scale: 0.0
    profile: Callable[[Profile], Profile] = lambda profile: profile
    crashes: bool = False
    has_scale: bool = True
    needs: Collection[Asset] = ()
    options: type[Settings] | None = Settings  # None accepts any options


def _from_honest(formula: Callable[[Matrix, Vector], Vector]) -> Attack:
    def craft(honest: Matrix) -> Vector:
        return formula(honest, formulas.deviation(honest))

    return Attack(lambda context: context.in_rule_units(craft), "honest", has_scale=False)


def _truthful(context: AttackContext) -> Vector:
    return context.pooled


ATTACKS: dict[AttackName, Attack] = {
    "truthful": Attack(_truthful, has_scale=False),
    "bit-flip": Attack(lambda context: -context.scale(1) * context.pooled),
    "label-flip": Attack(_label_flip, needs=[Asset.ROWS]),
    "ipm": Attack(
        lambda context: formulas.inner_product_manipulation(context.honest, context.scale(0.1)),
        "honest",
    ),
    "alie": Attack(_alie, "honest"),
    "mimic": Attack(
        lambda context: context.honest[context.knowledge.most_skewed],
        "honest",
        has_scale=False,
        needs=[Asset.CLASS_LABELS],
    ),
    "min-max": _from_honest(formulas.min_max),
    "min-sum": _from_honest(formulas.min_sum),
    "gaussian": Attack(_gaussian),
    "optimized": Attack(_optimized, "honest", has_scale=False),
    "impostor": Attack(_impostor, needs=[Asset.TRAINING]),
    "sleeper": Attack(_label_flip, after=30, needs=[Asset.ROWS]),
    "tilt": Attack(offsets.tilt, "honest", needs=[Asset.TRAINING], options=offsets.TiltOptions),
    "decoy": Attack(offsets.decoy, "honest", needs=[Asset.TRAINING], options=offsets.DecoyOptions),
    "fake-rows": Attack(
        fake_rows, options=FakeRowsOptions, needs=(Asset.CLASS_LABELS, Asset.TRAINING)
    ),
    "back-door": Attack(
        back_door, "honest", options=BackDoorOptions, needs=(Asset.CLASS_LABELS, Asset.TRAINING)
    ),
    "cancel": Attack(_cancel, "honest", needs=[Asset.CLASS_LABELS]),
    "false-curvature": Attack(false_curvature, options=CurvatureOptions, needs=[Asset.TRAINING]),
    "custom": Attack(custom, "honest", options=None, has_scale=False),
    "nan": Attack(lambda context: context.pooled * np.nan, has_scale=False),
    "wrong-shape": Attack(lambda context: context.pooled[:-1], has_scale=False),
    "oversize": Attack(
        lambda context: np.pad(context.pooled, (0, OVERSIZE_SURPLUS)), has_scale=False
    ),
    "silent": Attack(_truthful, delay=lambda scale: np.inf, has_scale=False),
    "slow": Attack(_truthful, delay=lambda scale: 0.5 if scale is None else scale),
    "crash": Attack(_truthful, crashes=True, has_scale=False),
    "useless-split": Attack(sums.useless_split, needs=[Asset.TREES]),
    "bend-leaf": Attack(sums.bend_leaf, needs=[Asset.TREES], options=sums.BendOptions),
    "bin-back-door": Attack(rows.bin_back_door, needs=[Asset.TREES], options=rows.BinOptions),
    "false-quantiles": Attack(sums.false_quantiles, needs=[Asset.TREES], has_scale=False),
    "false-loss": Attack(sums.false_loss, needs=[Asset.TREES]),
    "relabel": Attack(rows.relabel, needs=[Asset.TREES], profile=rows.relabelled_profile),
}


def checked_options(settings: Byzantine) -> Any:
    """Validates an attack's options, and returns them. Returns None if it accepts any."""
    kind, origin = ATTACKS[settings.attack].options, f"the options of attack {settings.attack!r}"
    if kind is Settings and settings.options:
        raise InputError(f"The attack {settings.attack!r} takes no options.")
    return kind and validate(kind, settings.options, origin=origin, folder=Path())
