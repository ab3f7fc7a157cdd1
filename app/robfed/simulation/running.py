"""`robfed run`: a coordinator and all its clients on this machine."""

import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal

from robfed.config.loading import ConfigSource, fresh_folder, load_config
from robfed.config.objects import by_name, holds_code
from robfed.config.whole import Config
from robfed.deployment.authority import Authority
from robfed.deployment.kits import client_kits, coordinator_kit
from robfed.hosting import host
from robfed.processes.starter import Starter
from robfed.results import Result
from robfed.simulation.bundle import write_bundle
from robfed.simulation.dataset import Dataset, build_dataset
from robfed.simulation.earlier_runs import was_dealt_by_row, with_partition_as_begun
from robfed.simulation.ground_truth import GroundTruthObserver
from robfed.simulation.launcher import Launcher
from robfed.simulation.roles import Roles
from robfed.simulation.shared_rows import Address, share
from robfed_client.kit import ClientKit
from robfed_client.privacy.gate import Gate
from robfed_client.privacy.policy import RefusedError
from robfed_client.runtime import ClientRuntime, state_folder
from robfed_client.site.folders import forget_secrets
from robfed_client.state_store import newest_state
from robfed_common.arrays import Arrays
from robfed_common.errors import InputError
from robfed_common.files.windows import check_folder_names
from robfed_common.settings.plugins import load_function, reload_files
from robfed_common.wire.addresses import address
from robfed_common.wire.identity import Identity
from robfed_server.run.folder import RunFolder, claim
from robfed_server.run.observer import Observer
from robfed_server.transport.grpc_transport import GrpcTransport
from robfed_server.transport.listener import Listener
from robfed_server.transport.memory import MemoryTransport
from robfed_server.transport.roster import fingerprint, write_roster

TransportName = Literal["grpc", "memory"]

LOOPBACK = "127.0.0.1"
KITS_FOLDER = ".kits"

# The most processes for honest clients. Each takes about 70 MiB and a second to start, whatever its
# rows.
MAX_PROCESSES = 32


def run(
    config: ConfigSource = None,
    *,
    out: str | PathLike[str] | None = None,
    transport: TransportName | None = None,
    resume: bool = False,
) -> Result:
    """Runs a TOML file, a built-in example, a dict or a `Config`; with none, the demo.

    A dict may hold data frames, classes and functions. The transport is "grpc" by default, and
    "memory" for a dict that holds code.

    Raises `InputError` for a bad configuration or bad data, and `RunError` when the run fails.
    """
    if resume and out is None:
        raise InputError("To resume a run, name its folder with `out`.")
    folder = fresh_folder(config) if out is None else Path(out)
    if holds_code(config) and transport == "grpc":
        raise InputError("Other processes cannot load your objects. Put the code in a file.")
    transport = transport or ("memory" if holds_code(config) else "grpc")
    with by_name(config, folder) as named:
        return simulate(load_config(named), folder, transport=transport, resume=resume)


def simulate(
    config: Config,
    out: Path,
    *,
    transport: TransportName = "grpc",
    resume: bool = False,
    observers: Sequence[Observer] = (),
) -> Result:
    """Runs a whole federation on this machine, and returns its result."""
    if transport == "memory":
        return _simulate(_in_memory, config, out, resume, observers)
    if transport != "grpc":
        raise InputError(f"The transport is 'grpc' or 'memory', not {transport!r}.")
    # This comes first, so that the clients' imports overlap the reading.
    with Starter("robfed.simulation.client_process", "main") as starter:
        return _simulate(partial(_over_grpc, starter), config, out, resume, observers)


def _simulate(
    runner: Callable[..., None],
    config: Config,
    out: Path,
    resume: bool,
    observers: Sequence[Observer],
) -> Result:
    reload_files()
    if resume:
        config = with_partition_as_begun(config, out)
    roles = Roles.of(config.clients, config.seed, config.defense.trusted)
    if sys.platform == "win32":
        check_folder_names(roles.names)
    dataset = build_dataset(config, roles, by_row=resume and was_dealt_by_row(out))
    with claim(out.absolute(), config, resume=resume, rows=dataset.digest) as folder:
        shutil.rmtree(folder.path / KITS_FOLDER, ignore_errors=True)  # left by a killed run
        if not folder.is_finished():
            runner(config, roles, dataset, folder, observers)
        could_go_on = folder.could_go_on(config)
        for home in folder.path.glob("clients/*/"):
            forget_secrets(home, keeps_state=could_go_on)
    return Result(out)


def _in_memory(
    config: Config, roles: Roles, dataset: Dataset, folder: RunFolder, observers: Sequence[Observer]
) -> None:
    kits = _kits(config, roles, dataset, folder, "memory")
    runtimes: dict[str, ClientRuntime] = {}
    refusing: dict[str, Gate] = {}
    for names in [[name] for name in roles.honest] + [names for _, names in roles.groups]:
        try:
            runtime = kits[names[0]].runtime(folder.path / "clients" / names[0], write_ahead=False)
        except RefusedError as refusal:
            refusing[names[0]] = Gate(None, refusal)
            continue
        runtimes |= dict.fromkeys(names, runtime)
    identities = {}
    if config.privacy.secure_sums:
        authority = Authority.create()
        identities = {name: authority.issue_client(name) for name in runtimes}
    gates = {
        name: kits[name].gate(folder.path / "clients" / name, identities.get(name), each)
        for name, each in runtimes.items()
    }
    ground_truth = GroundTruthObserver(
        config,
        roles,
        dataset,
        lambda name: runtimes[name].private_state() if name in runtimes else None,
    )
    kit = coordinator_kit(config, roles, dataset, LOOPBACK)
    host(kit, MemoryTransport(gates | refusing), folder, [ground_truth, *observers])


def _over_grpc(
    starter: Starter,
    config: Config,
    roles: Roles,
    dataset: Dataset,
    folder: RunFolder,
    observers: Sequence[Observer],
) -> None:
    """Runs the federation over gRPC, with the clients in processes of their own.

    It uses mutual TLS under a throw-away authority, so that only those processes can join.
    """
    scratch, clients = folder.path / KITS_FOLDER, folder.path / "clients"

    def peek(name: str) -> Arrays | None:
        return newest_state(state_folder(clients / name, folder.run))

    scratch.mkdir(mode=0o700)
    try:
        authority = Authority.create()
        identities = {name: authority.issue_client(name) for name in roles.names}
        write_roster(scratch, {n: fingerprint(each.certificate) for n, each in identities.items()})
        kit = coordinator_kit(config, roles, dataset, LOOPBACK)
        plan, identity = kit.settings.plan, authority.issue_coordinator([LOOPBACK])
        listener = Listener(scratch, plan.network, identity, LOOPBACK)
        with listener, GrpcTransport(listener, plan, folder) as transport:
            where, processes = address(LOOPBACK, listener.port), _processes(config, roles)
            rows = share(dataset.shards, scratch / "rows")
            _write_bundles(
                scratch, processes, _kits(config, roles, dataset, folder, where), identities, rows
            )
            observers = [GroundTruthObserver(config, roles, dataset, peek), *observers]
            if config.task.code:  # the starter then imports PyTorch once, for all the clients
                load_function(config.task.code)
            with Launcher(starter, scratch / "clients", processes, clients, transport):
                host(kit, transport, folder, observers)
    finally:
        shutil.rmtree(scratch)


def _kits(
    config: Config, roles: Roles, dataset: Dataset, folder: RunFolder, where: str
) -> dict[str, ClientKit]:
    """Returns a deployment's kits. A stored run that began with no least count goes on so."""
    changes = {} if folder.has_kit_rules() else {"min_count": 1}
    return {
        name: replace(kit, settings=kit.settings.model_copy(update=changes))
        for name, kit in client_kits(config, roles, dataset, where).items()
    }


def _processes(config: Config, roles: Roles) -> list[list[str]]:
    size = max(config.clients.per_process, -(-len(roles.honest) // MAX_PROCESSES))
    honest = [roles.honest[start : start + size] for start in range(0, len(roles.honest), size)]
    return honest + [names for _, names in roles.groups]


def _write_bundles(
    scratch: Path,
    processes: Sequence[Sequence[str]],
    kits: Mapping[str, ClientKit],
    identities: Mapping[str, Identity],
    rows: Mapping[str, Address],
) -> None:
    """Writes the kits and identities that each client process loads.

    Of attackers that collude, only the first is given rows.
    """
    (scratch / "clients").mkdir()
    for first, *rest in processes:
        others = (replace(kits[n], shards={}) if kits[n].settings.attack else kits[n] for n in rest)
        members = [(kit, identities[kit.settings.name]) for kit in (kits[first], *others)]
        write_bundle(scratch / "clients" / first, members, rows)
