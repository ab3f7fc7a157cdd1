"""The keys that a site has accepted for its partners, and the certificates that it never will."""

import hashlib
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from robfed_client.privacy.policy import RefusedError
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.fingerprints import DIGITS, as_fingerprint, fingerprint_of
from robfed_common.settings import files
from robfed_common.settings.base import Settings
from robfed_common.text import printable, some_names

log = logging.getLogger("robfed")

PARTNERS_FOLDER = "partners"
REVOKED_FILE = "revoked.toml"


class Revoked(Settings):
    """The contents of `revoked.toml`: the SHA-256 of each certificate that has been revoked."""

    format: Literal[1] = 1
    certificates: tuple[str, ...] = ()


def read_revoked(kit: Path) -> tuple[str, ...]:
    path = kit / REVOKED_FILE
    return files.load_versioned(Revoked, path).certificates if path.exists() else ()


class Pins(Settings):
    """The fingerprints of the partners' keys. `group` has the partners of the latest run.

    `tallies` has, for each set of held-out rows, the partners with which their tally is masked.
    """

    format: Literal[1] = 1
    revoked: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    keys: dict[str, str] = Field(default_factory=dict)
    tallies: dict[str, tuple[str, ...]] = Field(default_factory=dict)


class Partners:
    """One site's pins in one federation. The first key that a partner offers is trusted."""

    def __init__(self, folder: Path, name: str, authority: bytes) -> None:
        federation = hashlib.sha256(authority).hexdigest()[:16]
        self._name, self._path = name, folder / PARTNERS_FOLDER / f"{federation}-{name}.toml"

    def pins(self) -> Pins:
        return files.load_versioned(Pins, self._path) if self._path.exists() else Pins()

    def revoked(self, listed: Collection[str]) -> set[str]:
        """Returns the revoked certificates. A later kit cannot take a revocation back."""
        known = {*self.pins().revoked, *listed}
        self._update(revoked=tuple(sorted(known)))
        return known

    def meet(self, offered: Mapping[str, str], own: str) -> None:
        """Pins the keys of new partners, and raises `RefusedError` if another's has changed."""
        keys = self.pins().keys
        if changed := [name for name, key in offered.items() if keys.get(name, key) != key]:
            raise RefusedError(
                "partners",
                f"the key of {printable(min(changed), 50)} has changed. Its operator must get the "
                "new fingerprint from that site, and give it to `robfed keys --accept`",
            )
        if offered and self._update(keys={**keys, **offered}, group=tuple(sorted(offered))):
            names, whole = printable(some_names(offered)), self.group_fingerprint(own)
            log.info("%s masks with %s. The group's fingerprint is %s.", self._name, names, whole)

    def keep_for_tallies(self, rows: str, partners: Collection[str]) -> None:
        """Pins the partners for these rows, and raises `RefusedError` if they had others.

        Totals with different partners could be solved for this site's own tally.
        """
        tallies, names = self.pins().tallies, tuple(sorted(partners))
        if tallies.get(rows, names) != names:
            raise RefusedError("partners", "it has masked these test rows with other partners")
        self._update(tallies=tallies | {rows: names})

    def accept(self, partner: str, fingerprint: str) -> None:
        """Pins a key whose fingerprint the operator has from the partner itself."""
        key = as_fingerprint(fingerprint)
        if len(key.replace("-", "")) != DIGITS or set(key) - set("0123456789abcdef-"):
            raise InputError(
                f"{printable(fingerprint, 60)!r} is not a fingerprint, which has {DIGITS} "
                "hexadecimal digits. `robfed keys` prints it at the partner's site."
            )
        self._update(keys=self.pins().keys | {partner: key})

    def group_fingerprint(self, own: str) -> str | None:
        """Returns what is the same at all sites of a group, if none was shown a false key."""
        pins = self.pins()
        keys = {name: pins.keys.get(name) for name in pins.group} | {self._name: own}
        return fingerprint_of(repr(sorted(keys.items())).encode()) if pins.group else None

    def _update(self, **changes: Any) -> bool:
        before = self.pins()
        if (after := before.model_copy(update=changes)) != before:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_text(self._path, files.to_toml(after))
        return after != before
