"""The sites' tallies of their held-out rows: exact within a masked total, or else rounded.

A total can be read only if every site adds to it, and one liar would spoil it. A second total, of
fewer sites, would show the others' own counts. So wherever there is no total of all, each site
sends a tally in which it has rounded the small counts.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from robfed_common.arrays import Vector
from robfed_common.data.profile import Profile
from robfed_common.privacy.fixed_point import RING, from_ring
from robfed_common.privacy.operations import OfferKey
from robfed_common.protocol.briefing import Dimensions, KeyOffer
from robfed_common.protocol.messages import Answer, Call, Refusal, Rejected
from robfed_common.protocol.named_arrays import PackedModel
from robfed_common.protocol.pooled import neighbours
from robfed_common.tasks.operations import TALLY, Evaluate, MaskedEvaluate
from robfed_common.text import printable
from robfed_server.federation.collector import Collector
from robfed_server.federation.screening import screen_answer
from robfed_server.privacy.secure_sums import MAX_OFFER_BYTES
from robfed_server.registry import ClientRegistry
from robfed_server.transport.base import Cohort, Offers, Transport

# Of all the sites together, to train on. They then hold out about ten.
FEWEST_ROWS = 40


class Tallies:
    """Asks for tallies. `rounding` says why the latest were rounded, or is None if they were not.

    Under secure sums the groups' own masks serve, and each group's total is read.
    """

    def __init__(
        self, transport: Transport, registry: ClientRegistry, collector: Collector
    ) -> None:
        self.rounding: str | None = None
        self._transport, self._registry, self._collector = transport, registry, collector
        self._exposure: str | None = None  # why a total would show one site's counts
        self._failure: str | None = None  # why masks cannot work until the keys are gathered anew

    def note_profiles(self, profiles: Mapping[str, Profile]) -> None:
        """Rules totals out if some part of one would be a single site's."""
        parties = self._registry.groups.values() or [list(profiles)]
        if len(profiles) < 2:
            self._exposure = "there is no second site to mask with"
        elif sum(profile.rows for profile in profiles.values()) < FEWEST_ROWS:
            self._exposure = "the sites have so few rows that a total would show them"
        elif any(_has_lone_class(profiles[n] for n in each if n in profiles) for each in parties):
            self._exposure = "one site alone holds some class, so a total would show its counts"

    def gather_keys(self) -> Offers | None:
        """Returns the keys for each site's briefing, if the sites are to mask with them."""
        if self._registry.max_byzantine or self._exposure or self._registry.groups:
            return None
        names = self._party
        # This exchange has no number, so that a resumed run numbers the others as before.
        cohort = Cohort(names, 0, 0)
        arrived = self._transport.exchange(Call(0, 0, OfferKey()), cohort, MAX_OFFER_BYTES)
        offers = {n: o for n, o in arrived.items() if isinstance(o, KeyOffer) and o.name == n}
        if lacking := [name for name in names if name not in offers]:
            self._failure = f"{lacking[0]} sent no key for masks"
            return None
        rings = {name: sorted(neighbours(names, at)) for at, name in enumerate(names)}
        return {name: tuple(offers[each] for each in ring) for name, ring in rings.items()}

    def collect(self, model: PackedModel, dimensions: Dimensions) -> list[Vector]:
        """Returns the tallies of a model, which add up to that of all the held-out rows."""
        self.rounding = self._obstacle()
        if self.rounding is None:
            request = MaskedEvaluate(model)
            if self._registry.groups:
                return self._collector.collect(request, dimensions).vectors(TALLY)
            if not isinstance(total := self._total(request, dimensions), str):
                return [total]
            self.rounding = total
        return self._collector.collect(Evaluate(model), dimensions).vectors(TALLY)

    def save(self) -> dict[str, Any]:
        return {"exposure": self._exposure, "rounding": self.rounding}

    def restore(self, saved: dict[str, Any]) -> None:
        self._exposure, self.rounding = saved["exposure"], saved["rounding"]

    @cached_property
    def _party(self) -> list[str]:
        """The sites with which the run began or was resumed, which are those that got keys."""
        return sorted(name for name, record in self._registry.records.items() if record.rows)

    def _obstacle(self) -> str | None:
        registry = self._registry
        if registry.max_byzantine:
            return "defense.max_byzantine is above 0, and one liar could spoil a masked total"
        if (lasting := self._exposure or self._failure) or registry.groups:
            return lasting
        active = registry.active(self._transport.members())
        present = {name for name in active if registry.records[name].absence is None}
        if lost := set(party := self._party) - present:
            return f"the run lost {min(lost)}"
        return f"{min(late)} joined late" if (late := present - set(party)) else None

    def _total(self, request: MaskedEvaluate, dimensions: Dimensions) -> Vector | str:
        """Returns the sum of the masked tallies, or the reason why there is none.

        No site is judged here. One that is at fault is found out by the request that follows.
        """
        names, size = self._party, dimensions.tally
        cohort = Cohort(names, 0, 0)
        arrived = self._collector.exchanges.send(request, cohort, size * RING.itemsize)
        terms: list[Any] = []
        for name in names:
            match arrived.get(name):
                case Answer(vectors=(term,)) if term.dtype == RING and len(term) == size:
                    terms.append(term)
                case Refusal(reason=reason):
                    self._failure = f"{name} says that {printable(reason, 200)}"
                    return self._failure
                case _:
                    return f"{name} sent no masked tally"
        total = from_ring(terms, 1, np.float64)
        # Masks that are left over make the counts fractional.
        if isinstance(screen_answer(Answer((total,)), {TALLY: size}, total.dtype), Rejected):
            self._failure = "their masks did not cancel, as when a site has lost its site.secret"
            return self._failure
        return total


def _has_lone_class(profiles: Iterable[Profile]) -> bool:
    """Returns whether just one of these sites names some class, or has training rows of it."""
    holders: Counter[tuple[str, str]] = Counter()
    for profile in profiles:
        for name, count in zip(profile.classes, profile.class_counts, strict=True):
            holders[name, "named"] += 1
            holders[name, "counted"] += count > 0
    return 1 in holders.values()
