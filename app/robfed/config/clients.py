"""`[clients]`: who takes part, and who misbehaves."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, model_validator

from robfed_client.attacks.settings import Byzantine
from robfed_client.privacy.disclosure import MIN_COUNT
from robfed_common.data.settings import Amendments
from robfed_common.data.spelling import listing
from robfed_common.settings.base import ClientName, Count, FilePath, NonNegative
from robfed_common.settings.features import Asset, Feature
from robfed_server.plan import Participation

MAX_CLIENTS = 20_000


class SiteSettings(Amendments):
    """One site in `[clients]`: its name, its files and its own amendments."""

    name: ClientName
    file: FilePath
    validation: FilePath | None = None

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if self.validation == self.file:
            raise ValueError("`validation` must be another file, with labels known to be right")
        return self


class Clients(Participation):
    """The `[clients]` table: how many clients there are, their files, and which are hostile."""

    count: Annotated[int, Field(ge=1, le=MAX_CLIENTS)] | None = None
    sites: tuple[SiteSettings, ...] = ()
    byzantine: tuple[Byzantine, ...] = ()
    min_count: Count = MIN_COUNT
    per_process: Count = 1
    jitter: NonNegative = 0.0

    def features(self) -> Iterator[Feature]:
        yield from super().features()
        if any(site.validation for site in self.sites):
            yield Feature("a site's `validation`", [Asset.ROWS])
        for group in self.byzantine:
            yield from group.features()

    @property
    def hostile(self) -> int:
        return sum(group.count for group in self.byzantine)

    @property
    def hostile_sites(self) -> list[str]:
        return [group.site for group in self.byzantine if group.site and group.count]

    @property
    def total(self) -> int:
        return self.count or len(self.sites) + self.hostile - len(self.hostile_sites)

    @property
    def honest(self) -> int:
        return self.total - self.hostile

    @model_validator(mode="after")
    def _check_numbers(self) -> Self:
        if self.count is None and not self.sites:
            raise ValueError("give `count`, or a list of `sites`")
        listed = [site.name for site in self.sites]
        for name in self.hostile_sites:
            if name not in listed:
                known = listing(listed) or "none"
                raise ValueError(f"byzantine has site = {name!r}, and clients.sites lists {known}")
            if self.hostile_sites.count(name) > 1:
                raise ValueError(f"byzantine names the site {name!r} twice")
        if self.sites and self.honest != len(self.sites) - len(self.hostile_sites):
            raise ValueError(
                f"{len(self.sites)} sites and {self.hostile} hostile clients do not make "
                f"count = {self.count}; leave `count` out"
            )
        if self.honest < 1:
            raise ValueError(
                f"{self.hostile} hostile clients leave no honest one among count = {self.total}"
            )
        names = Counter(site.name.lower() for site in self.sites)
        if twice := {name for name, count in names.items() if count > 1}:
            raise ValueError(f"two sites are named {min(twice)!r}")
        return self
