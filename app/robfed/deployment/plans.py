"""`robfed serve --plan`: an ordinary configuration, fitted to the kits that a federation has."""

import hashlib
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from robfed.config.clients import Clients
from robfed.config.data import Data
from robfed.config.whole import Config
from robfed.deployment.kits import client_settings
from robfed.deployment.provisioning import check_label_noise
from robfed.deployment.serving import ServedPlan
from robfed.simulation.dataset import Dataset, with_coordinator_files
from robfed_client.privacy.own_reading import FILE_KEYS
from robfed_client.site.proposal import analysis_of, is_looser, propose
from robfed_common.data.digest import records_digest
from robfed_common.data.records import Records
from robfed_common.data.settings import Amendments
from robfed_common.data.shard import Shard
from robfed_common.data.spelling import listing
from robfed_common.errors import InputError
from robfed_common.protocol.messages import MAX_OFFER_MIB
from robfed_common.settings import files
from robfed_server.kit import CoordinatorKit, CoordinatorSettings
from robfed_server.plan import Plan
from robfed_server.transport.roster import Roster

log = logging.getLogger("robfed")


def load_analysis(home: Path, file: Path) -> ServedPlan:
    """Reads a plan from `file`, and checks that the federation's kits can run it."""
    return fit_analysis(home, files.read_toml(file), str(file), file.parent)


def fit_analysis(home: Path, table: Mapping[str, Any], origin: str, folder: Path) -> ServedPlan:
    """Fits a plan to the federation's kits, and checks that they can run it.

    `origin` names the plan in messages, and its relative paths start from `folder`.
    """
    kit, members = CoordinatorKit.load(home), sorted(Roster(home).current())
    config = _fitted(dict(table), origin, folder, kit.settings.plan, members)
    _check_fit(origin, config, kit.settings.plan, members)
    _check_source(origin, config, table.get("data", {}), kit.settings)
    sites = client_settings(config, members[0], kit.settings.host)
    if len((proposal := propose(sites, config)).encode()) > MAX_OFFER_MIB * 2**20 - 1024:
        raise InputError(f"{origin}: [data] and [task] take over {MAX_OFFER_MIB} MiB to send.")
    changes = {"plan": config.plan(), "ask_clients": sites.held_out_share > 0}
    rows = _own_rows(origin, config, kit)
    parts = [analysis_of(proposal), *(records_digest(Shard(r)) if r else "" for r in rows)]
    return ServedPlan(
        CoordinatorKit(kit.settings.model_copy(update=changes), *rows),
        proposal,
        hashlib.sha256(" ".join(parts).encode()).hexdigest(),
    )


def _fitted(
    table: dict[str, Any], origin: str, folder: Path, kit: Plan, members: list[str]
) -> Config:
    """Validates the plan, after filling in what the kit fixes.

    That is the members, the network, and the values that only a kit can set.
    """
    inherited = {
        "data": kit.data.model_dump(include=FILE_KEYS | {"group"}, exclude_defaults=True),
        "privacy": kit.privacy.model_dump(exclude_defaults=True),
    }
    for key, values in inherited.items():
        if not isinstance(own := table.get(key, {}), dict):
            raise InputError(f"{origin}: {key} should be a table, as in [{key}].")
        table[key] = values | own
    given = dict(table["clients"]) if isinstance(table.get("clients"), dict) else None
    sample = {"sample": given.pop("sample")} if given and "sample" in given else {}
    if "clients" in table and given != {}:
        _check_clients(origin, table["clients"], members)
    sites = [{"name": name, "file": name} for name in members]  # no file of theirs is opened
    table["clients"] = {"count": len(members)} if "source" in table["data"] else {"sites": sites}
    table["clients"] |= sample
    network = kit.network.model_dump(exclude_none=True)
    if isinstance(own := table.get("network"), dict):
        network |= {key: own[key] for key in own.keys() & {"quorum"}}  # no site need know it
        keys = [key for key in own if key != "port" and own[key] != network.get(key)]
        if keys:
            log.warning("[network] comes from the kit, so %s has no effect.", listing(keys))
    table["network"] = network
    return files.validate(Config, table, origin=origin, folder=folder).completed()


def _check_clients(origin: str, table: Any, members: list[str]) -> None:
    clients = files.validate(Clients, table, origin=f"{origin}, [clients]", folder=Path())
    if clients.total != len(members) or {site.name for site in clients.sites} - set(members):
        raise InputError(
            f"{origin}: a plan runs on all the members, which are {listing(members)}. "
            "List those, or leave [clients] out."
        )
    if any(getattr(site, key) for site in clients.sites for key in Amendments.model_fields):
        log.warning("Each site's amendments come from its own kit, and not from %s.", origin)


def _check_fit(origin: str, config: Config, kit: Plan, members: list[str]) -> None:
    """Refuses a plan that the sites would refuse, or would silently run differently."""
    data, privacy = config.data, config.privacy
    keys = sorted(FILE_KEYS | {"group"} if kit.data.group else FILE_KEYS)
    fixed = [f"data.{key}" for key in keys if getattr(data, key) != getattr(kit.data, key)]
    if privacy.secure_sums != kit.privacy.secure_sums:
        fixed.append("privacy.secure_sums")
    if fixed:
        raise InputError(
            f"{origin} changes {' and '.join(fixed)}, which the kits fix. Leave that out of the "
            "plan, or provision again."
        )
    # A group's sum with two sets of weights would give its members' replies away.
    is_uniform = {each.defense.weighting == "uniform" for each in (config, kit)}
    if privacy.secure_sums and len(is_uniform) > 1:
        raise InputError(
            f"{origin}: under secure sums, defense.weighting stays {kit.defense.weighting!r}."
        )
    if is_looser(privacy, kit.privacy):
        raise InputError(
            f"{origin} is less private than the kits, whose privacy.epsilon is "
            f"{kit.privacy.epsilon} and privacy.delta {kit.privacy.delta}."
        )
    if kit.data.label and not data.label:
        raise InputError(f"{origin} must name its data.label. The kit's is {kit.data.label!r}.")
    if strangers := sorted(set(config.defense.trusted) - set(members)):
        raise InputError(
            f"{origin}: defense.trusted names {listing(strangers)}, which is no member."
        )
    check_label_noise(config)


def _check_source(
    origin: str, config: Config, given: Collection[str], kit: CoordinatorSettings
) -> None:
    """Refuses a data.source, or a way to deal it out, that is not the one in the kits.

    `given` are the keys of the plan's `[data]`. An earlier release's kit has no `dealt_with`.
    """
    if config.data.source is None:
        return
    if kit.ask_clients or kit.dealt_with == Data().dealing():
        raise InputError(f"{origin} has a data.source, but each site reads its own file.")
    own = config.data.dealing()
    if keys := [key for key in given if kit.dealt_with.get(key, own.get(key)) != own.get(key)]:
        raise InputError(
            f"{origin} changes {' and '.join(f'data.{key}' for key in keys)}, and the rows were "
            "dealt out when the kits were made. Change that back, or provision again."
        )


def _own_rows(
    origin: str, config: Config, kit: CoordinatorKit
) -> tuple[Records | None, Records | None]:
    """Returns the coordinator's test rows and reference rows.

    They are read afresh from their files or, for a data.source, taken from the kit.
    """
    data = config.data
    if data.source is not None:
        if data.tables() != kit.settings.plan.data:
            raise InputError(
                f"{origin}: the rows of a data.source were read when the kits were made, so [data] "
                "must stay as it was. Provision again."
            )
        if (data.reference is None) != (kit.reference is None):
            raise InputError(f"{origin}: with a data.source, data.reference must stay as it was.")
        log.warning("The rows of data.source stay as they were dealt out when the kits were made.")
        return kit.test, kit.reference
    held = with_coordinator_files(Dataset({}, None, None), config)
    for key in ("test", "reference"):
        if getattr(kit, key) is not None and getattr(held, key) is None:
            log.warning("%s names no data.%s, so the kit's %s rows are not used.", origin, key, key)
    return held.test, held.reference
