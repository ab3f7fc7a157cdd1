"""The sites of a study, and the totals that their masked replies add up to."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np

from robfed_common.aggregation.weights import honest_bound
from robfed_common.data.spelling import listing
from robfed_common.errors import DivergedError, RunError
from robfed_common.privacy.operations import OfferKey
from robfed_common.protocol.briefing import KeyOffer
from robfed_common.protocol.messages import Answer, Overflow, Refusal, Rejected
from robfed_common.protocol.operation import Operation
from robfed_common.protocol.pooled import (
    PARTNERS,
    SEALED_BYTES,
    DealSecret,
    Party,
    PooledOperation,
    Query,
    Seating,
)
from robfed_common.protocol.prime_field import WORD, WORDS, Words, add_up
from robfed_common.studies.census import Census
from robfed_server.privacy.secure_sums import MAX_OFFER_BYTES
from robfed_server.run.resources import Resources
from robfed_server.transport.base import Cohort

T = TypeVar("T")

# Some sites whose figures are read as one total. Under secure sums, a "site" is a group.
Team: TypeAlias = tuple[str, ...]

# A policy's least count is honoured up to this, since a test of it has that many numbers.
LARGEST_MIN_COUNT = 100

# A site may decline a plan as such. To go on without one because of its rows would bias the result.
_DECLINES = re.compile(
    "^refuses, by `(columns|epsilon|factory|format|group|plans|policy|secure_group|tasks)`"
    "|^is no longer a member"
)

_NOTHING = np.zeros(0, WORD)


class SitesLostError(RunError):
    """An error raised when some sites drop out, and the quorum lets the others go on."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__(f"The totals lack {listing(sorted(names))}.")
        self.names = names


class SpoiledError(RunError):
    """An error raised when the masks of a total do not cancel."""


class Sites:
    """Asks the sites for totals. `names` are those that take part, and only ever get fewer.

    Those that only validate the model are asked too, as the quorum counts them, but send nothing.
    """

    def __init__(self, run: Resources) -> None:
        self._run, self._registry = run, run.registry
        self._parties: dict[Team, Party] = {}
        self.profiles = run.collector.profiles()
        self._external = {*run.plan.task.external_sites}
        self.names: Team = tuple(
            sorted({*map(run.registry.record_name, self.profiles)} - self._external)
        )
        offers = self._exchange(OfferKey(), _offer, MAX_OFFER_BYTES)
        self._offers = {name: each for own in offers.values() for name, each in own.items()}
        self.keep(offers)
        claims = np.array([profile.min_count for profile in self.profiles.values()])
        self.min_count = min(int(honest_bound(claims, self.max_byzantine)), LARGEST_MIN_COUNT)

    @property
    def max_byzantine(self) -> int:
        return self._registry.remaining_byzantine

    @property
    def are_groups(self) -> bool:
        return bool(self._registry.groups)

    def clients(self, sites: Iterable[str]) -> tuple[str, ...]:
        groups = self._registry.groups
        return tuple(sorted(name for site in sites for name in groups.get(site, [site])))

    def size(self, site: str) -> int:
        """Returns about how many rows a site has."""
        return sum(self.profiles[name].rows for name in self.clients([site]))

    def keep(self, names: Collection[str]) -> None:
        """Goes on with these sites alone, or raises `RunError` if the plan needs them all."""
        self.names = tuple(name for name in self.names if name in names)
        may_lack = self._registry.max_byzantine or self._run.plan.network.quorum
        absences = {n: why for n, why in self.absences().items() if not _DECLINES.search(why)}
        if absences and not (may_lack and self.names):
            name, why = next(iter(absences.items()))
            raise RunError(
                f"The study needs every site, and {name} {why}. Mend that or, to go on without "
                "that site, set network.quorum."
            )

    def absences(self, present: Collection[str] | None = None) -> dict[str, str]:
        """Returns why each site takes no part."""
        return {
            name: record.status()[1] or ("missed an exchange" if record.rows else "joined too late")
            for name, record in sorted(self._registry.records.items())
            if name not in (self.names if present is None else present)
            and name not in self._external
        }

    def total(self, request: PooledOperation, size: int = 0, team: Team = ()) -> list[int]:
        """Returns the total of a team, or of all the sites. `size` is that of a reply."""
        team = team or self.names
        if (total := self.totals(request, [team], size).get(team)) is None:
            raise SpoiledError(
                f"The masks of {listing(team)} did not cancel. Their kits or plans differ, or one "
                "of them lies."
            )
        return total

    def totals(
        self, request: PooledOperation, teams: Sequence[Team], size: int = 0
    ) -> dict[Team, list[int]]:
        """Returns each team's total, but for those whose masks did not cancel."""
        count = 1 + (request.size if isinstance(request, Query) else size)
        request = replace(request, seating=self._seating(teams))
        asked = {name for team in teams for name in self.clients(team)}
        replies = self._ask_all(request, dict.fromkeys(asked, WORDS * count))
        totals = {}
        for team in teams:
            terms = [replies.get(name, _NOTHING) for name in self.clients(team)]
            if all(map(len, terms)) and not (total := add_up(terms, count)).pop():
                totals[team] = total
        return totals

    def holds(self, census: Census, team: Team = ()) -> list[bool]:
        """Returns the result of each test, on the counts of a team or of all the sites."""
        if not census.size:
            return [False] * len(census.tests)
        return list(census.verdicts(self.total(census, team=team)))

    def persistently(self, work: Callable[[], T]) -> T:
        """Does some work again whenever a site drops out of it."""
        while True:
            with suppress(SitesLostError):
                return work()

    def _seating(self, teams: Sequence[Team]) -> Seating:
        members = {team: self.clients(team) for team in teams}
        shared = [team for team, names in members.items() if len(names) > 1]
        if new := [team for team in shared if team not in self._parties]:
            parties = [Party(tuple(self._offers[name] for name in members[team])) for team in new]
            lengths = {name: 0 for party in parties for name in party.names}
            lengths |= {p.names[0]: SEALED_BYTES // 8 * (len(p.names) - 1) for p in parties}
            seating = Seating(self._run.folder.run, tuple(parties))
            sealed = self._ask_all(DealSecret(seating=seating), lengths)
            for team, party in zip(new, parties, strict=True):
                self._parties[team] = replace(
                    party, sealed=sealed.get(party.names[0], _NOTHING).tobytes()
                )
        alone = tuple(names[0] for names in members.values() if len(names) == 1)
        return Seating(self._run.folder.run, tuple(self._parties[team] for team in shared), alone)

    def _ask_all(self, request: PooledOperation, lengths: Mapping[str, int]) -> dict[str, Words]:
        """Returns each client's words, or raises `SitesLostError`."""
        check = partial(_words, lengths, is_wary=bool(self.max_byzantine))
        replies = self._exchange(request, check, max(lengths.values()) * WORD.itemsize)
        if lost := set(self.names) - set(replies):
            self.keep(replies)
            raise SitesLostError(lost)
        return {name: words for own in replies.values() for name, words in own.items()}

    def _exchange(
        self, request: Operation, check: Callable[[str, object], T | Rejected], reply_bytes: int
    ) -> dict[str, dict[str, T]]:
        """Returns the valid replies, by site and then by client."""
        collector, everyone = self._run.collector, self._run.collector.selection.select()
        names = [name for name in everyone.names if name in self.names or name in self._external]
        # A total needs all of its sites, so none is left behind for being slow.
        cohort = Cohort(names, everyone.quorum, 0)
        arrived = collector.exchanges.send(request, cohort, reply_bytes)
        by_site = {
            site: reply if isinstance(reply, dict) else {site: reply}
            for site, reply in arrived.items()
        }
        overflowed = [s for s, own in by_site.items() if Overflow() in own.values()]
        if len(overflowed) > self.max_byzantine:
            raise DivergedError("the sites' sums are no longer finite")

        def checked(own: Mapping[str, object]) -> object:
            found = {name: check(name, reply) for name, reply in own.items()}
            faults = (r for r in found.values() if isinstance(r, Refusal | Rejected | Overflow))
            return next(faults, found)

        replies = {site: checked(own) for site, own in by_site.items()}
        return collector.screening.screen(replies, cohort, collector.exchanges.count, _as_it_is)


def _as_it_is(reply: Any) -> Any:
    return reply


def _offer(name: str, reply: object) -> Any:
    is_own = isinstance(reply, KeyOffer) and reply.name == name
    return reply if is_own or isinstance(reply, Refusal | Rejected) else Rejected("sent no key")


def _words(lengths: Mapping[str, int], name: str, reply: object, *, is_wary: bool) -> Any:
    """Returns a reply's words. Where a liar may have caused a refusal to mask, there are none."""
    if isinstance(reply, Refusal) and reply.key == PARTNERS and is_wary:
        return _NOTHING
    if isinstance(reply, Refusal | Rejected | Overflow):
        return reply
    vectors = [each for each in reply.vectors if len(each)] if isinstance(reply, Answer) else None
    due: list[Any] = [(WORD, length)] if (length := lengths.get(name, 0)) else []
    if vectors is None or [(each.dtype, len(each)) for each in vectors] != due:
        return Rejected("sent an answer of the wrong form")
    return vectors[0] if vectors else _NOTHING
