"""Evidence of lying.

Two gradients of one c-strongly convex function satisfy ⟨Δgradient, Δmodel⟩ ≥ c ‖Δmodel‖². A client
whose replies break this by more than rounding has provably lied. Passing proves nothing.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np

from robfed_common.arrays import Arrays, Vector, norm
from robfed_common.operations.base import Part
from robfed_server.federation.replies import Replies

# Rounding error allowed in a gradient, in units of the float type's precision.
ROUNDING = 1000

# Near the optimum a gradient is small but its rounding error is not, so the allowance follows a
# client's largest norm so far: up to 10 times the median client's, or one huge reply buys immunity.
PEAK_SPREAD = 10

# An honest Newton direction makes an acute angle with its target. This cosine allows for rounding.
LEAST_COSINE = -0.01


@dataclass(frozen=True)
class Proof:
    """`arrays` lets anyone redo the check."""

    reason: str
    figures: dict[str, Any]
    arrays: Arrays


@dataclass(frozen=True)
class _Observation:
    """Every client's gradient at one point."""

    exchange: int
    point: Vector
    gradients: Mapping[str, Vector]

    @cached_property
    def lengths(self) -> dict[str, float]:
        return {name: norm(gradient) for name, gradient in self.gradients.items()}


class Audit:
    def __init__(self, convexity: float) -> None:
        self._convexity = convexity
        self._last: dict[str, _Observation] = {}
        self._peaks: dict[str, float] = {}

    def examine(self, replies: Replies) -> dict[str, Proof]:
        if not replies.request.deterministic:
            return {}
        with np.errstate(over="ignore", invalid="ignore"):
            proofs = dict(self._proofs(replies))
        if replies.request.moves_outer:
            self._last.pop("lower", None)  # x has moved, so g is another function now
        return proofs

    def _proofs(self, replies: Replies) -> Iterator[tuple[str, Proof]]:
        request = replies.request
        for part in replies.parts:
            if part.objective is not None:
                yield from self._follow(part.objective, request.point(part)[0], replies, part)
            if (target := request.acute_to(part)) is not None:
                yield from _uphill_directions(target, replies, part)

    def _follow(
        self, level: str, point: Vector, replies: Replies, part: Part
    ) -> Iterator[tuple[str, Proof]]:
        gradients = dict(zip(replies.names, replies.vectors(part), strict=True))
        then, now = self._last.get(level), _Observation(replies.exchange, point, gradients)
        self._last[level] = now
        for name, length in now.lengths.items():
            self._peaks[name] = max(self._peaks.get(name, 1.0), length)
        if then is None or (distance := norm(point - then.point)) == 0:
            return
        axis = (point - then.point) / distance
        required = self._convexity * distance if level == "lower" else 0.0
        precision = ROUNDING * float(np.finfo(point.dtype).eps)
        ridge = self._convexity * norm(point)
        ceiling = PEAK_SPREAD * median(self._peaks.values())
        for name in (name for name in gradients if name in then.gradients):
            rise = float(gradients[name] @ axis) - float(then.gradients[name] @ axis)
            sizes = then.lengths[name], now.lengths[name], min(self._peaks[name], ceiling)
            allowance = precision * (max(sizes) + ridge)
            if np.isfinite(rise) and rise < required - allowance:
                yield name, _broken_convexity(name, then, now, rise, required, allowance)

    def save(self) -> dict[str, Any]:
        saved: dict[str, Any] = {
            level: {"exchange": seen.exchange, "point": seen.point, "gradients": seen.gradients}
            for level, seen in self._last.items()
        }
        return saved | {"peaks": dict(self._peaks)}

    def restore(self, saved: dict[str, Any]) -> None:
        self._peaks = dict(saved.get("peaks", {}))
        for level in ("lower", "upper"):
            if seen := saved.get(level):
                self._last[level] = _Observation(seen["exchange"], seen["point"], seen["gradients"])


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
