"""A client's kit: its settings, its identity and, in experiments, its rows."""

import hashlib
import hmac
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from robfed_client.behavior import Behavior
from robfed_client.behaviors import behavior_for
from robfed_client.privacy.admission import check_group, check_run, check_settings
from robfed_client.privacy.disclosure import lone_rows, withhold
from robfed_client.privacy.gate import Gate
from robfed_client.privacy.keyring import Keyring
from robfed_client.privacy.masking import Masks
from robfed_client.privacy.own_reading import own_reading
from robfed_client.privacy.partners import read_revoked
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.privacy.pool import Pool
from robfed_client.privacy.quota import Quota
from robfed_client.privacy.row_sets import RowSets
from robfed_client.privacy.secret import site_secret
from robfed_client.reading.shards import read_shard
from robfed_client.runtime import ClientRuntime
from robfed_client.settings import ClientSettings
from robfed_common.data.digest import RowsDigest
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.migrations import upgraded
from robfed_common.settings import files
from robfed_common.wire.identity import Identity

log = logging.getLogger("robfed")

SETTINGS_FILE = "client.toml"
ROWS_FOLDER = "rows"

# An attacker that knows only its own rows splits them into this many parts, and treats those as the
# honest clients.
OWN_SPLITS = 5


@dataclass(frozen=True)
class ClientKit:
    """A client's settings, rows and policy.

    `shards` holds the client's own shard under its name or, for an attacker, every shard that it
    knows. A kit with a `refusal` has none, since its policy rules the run out before any is read.

    `vault` is the folder of the site's secret, pins and log of masks, if it is not that of a run's
    results. `home` is the kit's own folder, if it has one.
    """

    settings: ClientSettings
    shards: Mapping[str, Shard]
    policy: Policy = field(default_factory=Policy)
    vault: Path | None = None
    home: Path | None = None
    refusal: RefusedError | None = None

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / SETTINGS_FILE, files.to_kit_file(self.settings))
        for name, shard in self.shards.items():
            shard.save(folder / ROWS_FOLDER / name)

    @classmethod
    def load(cls, folder: Path, settings: ClientSettings) -> Self:
        shards = {path.name: Shard.load(path) for path in sorted(folder.glob(f"{ROWS_FOLDER}/*/"))}
        if not shards:
            raise InputError(f"The kit {folder} holds no rows. Name this site's file with --data.")
        return cls(settings, shards)

    @classmethod
    def with_files(
        cls, settings: ClientSettings, file: Path, validation: Path | None, policy: Policy
    ) -> Self:
        """Builds a kit whose rows are read from the site's own files, in the site's own way."""
        try:
            settings = under_policy(settings, policy)
        except RefusedError as refusal:
            return cls(settings, {}, policy, refusal=refusal)
        shard = read_files(settings, file, validation)
        for records in filter(None, (shard.train, shard.validation if validation else None)):
            for finding in records.inspection.findings:
                log.warning("%s", finding)
        return cls(settings, {settings.name: shard}, policy)

    def rows_digest(self, rows: str, identity: Identity | None) -> str:
        """Returns a keyed hash of the rows' digest, for `Hello`.

        Without the key, the coordinator could test its guesses about the rows.
        """
        if self.settings.is_private:
            return ""  # a hash would still show when one row changes
        key = identity.key if identity else b""
        key += site_secret(self.vault) if self.vault else b""  # the provisioner may have the first
        return hmac.digest(key, rows.encode(), "sha256").hex()

    @property
    def min_count(self) -> int:
        return max(self.settings.min_count, self.policy.min_count)

    def withhold(self, shard: Shard) -> tuple[Shard, list[str]]:
        """Returns the rows that the run may use, and a notice of each thing that it may not."""
        if self.min_count == 1:
            return shard, []
        if self.settings.is_private:
            return withhold(shard, self.min_count, by_name_only=True)
        shard, notices = behavior_for(self.settings.task).withhold(shard, self.min_count)
        is_masked = self.settings.group or self.settings.task.pools_sums
        return shard, notices if is_masked else notices + lone_rows(shard.train, self.min_count)

    def row_sets(self) -> RowSets | None:
        """Returns the sets of rows that a real site's exact sums would be over."""
        settings = self.settings
        if self.home is None or settings.attack or settings.is_private:
            return None
        shard, is_study = self.shards[settings.name], settings.task.pools_sums
        return RowSets.of(shard, settings.data, drops_incomplete=is_study)

    def keyring(self, out: Path, identity: Identity | None) -> Keyring:
        revoked = read_revoked(self.home) if self.home else ()
        return Keyring(self.settings.name, identity, self.vault or out, revoked)

    def gate(self, out: Path, identity: Identity | None, runtime: ClientRuntime | None) -> Gate:
        """Builds this client's gate around `runtime`.

        The runtime is this kit's own or, for an attacker, the one that its group shares.
        """
        settings, masks, keyring = self.settings, None, self.keyring(out, identity)
        if settings.group:
            if identity is None:
                raise InputError("Secure sums need the kit's certificate. Leave out --insecure.")
            masks = Masks(keyring, settings.group)
        # The size of a private sample is in its request, and the noise allows for it.
        min_batch = 1 if settings.is_private else self.policy.min_batch or self.policy.min_rows
        return Gate(
            runtime,
            keyring=keyring,
            masks=masks,
            pool=Pool(keyring, settings.group),
            quota=None if settings.attack else Quota(settings.allowance, min_batch),
            weighs_by_rows=settings.weighs_by_rows,
            tallied_rows=self._held_out_places(),
            place=settings.place,
            is_honest=settings.attack is None,
        )

    def runtime(
        self, out: Path, *, write_ahead: bool = True, owner: RowsDigest | None = None
    ) -> ClientRuntime:
        if self.refusal is not None:
            raise self.refusal
        task, seed = self.settings.task, self.settings.seed
        return ClientRuntime(
            self._behavior(out), task, seed, out, write_ahead=write_ahead, owner=owner
        )

    def _held_out_places(self) -> str:
        """Returns a hash of which rows are held out, whatever columns a plan reads of them."""
        own = self.shards.get(self.settings.name)
        numbers = own.held_out.numbers.tobytes() if own and own.held_out else b""
        return hashlib.sha256(numbers).hexdigest()[:16]

    def _behavior(self, out: Path) -> Behavior:
        settings, own = self.settings, self.shards.get(self.settings.name)
        if settings.attack is None:
            if own is None:
                raise InputError(f"The kit of {settings.name} has no rows of its own. Use --data.")
            return self._honest_behavior(own, out)
        from robfed_client.attacks.attacker import Attacker  # an honest site never loads this

        known = {name: shard.settled() for name, shard in self.shards.items()}
        if own is not None:
            splits = known[settings.name].split(OWN_SPLITS)
            known = {f"split {at}": part for at, part in enumerate(splits)}
        return Attacker(settings.attack, known, settings.target, settings.seed)

    def _honest_behavior(self, shard: Shard, out: Path) -> Behavior:
        """Builds the honest behaviour that fits the run, after withholding what must not leave.

        Raises `RefusedError` if the policy rules the run out.
        """
        settings, policy = self.settings, self.policy
        is_private = settings.is_private
        check_run(policy, settings, shard)
        shard, notices = self.withhold(shard)
        for notice in notices:
            log.warning("%s: %s", settings.name, notice)
        if not is_private:
            return behavior_for(settings.task)(settings.name, shard, out, self.min_count, policy)
        from robfed_client.privacy.private_behavior import PrivateBehavior

        return PrivateBehavior(shard.train, settings, policy, self.vault or out)


def under_policy(settings: ClientSettings, policy: Policy) -> ClientSettings:
    """Returns the settings with the site's own way of reading, or raises `RefusedError`."""
    check_settings(policy, settings)
    settings = settings.model_copy(update={"data": own_reading(policy, settings.data)})
    check_group(policy, settings.data)
    return settings


def read_files(settings: ClientSettings, file: Path, validation: Path | None) -> Shard:
    """Reads a site's files, and splits their rows as its kit says."""
    return read_shard(
        file,
        validation,
        tables=settings.data,
        task=settings.task,
        held_out_share=settings.held_out_share,
        seed=settings.seed,
        by_row=settings.is_private,
    )


def refuse_attack(settings: ClientSettings) -> None:
    """Raises `InputError` if the kit attacks. Only the operator may put real rows to that use."""
    if settings.attack is not None:
        raise InputError(
            "This kit is set to attack. An attacker withholds nothing of your rows, and adds no "
            f"noise. If you mean that, join with --attack {settings.attack.attack}."
        )


def read_settings(folder: Path) -> ClientSettings:
    if not (folder / SETTINGS_FILE).is_file():
        raise InputError(
            f"{folder} is not a client's kit: it has no {SETTINGS_FILE}. "
            "`robfed provision` writes one for each client, under clients/."
        )
    return files.load_kit_file(
        ClientSettings, folder / SETTINGS_FILE, partial(upgraded, "client kit")
    )
