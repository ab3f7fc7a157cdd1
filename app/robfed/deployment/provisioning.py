"""`robfed provision`: from a configuration to a kit for every machine."""

import secrets
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from robfed.deployment.addresses import DEFAULT_PORT, SERVICE_NAME, checked_host
from robfed.deployment.authority import Authority
from robfed.deployment.kits import client_kits, coordinator_kit, write_identities
from robfed.simulation.cast import Cast
from robfed.simulation.world import World, build_world, with_coordinator_files
from robfed_common.config.base import Settings
from robfed_common.config.run import Config
from robfed_common.errors import InputError
from robfed_common.wire.channel import address

S = TypeVar("S", bound=Settings)

# The coordinator can always be dialled from its own machine, and from its own containers.
_NEARBY = ("localhost", "127.0.0.1", "::1", SERVICE_NAME)


def provision(config: Config, hosts: Sequence[str], port: int | None, out: Path) -> list[str]:
    """Clients dial the first of `hosts`. Returns their names."""
    hosts = [checked_host(host) for host in hosts]
    if out.is_file() or (out.exists() and any(path.is_file() for path in out.rglob("*"))):
        raise InputError(f"{out} is not empty. Choose another folder with --out.")
    config = _deployable(config, port)
    cast = Cast.of(config.clients, config.seed)
    world = _rows_at_hand(config, cast)

    authority = Authority.create()
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    (out / "authority").mkdir(mode=0o700, exist_ok=True)
    authority.save(out / "authority")
    write_identities(out, authority, [*hosts, *_NEARBY], cast.names)

    kit, home = coordinator_kit(config, world, hosts[0]), out / "coordinator"
    plan = kit.settings.plan
    plan = plan.model_copy(update={"task": _with_code(plan.task, "factory", home)})
    replace(kit, settings=kit.settings.model_copy(update={"plan": plan})).save(home)
    where = address(hosts[0], config.network.port)
    for name, own in client_kits(config, cast, world, where).items():
        home, settings = out / "clients" / name, own.settings
        code = {
            "task": _with_code(settings.task, "factory", home),
            "attack": settings.attack and _with_code(settings.attack, "function", home),
        }
        replace(own, settings=settings.model_copy(update=code)).save(home)
    return cast.names


def _deployable(config: Config, port: int | None) -> Config:
    """Clients know `seed`, so the defence draws from a seed of its own."""
    if config.clients.sites and config.data.label_noise:
        raise InputError("data.label_noise cannot reach files that stay at their sites. Remove it.")
    network = config.network.model_copy(
        update={"port": port or config.network.port or DEFAULT_PORT}
    )
    defense = config.defense
    if defense.seed is None:
        defense = defense.model_copy(update={"seed": secrets.randbits(63)})
    return config.model_copy(update={"network": network, "defense": defense})


def _rows_at_hand(config: Config, cast: Cast) -> World:
    """Real sites keep their files."""
    if config.clients.sites:
        return with_coordinator_files(World({}, None, None), config)
    return build_world(config, cast)


def _with_code(settings: S, key: str, kit: Path) -> S:
    """If `key` names a function in a file, copies the file into the kit and names the copy."""
    module, _, function = (getattr(settings, key, None) or "").rpartition(":")
    if not module.endswith(".py"):
        return settings
    file = Path(module)
    shutil.copyfile(file, kit / file.name)
    return settings.model_copy(update={key: f"{file.name}:{function}"})
