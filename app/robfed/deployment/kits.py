"""Splits a configuration into what the coordinator may know and what each client may."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from robfed.config.whole import Config
from robfed.deployment.authority import Authority
from robfed.simulation.dataset import Dataset
from robfed.simulation.roles import Roles
from robfed_client.attacks.settings import AttackTarget
from robfed_client.kit import ClientKit
from robfed_client.settings import ClientSettings
from robfed_common.data.settings import Amendments
from robfed_common.settings.base import Settings
from robfed_server.kit import CoordinatorKit, CoordinatorSettings
from robfed_server.run.warm_start import starting_file
from robfed_server.transport.roster import fingerprint, write_roster

S = TypeVar("S", bound=Settings)


def coordinator_kit(config: Config, roles: Roles, dataset: Dataset, host: str) -> CoordinatorKit:
    """Returns the coordinator's kit for a configuration."""
    groups, ask_clients = config.privacy.groups(roles.names), _held_out(config) > 0
    settings = CoordinatorSettings(
        host=host,
        ask_clients=ask_clients,
        dealt_with=config.data.dealing(),
        groups=groups,
        plan=config.plan(),
    )
    return CoordinatorKit(settings, dataset.test, dataset.reference)


def client_kits(
    config: Config, roles: Roles, dataset: Dataset, coordinator: str
) -> dict[str, ClientKit]:
    """Returns each client's kit, by name.

    A site gets its own shard, if the data set has it. An attacker that is no site gets all the
    honest ones. Where those stay at their sites, it reads a file as the first site does.
    """
    attacks, places = roles.attacks, roles.places
    groups = {name: group for group in config.privacy.groups(roles.names) for name in group}
    common, tables = client_settings(config, roles.honest[0], coordinator), config.data.tables()
    sites = {site.name: site for site in config.clients.sites}
    first_site = next(iter(config.clients.sites), Amendments())
    honest = dict(sorted(dataset.without(attacks).shards.items()))

    def kit(name: str) -> ClientKit:
        settings = common.model_copy(
            update={
                "name": name,
                "data": tables.amended(sites.get(name, first_site)),
                "attack": attacks.get(name),
                "place": places.get(name, 0),
                "group": groups.get(name, ()),
            }
        )
        own = {name: dataset.shards[name]} if name in dataset.shards else {}
        return ClientKit(settings, own or (honest if name in attacks else {}))

    return {name: kit(name) for name in roles.names}


def client_settings(config: Config, name: str, coordinator: str) -> ClientSettings:
    """Returns the part of a configuration that one client may know."""
    clients = config.clients.total
    max_byzantine = config.max_byzantine(clients)
    pipeline = config.defense.pipeline(max_byzantine)
    site = next((site for site in config.clients.sites if site.name == name), Amendments())
    return ClientSettings(
        name=name,
        coordinator=coordinator,
        seed=config.seed,
        held_out_share=_held_out(config),
        jitter=config.clients.jitter,
        min_count=config.clients.min_count,
        data=config.data.tables().amended(site),
        task=config.task,
        algorithm=config.algorithm.site_code,
        allowance=config.allowance(clients, sites_score=_held_out(config) > 0),
        network=config.network,
        privacy=config.privacy,
        weighs_by_rows=not config.privacy.secure_sums or config.defense.weighting != "uniform",
        target=AttackTarget(
            clients=clients,
            max_byzantine=max_byzantine,
            is_default=config.defense.rule is None and max_byzantine > 0,
            has_reference=bool(config.data.reference or config.defense.trusted),
            pipeline=pipeline,
        ),
    )


def write_identities(
    out: Path,
    authority: Authority,
    hosts: Sequence[str],
    names: Sequence[str],
    *,
    invite: bool = False,
) -> None:
    """Makes `coordinator/` and each `clients/NAME/`, with their certificates and the roster.

    With `invite`, the clients get only the authority's certificate, and none is a member yet.
    """
    for name in names if invite else ():
        write_invitation(out / "clients" / name, authority)
    identities = {name: authority.issue_client(name) for name in names if not invite}
    folders = {out / "clients" / name: identity for name, identity in identities.items()}
    folders[out / "coordinator"] = authority.issue_coordinator(hosts)
    for folder, identity in folders.items():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        identity.save(folder)
    roster = {name: fingerprint(identity.certificate) for name, identity in identities.items()}
    write_roster(out / "coordinator", roster)


def write_invitation(kit: Path, authority: Authority) -> None:
    kit.mkdir(mode=0o700, parents=True, exist_ok=True)
    (kit / "ca.pem").write_bytes(authority.pem)


def save_coordinator_kit(kit: CoordinatorKit, home: Path) -> None:
    """Saves the coordinator's kit for another machine, with a copy of any code that it names."""
    plan = kit.settings.plan
    rule = plan.defense.rule and _with_code(plan.defense.rule, "function", home)
    task, defense = _with_code(plan.task, "factory", home), plan.defense
    defense = defense.model_copy(update={"rule": rule})
    algorithm = _with_code(plan.algorithm, "factory", home)
    plan = plan.model_copy(update={"task": task, "algorithm": algorithm, "defense": defense})
    if plan.start:
        file = starting_file(plan.start)
        copy = shutil.copyfile(file, home / f"start{file.suffix}")
        plan = plan.model_copy(update={"start": Path(copy.name)})
    replace(kit, settings=kit.settings.model_copy(update={"plan": plan})).save(home)


def save_client_kit(kit: ClientKit, home: Path) -> None:
    replace(kit, settings=portable(kit.settings, home)).save(home)


def portable(settings: ClientSettings, home: Path) -> ClientSettings:
    """Returns the settings for a real site.

    Any code that they name is copied into `home`.
    """
    task = _with_code(settings.task, "factory", home)
    attack = settings.attack and _with_code(settings.attack, "function", home)
    return _with_code(settings, "algorithm", home).model_copy(
        update={"task": task, "attack": attack}
    )


def _with_code(settings: S, key: str, home: Path) -> S:
    module, _, function = (getattr(settings, key, None) or "").rpartition(":")
    if not module.endswith(".py"):
        return settings
    file = Path(module)
    shutil.copyfile(file, home / file.name)
    return settings.model_copy(update={key: f"{file.name}:{function}"})


def _held_out(config: Config) -> float:
    """Returns the share of its rows that each site holds out for testing.

    Only real sites hold rows out, and none reports its scores under differential privacy.
    """
    return (
        config.data.held_out_share if config.clients.sites and not config.privacy.epsilon else 0.0
    )
