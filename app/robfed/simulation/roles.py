"""Which simulated clients are honest, and which attack."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count, islice
from typing import Self

from robfed.config.clients import Clients
from robfed_client.attacks.settings import Byzantine
from robfed_common.data.spelling import listing
from robfed_common.errors import InputError
from robfed_common.randomness import generator


@dataclass(frozen=True)
class Roles:
    """The names of the honest and the hostile clients.

    `honest` is in the order of the shards. Each of `groups` colludes in one attack.
    """

    honest: list[str]
    groups: list[tuple[Byzantine, list[str]]]

    @classmethod
    def of(cls, clients: Clients, seed: int, trusted: Collection[str] = ()) -> Self:
        """Names the clients, and assigns their roles.

        Hostile clients are scattered among the honest, so that a name gives nothing away.
        """
        taken = [site.name for site in clients.sites]
        honest = [name for name in taken if name not in clients.hostile_sites]
        digits = max(len(str(clients.total)), 2)
        numbered = (f"client-{n:0{digits}}" for n in count(1))
        free = list(islice((n for n in numbered if n not in taken), clients.total - len(taken)))
        if set(trusted) - set(honest or free) or len(set(trusted)) > clients.honest:
            raise InputError(f"defense.trusted must name honest ones of {listing(honest or free)}.")
        order = generator(seed, "cast").permutation(free).tolist()
        shuffled = iter(sorted(order, key=trusted.__contains__))  # so that no attacker is trusted
        groups = [
            (group, sorted(islice([group.site] if group.site else shuffled, group.count)))
            for group in clients.byzantine
        ]
        return cls(honest + sorted(shuffled), [(group, names) for group, names in groups if names])

    @property
    def attacks(self) -> dict[str, Byzantine]:
        return {name: group for group, names in self.groups for name in names}

    @property
    def places(self) -> dict[str, int]:
        """Returns each attacker's place in its group, which picks its own reply."""
        return {name: place for _, names in self.groups for place, name in enumerate(names)}

    @property
    def names(self) -> list[str]:
        return sorted([*self.honest, *self.attacks])
