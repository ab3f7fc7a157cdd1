"""What every step of the default defence takes and returns: a panel of replies, and a state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from robfed_common.aggregation.points import Points
from robfed_common.arrays import Indices, Matrix, Vector
from robfed_common.training.problems.linear import LinearStructure

# What the steps remember of one part of a reply, from exchange to exchange. Checkpoints hold it.
State: TypeAlias = Mapping[str, Any]

# Longer vectors are compared in a random projection of about this size, which keeps lengths to 3%.
SKETCH_SIZE = 1024

# Sites with fewer rows than this together are poor witnesses against a large one. They seldom hold
# a hard row or a rare feature, and a model that follows them fits their rows too well.
FEW_ROWS = 250


class Sketch:
    """A random projection, in the units in which replies are judged.

    It gives each entry a random sign, and folds the vector at a random width. Both are secret and
    new in each exchange, so that no liar can aim at what is lost.
    """

    def __init__(self, size: int, scales: Vector | float, random: np.random.Generator) -> None:
        self._factors, self._width = np.broadcast_to(scales, size).astype(float), size
        if size > SKETCH_SIZE:
            self._width = int(random.integers(3 * SKETCH_SIZE // 4, SKETCH_SIZE))
            self._factors *= 2 * random.integers(2, size=size, dtype=np.int8) - 1

    def __call__(self, vectors: Matrix) -> Matrix:
        """Projects (k, d) to (k, at most `SKETCH_SIZE`), in float64."""
        width, end = self._width, len(self._factors) // self._width * self._width
        folds = vectors[:, :end].reshape(len(vectors), -1, width)
        sketch: Matrix = np.einsum("kfw,fw->kw", folds, self._factors[:end].reshape(-1, width))
        sketch[:, : len(self._factors) - end] += vectors[:, end:] * self._factors[end:]
        return sketch


@dataclass(frozen=True)
class ByClass:
    """Each reply, split by class. A reply that cannot be split has one class.

    `rows` is (n,), and `mixes` (n, classes) holds each class's share of a client's rows. `terms`
    (n, classes, sketch) holds each class's mean gradient times that share. `sent` has each
    client's terms as they came, (classes, d). `reference` has the reference rows or the
    trusted sites, as one client.
    """

    rows: Vector
    mixes: Matrix
    terms: Matrix
    sent: Sequence[Matrix] = ()
    reference: Self | None = None

    @property
    def holders(self) -> Indices:
        """Returns how many clients hold each class."""
        return np.asarray((self.mixes > 0).sum(axis=0))

    @property
    def counts(self) -> Matrix:
        return self.rows[:, None] * self.mixes

    def pair(self, max_byzantine: int) -> Indices:
        """Returns the two most widely held classes, if liars could have invented all the others.

        Otherwise it returns none. Rules for two classes apply to this pair, so that inventing a
        third does not switch them off.
        """
        classes = np.argsort(-self.holders, kind="stable")
        is_pair = self.mixes[:, classes[2:]].any(axis=1).sum() <= max_byzantine
        return np.sort(classes[:2]) if is_pair and len(classes) > 1 else classes[:0]

    def pooled(self, rows: Vector) -> Self | None:
        """Returns one client that has so many of each client's rows, or None if that is none."""
        if not (total := rows.sum(keepdims=True)):
            return None
        shares = rows[None] / total
        return type(self)(total, shares @ self.mixes, np.tensordot(shares, self.terms, 1))

    def centres(self, weights: Vector) -> Matrix:
        """Returns each class's mean gradient, where the clients have these weights."""
        totals = np.tensordot(weights, self.terms, 1)
        return np.asarray(ratio(totals, (weights @ self.mixes)[:, None]))

    def spreads(self, weights: Vector) -> Matrix:
        """Returns the variance of each client's mean in each class, less the class's centre.

        One row's variance is 1. The centre's own noise counts, and more so if it rests on few rows.
        """
        held = weights[:, None] * self.mixes
        shares, own = ratio(held, held.sum(axis=0)), ratio(1, self.counts)
        others = (shares**2 * own).sum(axis=0) - shares**2 * own
        doubt = 1 + (FEW_ROWS * ratio(others, (1 - shares) ** 2)) ** 2
        return np.asarray((1 - shares) ** 2 * own + doubt * others.clip(0))


@dataclass(frozen=True)
class Anchor:
    """The reference's own `vector`, and the `step` that it would take.

    `weight` is what its rows count for, relative to those of all the clients together.
    """

    vector: Vector
    step: Vector
    weight: float = 0.0


@dataclass(frozen=True)
class Dispute:
    """Two camps of clients that contradict each other about some classes.

    `followed` is empty if the result suits none of those classes' holders.
    """

    classes: list[int]
    outweighed: list[str]
    followed: list[str]


@dataclass(frozen=True)
class Panel:
    """One part of every client's reply, with the share that each has in the result so far.

    The vectors have been multiplied by `scales`, the preconditioner. `ridge`, the term that all
    honest gradients share, has not. `linear` is set where the vectors move a linear classifier.
    """

    names: Sequence[str]
    vectors: Sequence[Vector]
    shares: Vector
    max_byzantine: int
    scales: Vector | float = 1.0
    ridge: Vector | float = 0.0
    linear: LinearStructure | None = None
    by_class: ByClass | None = None
    anchor: Anchor | None = None
    trusted: Sequence[str] = ()
    anchor_share: float = 0.0
    dispute: Dispute | None = None

    def reweighted(self, factors: Vector) -> Self:
        """Returns a copy with each share multiplied by its factor, and all summing to one again."""
        shares = self.shares * factors
        return replace(self, shares=shares / shares.sum()) if shares.any() else self

    def result(self) -> Vector:
        vectors, shares = list(self.vectors), self.shares
        if self.anchor is not None:
            vectors, shares = [*vectors, self.anchor.vector], np.append(shares, self.anchor_share)
        return Points.of(vectors).combine(shares).vector


def ratio(top: Any, bottom: Any) -> Any:
    """Returns top / bottom, and 0 where `bottom` is 0."""
    top, bottom = np.broadcast_arrays(top, bottom)
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


def clip_factors(lengths: Any, limit: Any) -> Any:
    """Returns the factors, at most 1, that bring the lengths within the limit."""
    return np.divide(limit, lengths, out=np.ones_like(lengths), where=lengths > limit)


def lengths_of(vectors: Matrix) -> Matrix:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors)))
