"""What an attacker can work out from the rows that it knows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robfed_client.shard import Shard
from robfed_client.site import Site
from robfed_common.arrays import Arrays, Indices, Matrix, Vector
from robfed_common.data.rows import Rows
from robfed_common.messages import Request
from robfed_common.storage import nest, unnest
from robfed_common.terms import Terms

LURE_ITERATIONS = 30


@dataclass(frozen=True)
class Knowledge:
    """Copies of the honest sites, each built when first needed."""

    shards: Mapping[str, Shard]
    terms: Terms

    @cached_property
    def honest(self) -> list[Site]:
        return [
            Site.of(shard, self.terms, self._slots(name)) for name, shard in self.shards.items()
        ]

    @cached_property
    def pooled(self) -> Site:
        slots = [slots for name in self.shards if (slots := self._slots(name)) is not None]
        everything = Shard.pool(list(self.shards.values()))
        return Site.of(everything, self.terms, np.concatenate(slots) if slots else None)

    @cached_property
    def flipped(self) -> Site:
        def flip(rows: Rows) -> Rows:
            return replace(rows, labels=self.terms.dimensions.classes - 1 - rows.labels)

        site = self.pooled
        others = (None if rows is None else flip(rows) for rows in (site.validation, site.held_out))
        return Site(self.terms, flip(site.train), *others)

    @cached_property
    def lure(self) -> Vector:
        """A model fitted to the flipped labels."""
        from scipy.optimize import minimize

        site, dtype = self.flipped, self.terms.dimensions.dtype
        outer = site.initial_state().get("outer", self.terms.initial_outer())

        def objective(model: Vector) -> tuple[float, Vector]:
            here = self.terms.problem.lower(outer, model.astype(dtype), site.train)
            return here.loss, here.model_gradient.astype(float)

        start, options = self.terms.initial_model(), {"maxiter": LURE_ITERATIONS}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(found.x, dtype)

    @cached_property
    def most_lopsided(self) -> int:
        """The honest site whose commonest class has the largest share."""
        shares = [np.bincount(site.train.labels).max() / len(site.train) for site in self.honest]
        return int(np.argmax(shares))

    def _slots(self, name: str) -> Indices | None:
        rows = len(self.shards[name].train)
        if self.terms.briefing.slots and name not in (s.name for s in self.terms.briefing.slots):
            return np.arange(rows)  # a split of the attacker's own rows
        return self.terms.slots(name, rows)


class Replay:
    """The known sites' answers to one request. `state` follows their private x."""

    def __init__(self, knowledge: Knowledge, request: Request, state: Arrays) -> None:
        self.knowledge, self.request, self.state = knowledge, request, state

    @cached_property
    def honest(self) -> list[Matrix]:
        """(honest, d) for each part of the reply."""
        answers = [self._ask(str(at), site) for at, site in enumerate(self.knowledge.honest)]
        return [np.stack(vectors) for vectors in zip(*answers, strict=True)]

    @cached_property
    def pooled(self) -> list[Vector]:
        return self._ask("pooled", self.knowledge.pooled)

    @cached_property
    def flipped(self) -> list[Vector]:
        return self._ask("flipped", self.knowledge.flipped)

    def _ask(self, key: str, site: Site) -> list[Vector]:
        state = unnest(key, self.state) or site.initial_state()
        vectors, moved = site.answer(self.request, state)
        if moved is not state:
            self.state = self.state | nest(key, moved)
        return vectors
