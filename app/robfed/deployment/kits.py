"""Splits a configuration into what the coordinator may know and what each client may."""

from collections.abc import Sequence
from pathlib import Path

from robfed.deployment.authority import Authority
from robfed.simulation.cast import Cast
from robfed.simulation.world import World
from robfed_client.attacks.catalogue import Target
from robfed_client.kit import ClientKit, ClientSettings
from robfed_common.config.clients import Byzantine
from robfed_common.config.run import Config
from robfed_server.kit import CoordinatorKit, CoordinatorSettings
from robfed_server.transport.roster import fingerprint, write_roster


def coordinator_kit(config: Config, world: World, host: str) -> CoordinatorKit:
    settings = CoordinatorSettings(host=host, ask_clients=_held_out(config) > 0, plan=config.plan())
    return CoordinatorKit(settings, world.test, world.reference)


def client_kits(config: Config, cast: Cast, world: World, coordinator: str) -> dict[str, ClientKit]:
    """An honest client gets its own shard, if the world has it. An attacker gets them all."""
    attacks = cast.attacks

    def kit(name: str) -> ClientKit:
        settings = client_settings(config, name, coordinator, attacks.get(name))
        known = {
            key: shard for key, shard in world.shards.items() if name in attacks or key == name
        }
        return ClientKit(settings, dict(sorted(known.items())))

    return {name: kit(name) for name in cast.names}


def client_settings(
    config: Config, name: str, coordinator: str, attack: Byzantine | None = None
) -> ClientSettings:
    clients = config.clients.total
    budget = config.budget(clients)
    pipeline = config.defense.pipeline(budget)
    return ClientSettings(
        name=name,
        coordinator=coordinator,
        seed=config.seed,
        held_out_share=_held_out(config),
        jitter=config.clients.jitter,
        data=config.data.tables(),
        task=config.task,
        network=config.network,
        attack=attack,
        target=Target(clients=clients, max_byzantine=budget, pipeline=pipeline),
    )


def write_identities(
    out: Path, authority: Authority, hosts: Sequence[str], names: Sequence[str]
) -> None:
    """Makes `coordinator/` and each `clients/NAME/`, with their certificates and the roster."""
    identities = {name: authority.issue_client(name) for name in names}
    folders = {out / "clients" / name: identity for name, identity in identities.items()}
    folders[out / "coordinator"] = authority.issue_coordinator(hosts)
    for folder, identity in folders.items():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        identity.save(folder)
    roster = {name: fingerprint(identity.certificate) for name, identity in identities.items()}
    write_roster(out / "coordinator", roster)


def _held_out(config: Config) -> float:
    """Only real sites hold rows out. A source's test rows are with the coordinator."""
    return config.data.held_out_share if config.clients.sites else 0.0
