"""Evidence of lying. A client that fails a check by more than rounding has provably lied.

Two gradients of a c-strongly convex function satisfy ⟨Δgradient, Δmodel⟩ ≥ c ‖Δmodel‖². And a
linear classifier's cross-entropy starts at log K and is never negative, while by convexity it falls
along a step by at least the slope at its end: so no client can claim a slope for ever. Passing
proves nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np

from robfed_common.arrays import Arrays, Vector, norm
from robfed_common.protocol.operation import Part
from robfed_common.training.problems.linear import LinearStructure
from robfed_server.federation.replies import Replies

# Rounding error allowed in a gradient, in units of the float type's precision.
ROUNDING = 1000

# Near the optimum a gradient is small but its rounding error is not, so the allowance follows a
# client's largest norm so far: up to 10 times the median client's, or one huge reply buys immunity.
PEAK_SPREAD = 10

# Of clients that the latest exchange left out; or as many as it asked, if that is more.
KEPT_GRADIENTS = 1000

# An honest Newton direction makes an acute angle with its target. This cosine allows for rounding.
LEAST_COSINE = -0.01


@dataclass(frozen=True)
class Proof:
    """The evidence that a client has lied.

    `arrays` and `figures` let anyone redo the check. For a loss bound they cover only the last
    step.

    The steps before it would take every gradient that every client has sent.
    """

    reason: str
    figures: dict[str, Any]
    arrays: Arrays


@dataclass(frozen=True, eq=False)
class _Observation:
    """The gradients at one point, and an upper bound on each client's cross-entropy there."""

    exchange: int
    point: Vector
    gradients: dict[str, Vector]
    loss_bounds: dict[str, float]

    def has_any(self, names: dict[str, Vector]) -> bool:
        return any(
            not each.keys().isdisjoint(names.keys()) for each in (self.gradients, self.loss_bounds)
        )


class Audit:
    """A check of each client's replies against its earlier ones, and against convexity."""

    def __init__(
        self, convexity: float, linear: LinearStructure | None = None, resolution: float = 0.0
    ) -> None:
        """Starts an audit that has seen no replies.

        `resolution` is the spacing of the fixed-point numbers in which gradients travel, if they
        do.
        """
        self._convexity, self._linear, self._resolution = convexity, linear, resolution
        # The observations of each objective, oldest first. A client appears only in the last one
        # that it answered, so skipping an exchange hides nothing.
        self._seen: dict[str, list[_Observation]] = {"lower": [], "upper": []}
        self._peaks: dict[str, float] = {}

    def examine(self, replies: Replies) -> dict[str, Proof]:
        """Checks the replies, and returns a proof for each client that has lied."""
        with np.errstate(over="ignore", invalid="ignore"):
            proofs = dict(self._proofs(replies)) if replies.request.deterministic else {}
        if replies.request.moves_outer:
            self._seen["lower"] = []  # g is another function now
        return proofs

    def _proofs(self, replies: Replies) -> Iterator[tuple[str, Proof]]:
        for part in replies.parts:
            if part.objective is not None:
                yield from self._follow(part.objective, replies, part)
            if (target := replies.request.acute_to(part)) is not None:
                yield from _uphill_directions(target, replies, part)

    def _follow(self, level: str, replies: Replies, part: Part) -> Iterator[tuple[str, Proof]]:
        gradients = dict(zip(replies.names, replies.vectors(part), strict=True))
        now = _Observation(replies.exchange, replies.request.point(part)[0], gradients, {})
        errors, point = self._rounding_errors(now), now.point.astype(np.float64)
        met = dict.fromkeys(then for then in self._seen[level] if then.has_any(gradients))
        for then in met:
            move = point - then.point
            distance = norm(move)
            required = self._convexity * distance if level == "lower" else 0.0
            for name in (name for name in then.gradients if name in gradients and distance):
                rise = float(gradients[name] @ move - then.gradients[name] @ move) / distance
                if rise < required - errors[name]:
                    yield name, _broken_convexity(name, then, now, rise, required, errors[name])
        if self._linear is not None:
            at_origin = dict.fromkeys(gradients, self._linear.fit_at_origin)
            starts = [(then.point, then.loss_bounds) for then in met]
            for start, bounds in [*starts, (np.zeros_like(point), at_origin)]:
                yield from _bound_losses(now, start, bounds, replies.ridge.get(part, 0.0), errors)
        earlier = [_without(then, gradients) if then in met else then for then in self._seen[level]]
        self._seen[level] = [*_thinned(earlier, max(KEPT_GRADIENTS, len(gradients))), now]

    def _rounding_errors(self, now: _Observation) -> dict[str, float]:
        """Returns the most that rounding can have changed each client's slopes."""
        for name, gradient in now.gradients.items():
            self._peaks[name] = max(self._peaks.get(name, 1.0), norm(gradient))
        fixed = 2 * self._resolution * len(now.point) ** 0.5
        precision = ROUNDING * float(np.finfo(now.point.dtype).eps)
        ridge, ceiling = (
            self._convexity * norm(now.point),
            PEAK_SPREAD * median(self._peaks.values()),
        )
        return {
            name: fixed + precision * (min(self._peaks[name], ceiling) + ridge)
            for name in now.gradients
        }

    def save(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"peaks": dict(self._peaks)}
        for level, seen in self._seen.items():
            saved[level] = {str(place): _saved(each) for place, each in enumerate(seen)}
        return saved

    def restore(self, saved: dict[str, Any]) -> None:
        self._peaks = dict(saved["peaks"])
        for level in self._seen:
            self._seen[level] = [_Observation(**each) for each in saved[level].values()]


def _bound_losses(
    now: _Observation,
    start: Vector,
    bounds: dict[str, float],
    ridge: Vector | float,
    errors: dict[str, float],
) -> Iterator[tuple[str, Proof]]:
    """Tightens `now.loss_bounds`, and yields a proof for each bound that falls below zero.

    By convexity, loss(now) ≤ loss(start) + ⟨gradient(now), now − start⟩.
    """
    move = now.point.astype(np.float64) - start
    distance, ridge_share = norm(move), float(np.sum(ridge * move))
    for name in (name for name in bounds if name in now.gradients):
        change = float(now.gradients[name] @ move) - ridge_share + errors[name] * distance
        if (bound := bounds[name] + change) < now.loss_bounds.get(name, np.inf):
            now.loss_bounds[name] = bound
            if bound < 0:
                terms = {"l2_term": ridge_share, "allowance": errors[name] * distance}
                terms["earlier_loss_bound"] = bounds[name]
                yield name, _negative_loss(name, now, start, terms)


def _saved(seen: _Observation) -> dict[str, Any]:
    gradients = {"gradients": seen.gradients, "loss_bounds": seen.loss_bounds}
    return {"exchange": seen.exchange, "point": seen.point, **gradients}


def _without(seen: _Observation, names: dict[str, Vector]) -> _Observation:
    gradients = {name: each for name, each in seen.gradients.items() if name not in names}
    bounds = {name: bound for name, bound in seen.loss_bounds.items() if name not in names}
    return _Observation(seen.exchange, seen.point, gradients, bounds)


def _thinned(seen: list[_Observation], room: int) -> list[_Observation]:
    """Drops the gradients of the oldest observations, so that at most `room` remain.

    A loss bound is only one number, so all the bounds stay.
    """
    kept = []
    for each in reversed(seen):
        room -= len(each.gradients)
        kept.append(replace(each, gradients={}) if room < 0 and each.gradients else each)
    return [each for each in reversed(kept) if each.gradients or each.loss_bounds]


def _broken_convexity(
    name: str, then: _Observation, now: _Observation, rise: float, required: float, allowance: float
) -> Proof:
    exchanges = sorted({then.exchange, now.exchange})
    return Proof(
        f"provably lied: no convex loss has its gradients of exchange "
        f"{' and '.join(map(str, exchanges))} (the slope changed by {rise:.3g}, "
        f"and must rise by at least {required:.3g})",
        {"exchanges": exchanges, "rise": rise, "required": required, "allowance": allowance},
        {
            "points": np.stack([then.point, now.point]),
            "gradients": np.stack([then.gradients[name], now.gradients[name]]),
        },
    )


def _negative_loss(name: str, now: _Observation, start: Vector, terms: dict[str, float]) -> Proof:
    bound = now.loss_bounds[name]
    return Proof(
        f"provably lied: by its gradients up to exchange {now.exchange}, its loss has fallen to "
        f"{bound:.3g} or less, and a cross-entropy is never negative",
        {"exchanges": [now.exchange], "loss_bound": bound, **terms},
        {"points": np.stack([start, now.point]), "gradient": now.gradients[name]},
    )


def _uphill_directions(target: Vector, replies: Replies, part: Part) -> Iterator[tuple[str, Proof]]:
    wide = target.astype(np.float64)
    for name, direction in zip(replies.names, replies.vectors(part), strict=True):
        cosine = float(wide @ direction) / (norm(target) * norm(direction) or 1)
        if cosine < LEAST_COSINE:
            yield (
                name,
                Proof(
                    f"provably lied: its direction of exchange {replies.exchange} leads uphill",
                    {"exchanges": [replies.exchange], "cosine": cosine},
                    {"target": target, "direction": direction},
                ),
            )
