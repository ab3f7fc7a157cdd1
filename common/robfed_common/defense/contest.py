"""The step that notices when the replies cannot tell which of two camps lies."""

from dataclasses import asdict, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from robfed_common.aggregation.weights import honest_bound
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.filtering import ROUNDING, row_variances
from robfed_common.defense.misfits import find_misfit
from robfed_common.defense.panel import Dispute, Panel, State, lengths_of, ratio

# A client disputes a class if it lies this many times as far from the other holders as is usual.
# Distances between short vectors vary more by chance, so CHANCE / √size is added.
CONTRADICTION, CHANCE = 2.2, 1.5

# With fewer rows on either side, one hard row could look like a contradiction. With not many
# more, a few could, so the distance counts for less.
LEAST_ROWS = 20

# Fewer clients than this do not show how far apart honest sites lie.
LEAST_COMPARED = 3

# Honest sites usually lie at most this many times as far apart as they do across their first axis.
OVER_ACROSS = 2.5

# A holder sides with the result if it lies this many standard errors nearer than halfway.
SURE = 2

# In an unfitted model, a class may take up to half of all probability more. That shrinks by this
# factor in each exchange.
FITTING = 0.8

# A trusted site settles a dispute once its camp has this share of the class's weight.
SETTLED = 0.75

# The decay, in each exchange, of the moving average of how often there was a dispute.
MEMORY = 0.9

# The state for a rehearsal, which must pass the limits that a run ends with.
FITTED: State = {"contest": {"unfitted": 0.0}}


def contest(panel: Panel, state: State) -> tuple[Panel, State]:
    """Sets the panel's `dispute`, if it has one, and keeps count for the `verdict`."""
    past = state.get("contest", {})
    unfitted = FITTING * past.get("unfitted", 0.5)
    dispute = find_dispute(panel) or find_misfit(panel, unfitted)
    if dispute and _is_settled(panel, dispute):
        dispute = None
    record = {
        "unfitted": unfitted,
        "lead": past.get("lead", 0) + (1 if dispute else -1),
        "recent": MEMORY * past.get("recent", 0.0) + (1 - MEMORY) * bool(dispute),
        "latest": asdict(dispute) if dispute else past.get("latest"),
    }
    return replace(panel, dispute=dispute), {**state, "contest": record}


def _is_settled(panel: Panel, dispute: Dispute) -> bool:
    """Returns whether a trusted site's camp has most of the weight in each disputed class."""
    assert panel.by_class is not None
    held = panel.shares[:, None] * panel.by_class.mixes[:, dispute.classes]
    camps = (dispute.outweighed, dispute.followed)
    trusted = [name for camp in camps if set(camp) & set(panel.trusted) for name in camp]
    shares = ratio(np.isin(panel.names, trusted) @ held, held.sum(axis=0))
    return bool(dispute.followed and (shares > SETTLED).all())


def verdict(state: State) -> Dispute | None:
    """Returns the dispute that marked most of a run's exchanges, or most of its last ones.

    Honest sites can look opposed for a while, as a model that is far from fitted passes by.
    """
    record = state.get("contest")
    is_lasting = record and (record["lead"] > 0 or record["recent"] > 0.5)
    return Dispute(**record["latest"]) if record and is_lasting else None


def find_dispute(panel: Panel) -> Dispute | None:
    """Looks for a client that contradicts the result, where at most f clients speak for it.

    If more than f do, one of them is honest, and so the result is not the liars' alone.
    """
    by_class = panel.by_class
    assert by_class is not None
    centres = by_class.centres(panel.shares)
    offsets = ratio(by_class.terms, by_class.mixes[..., None]) - centres
    distances, holds = _distances(panel, offsets, centres), by_class.mixes > 0
    farthest, limit = distances.max(axis=1), CONTRADICTION + CHANCE / centres.shape[1] ** 0.5
    for client in np.argsort(-farthest)[: np.count_nonzero(farthest > limit)]:
        classes = np.flatnonzero(distances[client] > limit)
        sides = [_sides(offsets[:, at], by_class.counts[:, at], client) for at in classes]
        is_nearer, followed = np.any(sides, axis=0)
        if 0 < followed.sum() <= panel.max_byzantine:
            outweighed = holds[:, classes].any(axis=1) & ~is_nearer
            camps = (list(compress(panel.names, camp)) for camp in (outweighed, followed))
            return Dispute(classes.tolist(), *camps)
    return None


def _sides(offsets: Matrix, rows: Vector, client: int) -> NDArray[np.bool_]:
    """Returns which holders of a class lie nearer to the result than to `client`, and which surely.

    A holder of a few rows may lie nearer by chance, so those count only if they do so together.
    """
    claim = offsets[client]

    def is_sure(offset: Matrix, count: Vector) -> NDArray[np.bool_]:
        along = offset @ claim / (claim @ claim)
        across = lengths_of(offset - np.multiply.outer(along, claim)) / lengths_of(claim)
        return np.asarray((along + SURE * across / len(claim) ** 0.5 < 0.5) & (count >= LEAST_ROWS))

    is_nearer, alone = (rows > 0) & (offsets @ claim < claim @ claim / 2), is_sure(offsets, rows)
    doubtful = is_nearer & ~alone
    together = doubtful.any() and is_sure(np.median(offsets[doubtful], 0), rows[doubtful].sum())
    return np.array([is_nearer, alone | (is_nearer & together)])


def _distances(panel: Panel, offsets: Matrix, centres: Matrix) -> Matrix:
    """Returns how far each client lies from the other holders of each class. 1 is usual.

    What is usual comes from the replies, so it allows for sites that differ within a class.
    """
    assert panel.by_class is not None
    by_class, shares = panel.by_class, panel.shares
    noise = np.sqrt(by_class.spreads(shares) * row_variances(centres, shares @ by_class.mixes))
    lengths = np.maximum(lengths_of(offsets), rounding := ROUNDING * lengths_of(centres))
    counts = by_class.counts
    distances = ratio(lengths, noise) * (counts > 0)
    fewest = np.minimum(counts, counts.sum(axis=0) - counts)
    is_telling = (fewest >= LEAST_ROWS) & (lengths > rounding)
    usual = np.full(len(centres), _usual(distances, panel.max_byzantine))
    # Two camps of f could be all of a class's holders, and would then set what is usual for it.
    is_split = is_telling.any(axis=0) & (panel.by_class.holders <= 2 * panel.max_byzantine)
    for place in np.flatnonzero(is_split):
        elsewhere = _usual(np.delete(distances, place, axis=1), panel.max_byzantine)
        across = _across(offsets[:, place] * ratio(distances, lengths)[:, place, None])
        usual[place] = min(usual[place], elsewhere, OVER_ACROSS * across)
    return np.asarray(distances / usual * is_telling / (1 + ratio(LEAST_ROWS, fewest) ** 2))


def _across(offsets: Matrix) -> float:
    """Returns the median length of a class's offsets without the axis that parts its camps."""
    gram = (held := offsets[offsets.any(axis=1)]) @ held.T
    if len(gram) <= LEAST_COMPARED + 1 or offsets.shape[1] < LEAST_COMPARED:
        return np.inf
    variances, axes = np.linalg.eigh(gram)
    if variances[-2] <= ROUNDING * variances[-1]:  # on one line, nothing shows what is usual
        return np.inf
    return float(np.median(axes[:, :-1] ** 2 @ variances[:-1].clip(0)) ** 0.5) or np.inf


def _usual(distances: Matrix, max_byzantine: int) -> float:
    """Returns the (f + 1)-th largest of the clients' greatest distances, if there are enough."""
    farthest = distances.max(axis=1)
    if len(compared := farthest[farthest > 0]) < LEAST_COMPARED:
        return np.inf
    return float(honest_bound(compared, min(max_byzantine, (len(compared) - 1) // 2)))
