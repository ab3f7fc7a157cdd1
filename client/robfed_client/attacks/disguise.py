"""Splits a lie by class, in the way that gives the default defence the least to notice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robfed_client.attacks.knowledge import HonestReplies
from robfed_client.attacks.settings import Byzantine
from robfed_common.arrays import Matrix, Vector
from robfed_common.defense.panel import ratio

# The share of an attacker's rows that it gives to an invented class, under `third-class`.
SLIVER = 0.02


@dataclass(frozen=True)
class Disguise:
    """Makes answers to `ClassGradients` from whole gradients. `replies` are the honest answers."""

    replies: HonestReplies
    settings: Byzantine

    @cached_property
    def centres(self) -> Matrix:
        """Returns each class's true mean gradient."""
        terms, mix = self.replies.pooled
        return np.asarray(ratio(terms.reshape(len(mix), -1), mix[:, None]), terms.dtype)

    def split(self, lies: Matrix) -> tuple[Matrix, Matrix]:
        """Returns the terms (lies, classes, d) and the mixes (lies, classes).

        Each class gets its true gradient, plus all of the lie that the mix does not explain.
        """
        mixes = np.tile(self.claimed_mix, (len(lies), 1))
        is_free = "class-mix" in self.settings.evade and self.settings.claimed_class is None
        if is_free and np.isfinite(lies).all():
            mixes = np.array([self._best_mix(lie) for lie in lies], lies.dtype)
        if "third-class" in self.settings.evade:
            mixes *= 1 - SLIVER
            mixes[:, self.replies.pooled[1].argmin()] += SLIVER
        rests = lies - mixes @ self.centres
        return mixes[..., None] * (self.centres + rests[:, None]), mixes

    @cached_property
    def claimed_mix(self) -> Vector:
        mix = self.replies.pooled[1]
        if self.settings.claimed_class is None:
            return mix
        rarest = np.where(mix > 0, mix, np.inf).argmin()
        places = {"rarest": rarest, "commonest": mix.argmax(), "new": mix.argmin()}
        place = places[self.settings.claimed_class]
        return np.asarray(np.arange(len(mix)) == place, mix.dtype)

    def _best_mix(self, lie: Vector) -> Vector:
        """Returns the mix of classes whose true gradient is nearest to the lie."""
        from scipy.optimize import nnls

        # Where the shares sum to one, the distance is the length of this mix of the offsets.
        offsets = (self.centres - lie).astype(float)
        gram = offsets @ offsets.T
        root = np.linalg.cholesky(gram / (gram.max() or 1) + 1e-9 * np.eye(len(gram))).T
        shares = nnls(np.vstack([root, np.ones(len(root))]), np.eye(len(root) + 1)[-1])[0]
        return np.asarray(shares / shares.sum())
