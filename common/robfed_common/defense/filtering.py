"""The step that compares class with class, and weighs down the clients that stand out together.

A client's residual is its reply, less what the other holders of its classes lead one to expect.
Honest residuals are noise, whatever the mixes of classes. To move the result further than noise
does, liars must push the same way, and that shows as one axis of too much variance.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.claims import levelling_factors
from robfed_common.defense.panel import ByClass, Panel, State, clip_factors, lengths_of, ratio

# A residual counts as at most this many times as long as the (f + 1)-th longest. A closer limit
# feeds itself: the model fits a clipped site's rows less well, and so its residual grows.
RADIUS = 1.5

# No axis may have more than this many times the variance of the (f + 1)-th, which f liars cannot
# raise above that of the honest clients' first.
SPREAD = 2.5

# Differences under this share of a gradient's length are rounding, and say nothing.
ROUNDING = 1e-5

# A site is tiny if it has fewer rows than this, and than this share of the largest. It seldom has
# any of the few hard rows that make up a fitted model's gradient. So tiny sites agree with each
# other and would outvote the large ones, and no axis is found from them.
TINY_ROWS, TINY_SHARE = 20, 1 / 4

# Each pass leaves a client at least a tenth of its weight.
PASSES, DEEPEST_CUT = 12, 0.9

# The median of n skewed residuals is taken to vary this many times as much as their mean.
MEDIAN_VARIANCE = 4


def filter_residuals(panel: Panel, state: State) -> tuple[Panel, State]:
    """Lowers weights until no axis stands out.

    Once f clients' worth of weight is gone, only the f that have lost most can lose more.
    """
    by_class, hostile = panel.by_class, panel.max_byzantine
    assert by_class is not None
    kept = clipped = np.ones(len(panel.names))
    is_large = by_class.rows >= min(TINY_ROWS, TINY_SHARE * by_class.rows.max())
    # Where liars could be half of the large sites, the tiny ones must say what is usual. Sites
    # with only classes that could be invented are compared with nobody else, and show nothing.
    is_real = (by_class.holders > hostile) | (len(by_class.holders) <= 2)
    judges = is_large | ((is_large & by_class.mixes[:, is_real].any(axis=1)).sum() <= 2 * hostile)
    panel = _without_dominance(panel, by_class)
    for _ in range(PASSES):
        residuals = _Residuals.of(by_class, panel.shares * kept * clipped)
        gram = residuals.gram
        lengths = np.sqrt(gram.diagonal())
        earlier, clipped = clipped, clip_factors(lengths, RADIUS * honest_bound(lengths, hostile))
        roots, units = is_large * np.sqrt(kept) * clipped, judges * clipped
        variances, axes = np.linalg.eigh(roots[:, None] * gram * roots)
        unweighted = np.linalg.eigvalsh(units[:, None] * gram * units)
        # Short vectors have few axes, and even if all were alike, each would have this variance.
        # The first is left out, or a lie would raise its own limit.
        even = unweighted[:-1].sum() / max(by_class.terms.shape[2] - 1, 1)
        allowed = SPREAD * max(unweighted[-1 - hostile], even)
        if variances[-1] > allowed:
            offsets = _offsets(by_class, residuals, roots * axes[:, -1], judges, hostile)
            blame = (is_large * offsets * clipped) ** 2
            worst = blame.max() or 1
            if (1 - kept).sum() >= hostile:  # all liars could be among those cut deepest by now
                blame *= kept <= np.sort(kept)[hostile - 1]
                if blame.max() < worst / 2:
                    break
            cut = min(1.1 - allowed / variances[-1], DEEPEST_CUT)
            kept = kept * (1 - cut * blame / worst)
        elif np.abs(clipped - earlier).max() < 0.05:
            break
    return panel.reweighted(kept * clipped), state


def _without_dominance(panel: Panel, by_class: ByClass) -> Panel:
    """Cuts the f heaviest clients down to the next, if the others then agree far better.

    Liars that outweigh everyone in every class have no residual, and leave one to each honest site.
    No axis stands out among those.
    """
    factors, hostile = levelling_factors(panel), panel.max_byzantine
    if factors.min() > 1 / RADIUS:
        return panel
    capped = panel.reweighted(factors)
    before, after = (
        honest_bound(_Residuals.of(by_class, each.shares).gram.diagonal(), hostile)
        for each in (panel, capped)
    )
    return capped if before > RADIUS**2 * after else panel


class _Residuals(NamedTuple):
    """The clients' residuals in units of their `noise`, with their Gram matrix.

    A residual has a piece for each class, and one for their sum. The sum shows a small push that
    is repeated in every class, and the pieces show lies that cancel in the sum. `centres` and
    `variances` are each class's mean gradient, and the variance of one of its rows.
    """

    pieces: Matrix
    noise: Vector
    gram: Matrix
    centres: Matrix
    variances: Vector

    @classmethod
    def of(cls, by_class: ByClass, weights: Vector) -> Self:
        centres = by_class.centres(weights)
        variances = row_variances(centres, weights @ by_class.mixes)
        # Without this floor, a class's main holder would look as far from liars as they from it.
        spreads = np.maximum(by_class.spreads(weights), ratio(1, by_class.counts))
        noise = np.sqrt(by_class.mixes**2 * spreads @ variances + 1e-30)
        pieces = by_class.mixes[..., None] * -centres
        pieces += by_class.terms
        pieces /= noise[:, None, None]
        sums, flat = pieces.sum(axis=1), pieces.reshape(len(pieces), -1)
        floor = (ROUNDING * lengths_of(centres).max()) ** 2 * np.median(by_class.rows)
        gram = sums @ sums.T + flat @ flat.T + floor * np.eye(len(sums))
        return cls(pieces, noise, gram, centres, variances)


def _offsets(
    by_class: ByClass,
    residuals: _Residuals,
    mixture: Vector,
    judges: NDArray[np.bool_],
    hostile: int,
) -> Vector:
    """Returns each client's distance from the truth along an axis, in units of its noise.

    The axis is this `mixture` of the residuals. A median stands for the truth, and in it each
    client has one vote, whatever its size. A class with an honest majority of holders gets a median
    of its own, since liars that claim most of its rows would otherwise make its honest holders the
    ones that stand out. Where liars could outvote some class's holders, a reference decides.
    """
    axis = np.tensordot(mixture, residuals.pieces, 1)
    axis += axis.sum(axis=0)
    mixes, noise, reference = by_class.mixes, residuals.noise, by_class.reference
    positions = np.vecdot(residuals.pieces, axis) * noise[:, None]
    holds = mixes > 0
    votes = holds & (judges[:, None] | (holds[judges].sum(axis=0) <= 2 * hostile))
    is_voted = votes.sum(axis=0) > 2 * hostile
    truths = np.zeros(len(axis))
    for place in np.flatnonzero(is_voted):
        voters = votes[:, place]
        truths[place] = np.median(positions[voters, place] / mixes[voters, place])
    if reference and reference.holders[~is_voted].any():
        true = np.vecdot(reference.centres(np.ones(1)) - residuals.centres, axis)
        offsets = positions.sum(axis=1) - mixes @ np.where(reference.holders, true, truths)
        doubt = mixes**2 @ ratio(residuals.variances, reference.counts[0])
    else:
        offsets = positions.sum(axis=1) - mixes @ truths
        offsets -= np.median(offsets[judges])
        # The median is noisy too, which matters where it rests on sites far smaller than this one.
        doubt = MEDIAN_VARIANCE * np.median(noise[judges]) ** 2 / judges.sum()
    return np.asarray(offsets / np.sqrt(noise**2 + doubt))


def row_variances(centres: Matrix, mix: Vector) -> Vector:
    """Estimates the variance of one row's gradient in each class, up to a common factor.

    The length of a class's mean gradient follows the model's mean error on it. Where a few rows
    make up that error, the variance is in proportion. Where all do, as in a rare class, it goes
    with the square.
    """
    lengths = lengths_of(centres)
    relative = lengths / (np.average(lengths, weights=mix) or 1)
    return np.asarray(relative * np.maximum(relative, 1) + 1e-9)
