"""The user's own attack: a function, or a class with options and state."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robfed_client.attacks.context import AttackContext
from robfed_client.attacks.rehearsal import Rehearsal
from robfed_common.arrays import Matrix, Vector
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.files.storage import nest, unnest
from robfed_common.settings.plugin_state import call_instance
from robfed_common.settings.plugins import load_function


@dataclass(frozen=True)
class AttackInput:
    """The argument that a custom attack class is called with.

    `honest` is (honest clients, d). `rule` applies the named rule to (n, d), with equal weights.

    Under the default defence, it rehearses that defence on `honest` followed by a row for each
    attacker. Other rows belong to no sites, and get `spectral-trim`.
    """

    honest: Matrix
    attackers: int
    round: int
    part: str
    model: Vector
    rows: Rows
    rule: Callable[[Matrix], Vector]
    random: np.random.Generator


def custom(context: AttackContext) -> Vector | Matrix:
    """Calls the user's attack, and checks the shape of what it returns."""
    settings, honest = context.settings, context.honest
    assert settings.function is not None
    plugin = load_function(settings.function)
    if isinstance(plugin, type):
        key, state = f"plug-in/{context.part.name}", context.replies.state
        crafted, own = call_instance(plugin, settings.options, unnest(key, state), _input(context))
        context.replies.state = state | nest(key, own)
    else:
        crafted = plugin(honest, settings.count, **settings.options)
    shapes = honest.shape[1:], (settings.count, *honest.shape[1:])
    if np.shape(crafted) not in shapes:
        found = "None" if crafted is None else f"shape {np.shape(crafted)}"
        raise InputError(
            f"{settings.function} returned {found} for a {context.part.name}. An attack must "
            f"return {shapes[0]} or, for each attacker its own, {shapes[1]}."
        )
    return np.asarray(crafted)


def _input(context: AttackContext) -> AttackInput:
    call, target = context.call, context.target

    def rule(vectors: Matrix) -> Vector:
        vectors = np.asarray(vectors)
        known, lies = np.split(vectors, [len(context.honest)])
        is_whole = len(lies) == context.settings.count
        if target.is_default and is_whole and np.array_equal(known, context.honest):
            return Rehearsal(context).result(lies + context.shift)
        guess = context.honest.mean(axis=0)  # a guess at the reference rows' reply
        combine = target.pipeline.combine
        return combine(vectors, target.max_byzantine, context.random, reference=guess).vector

    model, rows = call.request.point(context.part)[0].copy(), context.knowledge.pooled.train
    count, part = context.settings.count, context.part.name
    return AttackInput(context.honest, count, call.round, part, model, rows, rule, context.random)
