"""The clients' vectors as weighted points, which are never copied whole.

Pre-aggregators and distance-based rules work on the Gram matrix and on mixing coefficients. The
long vectors are read twice: once for the Gram matrix and once for the final weighted sum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import iadd
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from robfed_common.arrays import Matrix, Vector

Vectors: TypeAlias = Sequence[Vector] | Matrix

BLOCK_ENTRIES = 2**17  # a block stays in the cache while it is worked on
MIN_BLOCK_WIDTH = 1000

# Points this close, relative to their squared length, lose too many digits in the Gram matrix.
NEARLY_COINCIDENT = 1e-5


class Aggregate(NamedTuple):
    """A rule's result, each client's share in it where the rule can tell, and what to remember."""

    vector: Vector
    shares: Vector | None
    state: Any = None


class VectorStack:
    """The n long vectors, read a block of columns at a time."""

    def __init__(self, vectors: Vectors) -> None:
        self.vectors = vectors
        self.size = len(vectors[0])
        self.dtype = vectors[0].dtype

    def blocks(self, dtype: DTypeLike) -> Iterator[tuple[slice, Matrix]]:
        """Yields each range of columns, with the block of those columns.

        A block is a read-only view, or else scratch space that the next block overwrites.
        """
        vectors, count = self.vectors, len(self.vectors)
        # The width is an odd number of cache lines, or a column's entries would evict one another.
        width = 16 * (max(BLOCK_ENTRIES // count, MIN_BLOCK_WIDTH) // 16 | 1)
        spans = [slice(at, min(at + width, self.size)) for at in range(0, self.size, width)]
        if isinstance(vectors, np.ndarray) and vectors.dtype == dtype:
            view = vectors.view()
            view.flags.writeable = False
            yield from ((span, view[:, span]) for span in spans)
            return
        scratch = np.empty(count * min(width, self.size), dtype)
        for span in spans:
            block = scratch[: count * (span.stop - span.start)].reshape(count, -1)
            if isinstance(vectors, np.ndarray):
                block[:] = vectors[:, span]
            else:
                np.concatenate([vector[span] for vector in vectors], out=block.ravel())
            yield span, block

    @cached_property
    def gram(self) -> Matrix:
        # Work in float64. In float32, one reply of 3e38 would turn every distance into inf or NaN.
        return _gram(block for _, block in self.blocks(np.float64))

    def weighted_sum(self, shares: Vector) -> Vector:
        factors = shares.astype(self.dtype)
        if isinstance(self.vectors, np.ndarray):
            return factors @ self.vectors
        total = np.empty(self.size, self.dtype)
        for columns, block in self.blocks(self.dtype):
            np.matmul(factors, block, out=total[columns])
        return total


@dataclass(frozen=True)
class Points:
    """The points `mixing @ replies`, with `weights` that sum to one.

    If `mixing` is None, the points are the replies themselves.
    """

    replies: VectorStack
    weights: Vector
    mixing: Matrix | None = None
    names: Sequence[str] | None = None  # set only while each point stands for one client
    reference: Vector | None = None  # what the reference rows would reply

    @classmethod
    def of(cls, vectors: Vectors, weights: Vector | None = None) -> Points:
        if weights is None:
            return cls(VectorStack(vectors), np.full(len(vectors), 1 / len(vectors)))
        return cls(VectorStack(vectors), weights / weights.sum())

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def is_uniform(self) -> bool:
        return bool((self.weights == self.weights[0]).all())

    def mix(self, mixing: Matrix, weights: Vector | None = None) -> Points:
        """Returns the points `mixing @ self`."""
        return Points(
            self.replies,
            self.weights if weights is None else weights / weights.sum(),
            mixing if self.mixing is None else mixing @ self.mixing,
            self.names if weights is None else None,
            self.reference,
        )

    def with_point(self, point: Vector | None) -> Points:
        """Returns these points with `point` appended, at zero weight.

        None stands for the origin.
        """
        weights = np.append(self.weights, 0)
        if point is None:
            return self.mix(np.eye(len(self) + 1, len(self)), weights)
        mixing = None
        if self.mixing is not None:
            mixing = np.pad(self.mixing, (0, 1))
            mixing[-1, -1] = 1
        return Points(VectorStack([*self.replies.vectors, point]), weights, mixing)

    def blocks(self, dtype: DTypeLike) -> Iterator[tuple[slice, Matrix]]:
        mixing = None if self.mixing is None else self.mixing.astype(dtype)
        for columns, block in self.replies.blocks(dtype):
            yield columns, block if mixing is None else mixing @ block

    @cached_property
    def gram(self) -> Matrix:
        if self.mixing is None:
            return self.replies.gram
        scales = self.mixing.diagonal()
        is_square = len(self) == len(self.replies.vectors)
        if is_square and np.count_nonzero(self.mixing) == np.count_nonzero(scales):
            # Diagonal mixing, as after ARC: n² work, not n³.
            return scales[:, None] * self.replies.gram * scales
        return self.mixing @ self.replies.gram @ self.mixing.T

    @cached_property
    def centred_gram(self) -> Matrix:
        """Returns the Gram matrix about the point whose median distance to the others is least."""
        gram = self.gram
        spreads = np.sort(_squared_distances(gram), axis=1)[:, len(self) // 2]
        centre = int(spreads.argmin())
        if spreads[centre] >= NEARLY_COINCIDENT * gram[centre, centre] or self._repeats(centre):
            return np.asarray(gram - gram[centre] - gram[:, centre, None] + gram[centre, centre])
        return _gram(block - block[centre] for _, block in self.blocks(np.float64))

    @cached_property
    def squared_distances(self) -> Matrix:
        return _squared_distances(self.centred_gram)

    def gram_about(self, coefficients: Vector) -> Matrix:
        """Returns the Gram matrix about `coefficients @ points`. The coefficients sum to one."""
        products = self.centred_gram @ coefficients
        return np.asarray(
            self.centred_gram - products - products[:, None] + coefficients @ products
        )

    def squared_distances_to(self, coefficients: Vector) -> Vector:
        """Returns each point's squared distance to `coefficients @ points`.

        The coefficients sum to one.
        """
        products = self.centred_gram.dot(coefficients)  # at this size, twice as fast as @
        squares = self.centred_gram.diagonal() - 2 * products + coefficients.dot(products)
        return np.asarray(np.maximum(squares, 0))

    def shares(self, coefficients: Vector) -> Vector:
        """Converts coefficients of the points into coefficients of the replies."""
        return coefficients if self.mixing is None else coefficients @ self.mixing

    def combine(self, coefficients: Vector) -> Aggregate:
        """Returns the aggregate `coefficients @ points`, with each client's share in it."""
        shares = self.shares(coefficients)
        return Aggregate(self.replies.weighted_sum(shares), shares)

    def _repeats(self, point: int) -> bool:
        """Returns whether most points are the very same mix as this one, as is common after NNM."""
        if self.mixing is None:
            return False
        return 2 * int((self.mixing == self.mixing[point]).all(axis=1).sum()) > len(self)


def _gram(blocks: Iterator[Matrix]) -> Matrix:
    return reduce(iadd, (block @ block.T for block in blocks))


def _squared_distances(gram: Matrix) -> Matrix:
    squares = gram.diagonal()
    return np.asarray(np.maximum(squares[:, None] + squares - 2 * gram, 0))
