"""What each container runs, whichever orchestrator starts it."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from robfed.config.clients import SiteSettings
from robfed.deployment.record import ProvisionRecord
from robfed_client import kit as client_kit
from robfed_common.wire.addresses import EVERY_INTERFACE, SERVICE_NAME, default_bind
from robfed_server import kit as coordinator_kit
from robfed_server.transport.roster import Roster

# These must match deploy/Dockerfile.
IMAGE_USER = 10001
KIT, RESULTS, DATA = "/kit", "/results", "/data"


@dataclass(frozen=True)
class Workload:
    """One container's kit, command and files. `files` maps names under DATA to a site's own files.

    Only the coordinator has a `port`, and `bind` is the host's address to publish it on.
    """

    name: str
    kit: Path
    arguments: list[str]
    check: list[str]
    files: dict[str, Path] = field(default_factory=dict)
    port: int | None = None
    bind: str = EVERY_INTERFACE


def workloads(federation: Path, record: ProvisionRecord) -> list[Workload]:
    """Returns the workloads of the coordinator and the clients.

    A client whose key is not here runs elsewhere, and is left out.
    """
    home, sites = federation / "coordinator", {site.name: site for site in record.sites}
    settings = coordinator_kit.read_settings(home)
    port, bind = settings.plan.network.port, default_bind(settings.host)
    serve = ["serve", KIT, "--out", f"{RESULTS}/run", "--resume", "--bind", EVERY_INTERFACE]
    kits = (federation / "clients" / name for name in Roster(home).current())
    return [
        Workload(SERVICE_NAME, home, serve, _check(f"localhost:{port}"), port=port, bind=bind),
        *(_client(kit, sites, port) for kit in kits if (kit / "key.pem").exists()),
    ]


def _client(kit: Path, sites: dict[str, SiteSettings], port: int) -> Workload:
    settings, target = client_kit.read_settings(kit), f"{SERVICE_NAME}:{port}"
    arguments = ["join", KIT, "--out", RESULTS, "--coordinator", target]
    files = {}
    if not (kit / client_kit.ROWS_FOLDER).exists():
        # An attacker that is no site has no file of its own, and so borrows the first site's.
        borrowed = next(iter(sites.values()), None) if settings.attack else None
        site = sites.get(kit.name, borrowed) or SiteSettings(
            name=kit.name, file=kit.parents[1] / "data" / f"{kit.name}.csv"
        )
        for flag, file in (("data", site.file), ("validation", site.validation)):
            if file is not None:
                name = flag + "".join(file.suffixes)
                files[name] = file
                arguments += [f"--{flag}", f"{DATA}/{name}"]
    if settings.task.code:
        arguments += ["--factory", _inside(settings.task.code)]
    if settings.algorithm:
        arguments += ["--algorithm", _inside(settings.algorithm)]
    if settings.attack and settings.attack.function:
        arguments += ["--attack", _inside(settings.attack.function)]
    elif settings.attack and files:
        arguments += ["--attack", settings.attack.attack]
    return Workload(_label(kit.name), kit, arguments, _check(target), files)


def _check(coordinator: str) -> list[str]:
    return ["robfed", "status", KIT, "--check", "--coordinator", coordinator]


def _inside(function: str) -> str:
    """Returns the name by which the container finds a function in one of the kit's files."""
    module, _, name = function.rpartition(":")
    return f"{KIT}/{Path(module).name}:{name}" if module.endswith(".py") else function


def _label(name: str) -> str:
    """Returns a DNS label that no other member has."""
    if re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name) and name != SERVICE_NAME:
        return name
    return f"{name.lower().replace('_', '-')}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
