"""Evidence of lying.

Two gradients of one c-strongly convex function satisfy ⟨Δgradient, Δmodel⟩ ≥ c ‖Δmodel‖². A client
whose replies break this by more than rounding has provably lied. Passing proves nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np

from robfed_common import messages
from robfed_common.arrays import Arrays, Vector, norm
from robfed_common.messages import Part
from robfed_common.storage import nest, unnest
from robfed_server.replies import Replies

# Rounding error allowed in a gradient, in units of the float type's precision.
ROUNDING = 1000

# Near the optimum a gradient is small, but its rounding error is not, so a client's longest one
# counts too. Only up to this many times the usual, or a single huge reply would buy immunity.
PEAK_SPREAD = 10

# An honest Newton direction makes an acute angle with its target. This cosine allows for rounding.
LEAST_COSINE = -0.01

_MOVES_OUTER = (messages.PenaltyGradient, messages.ImplicitGradient, messages.RefitGradients)


@dataclass(frozen=True)
class Proof:
    """`arrays` lets anyone redo the check."""

    reason: str
    figures: dict[str, Any]
    arrays: Arrays


@dataclass(frozen=True)
class _Sighting:
    """Every client's gradient at one point."""

    exchange: int
    point: Vector
    gradients: Mapping[str, Vector]

    @cached_property
    def lengths(self) -> dict[str, float]:
        return {name: norm(gradient) for name, gradient in self.gradients.items()}


class Audit:
    def __init__(self, convexity: float, keep: Callable[[str, Arrays], None]) -> None:
        self._convexity, self._keep = convexity, keep
        self._last: dict[str, _Sighting] = {}
        self._peaks: dict[str, float] = {}

    def examine(self, replies: Replies) -> dict[str, Proof]:
        with np.errstate(over="ignore", invalid="ignore"):
            proofs = dict(self._proofs(replies))
        if isinstance(replies.request, _MOVES_OUTER):
            self._last.pop("lower", None)  # x has moved, so g is another function now
        for name, proof in proofs.items():
            self._keep(name, proof.arrays)
        return proofs

    def _proofs(self, replies: Replies) -> Iterator[tuple[str, Proof]]:
        match replies.request:
            case messages.LowerGradient(model):
                yield from self._follow("lower", model, replies, "gradient")
            case messages.UpperGradient(model) | messages.RefitGradients(model):
                yield from self._follow("upper", model, replies, "upper-gradient")
            case messages.JointGradients(model, proxy):
                yield from self._follow("lower", proxy, replies, "proxy-gradient")
                yield from self._follow("lower", model, replies, "gradient")
                yield from self._follow("upper", model, replies, "upper-gradient")
            case messages.NewtonDirection(target=target) if len(target):
                yield from _uphill_directions(target, replies)

    def _follow(
        self, level: str, point: Vector, replies: Replies, part: Part
    ) -> Iterator[tuple[str, Proof]]:
        gradients = dict(zip(replies.names, replies.vectors(part), strict=True))
        then, now = self._last.get(level), _Sighting(replies.exchange, point, gradients)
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

    def save(self) -> Arrays:
        arrays = nest("peaks", {name: np.array(peak) for name, peak in self._peaks.items()})
        for level, seen in self._last.items():
            fields = {"exchange": np.array(seen.exchange), "point": seen.point}
            arrays |= nest(level, fields | nest("gradients", dict(seen.gradients)))
        return arrays

    def restore(self, arrays: Arrays) -> None:
        self._peaks = {name: float(peak) for name, peak in unnest("peaks", arrays).items()}
        for level in ("lower", "upper"):
            if saved := unnest(level, arrays):
                gradients = unnest("gradients", saved)
                self._last[level] = _Sighting(int(saved["exchange"]), saved["point"], gradients)


def _broken_convexity(
    name: str, then: _Sighting, now: _Sighting, rise: float, required: float, allowance: float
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


def _uphill_directions(target: Vector, replies: Replies) -> Iterator[tuple[str, Proof]]:
    wide = target.astype(np.float64)
    for name, direction in zip(replies.names, replies.vectors("direction"), strict=True):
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
