"""`robfed provision`: from a configuration to a kit for every machine."""

import re
from collections.abc import Sequence
from pathlib import Path

from robfed.config.whole import Config
from robfed.deployment import kits
from robfed.deployment.authority import Authority
from robfed.deployment.containers import write_manifests
from robfed.deployment.record import ProvisionRecord
from robfed.simulation.dataset import Dataset, build_dataset, with_coordinator_files
from robfed.simulation.roles import Roles
from robfed_common.aggregation.custom import CustomRule
from robfed_common.errors import InputError
from robfed_common.files.windows import check_folder_names
from robfed_common.wire.addresses import DEFAULT_PORT, SERVICE_NAME, address, checked_host
from robfed_server.run.warm_start import starting_file

# The coordinator can always be dialled from its own machine, and from its own containers.
_NEARBY = ("localhost", "127.0.0.1", "::1", SERVICE_NAME)


def provision(
    config: Config,
    hosts: Sequence[str],
    port: int | None,
    out: Path,
    image: str = "robfed",
    *,
    invite: bool = False,
) -> list[str]:
    """Writes a kit for every machine, and returns the clients' names.

    Clients dial the first of `hosts`. With `invite`, their kits have no private key.
    """
    hosts = [checked_host(host) for host in hosts]
    if not re.fullmatch(r"[a-z0-9][\w.:/@-]*", image, re.ASCII):
        raise InputError(f"{image!r} is not an image's name. Write it as in example.org/robfed:1.")
    if out.is_file() or any(out.glob("*")):
        raise InputError(f"{out} is not empty. Choose another folder with --out.")
    _check_code(config)
    if config.start:
        starting_file(config.start)
    config = _deployable(config, port)
    roles = Roles.of(config.clients, config.seed, config.defense.trusted)
    check_folder_names(roles.names)
    dataset = _rows_at_hand(config, roles)
    where = address(hosts[0], config.network.port)

    authority, vault = Authority.create(), out / "authority"
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    vault.mkdir(mode=0o700)
    authority.save(vault)
    newcomer = kits.portable(kits.client_settings(config, "newcomer", where), vault)
    sites = config.clients.sites
    ProvisionRecord(image=image, invites=invite, sites=sites, newcomer=newcomer).save(out)

    kits.write_identities(out, authority, [*hosts, *_NEARBY], roles.names, invite=invite)
    kits.save_coordinator_kit(
        kits.coordinator_kit(config, roles, dataset, hosts[0]), out / "coordinator"
    )
    for name, kit in kits.client_kits(config, roles, dataset, where).items():
        kits.save_client_kit(kit, out / "clients" / name)
    write_manifests(out)
    return roles.names


def _check_code(config: Config) -> None:
    """Checks that each code file exists and has a name of its own.

    This comes before any writing, so that a slip does not leave half a federation behind.
    """
    named = [group.function for group in config.clients.byzantine if group.function]
    named += filter(None, (config.task.code, getattr(config.algorithm, "factory", None)))
    named += [config.defense.rule.function] if isinstance(config.defense.rule, CustomRule) else []
    modules = (function.rpartition(":")[0] for function in named)
    by_name: dict[str, Path] = {}
    for file in (Path(module) for module in modules if module.endswith(".py")):
        if not file.is_file():
            raise InputError(f"Cannot copy {file} into the kits: there is no such file.")
        if (other := by_name.setdefault(file.name, file)) != file:
            raise InputError(f"{file} and {other} would have one name in a kit. Rename one.")


def check_label_noise(config: Config) -> None:
    if config.clients.sites and config.data.label_noise:
        raise InputError("data.label_noise cannot reach files that stay at their sites. Remove it.")


def _deployable(config: Config, port: int | None) -> Config:
    """Returns the configuration with a port."""
    check_label_noise(config)
    network = config.network.model_copy(
        update={"port": port or config.network.port or DEFAULT_PORT}
    )
    return config.model_copy(update={"network": network})


def _rows_at_hand(config: Config, roles: Roles) -> Dataset:
    """Returns the rows that go into the kits.

    Real sites keep their own files, so only the coordinator's rows are read for them.
    """
    if config.clients.sites:
        return with_coordinator_files(Dataset({}, None, None), config)
    if config.task.reads_datasets:
        raise InputError("A kit cannot carry a data set. List the sites in clients.sites.")
    return build_dataset(config, roles)
