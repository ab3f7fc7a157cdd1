"""Workloads as a Compose file, for one host."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from robfed.deployment.containers.workloads import DATA, KIT, RESULTS, Workload
from robfed_common.wire.addresses import EVERY_INTERFACE, address

PAGE_OFFSET = 37


def compose_file(
    project: str, everyone: Sequence[Workload], image: str, user: str
) -> dict[str, Any]:
    """Returns the contents of `compose.yaml`, with a service and a volume for each workload."""
    return {
        "name": project,
        "services": {workload.name: _service(workload, image, user) for workload in everyone},
        "volumes": {workload.name: {} for workload in everyone},
    }


def _service(workload: Workload, image: str, user: str) -> dict[str, Any]:
    kit = workload.kit.name if workload.port else f"clients/{workload.kit.name}"
    command, ports = [_literal(argument) for argument in workload.arguments], {}
    if workload.port:
        # The page listens on every interface of its container, and is published on loopback alone.
        page = f"${{WEB_PORT:-{_page_port(workload.port)}}}"
        command += ["--web", f"{EVERY_INTERFACE}:{page}"]
        ports["ports"] = [_published(workload.bind, workload.port), f"127.0.0.1:{page}:{page}"]
    return {
        "image": image,
        "command": command,
        "user": user,
        "read_only": True,
        "tmpfs": ["/tmp"],
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges:true"],
        "restart": "on-failure:5",
        "volumes": [
            _read_only(f"./{kit}", KIT),
            *(_read_only(file, f"{DATA}/{name}") for name, file in workload.files.items()),
            {"type": "volume", "source": workload.name, "target": RESULTS},
        ],
        "healthcheck": {
            "test": ["CMD", *workload.check],
            "interval": "30s",
            "timeout": "30s",
            "start_period": "2m",
        },
    } | ports


def _page_port(port: int) -> int:
    """Returns 7480 for the default port. It follows the port, so that federations do not clash."""
    return port + PAGE_OFFSET if port + PAGE_OFFSET < 2**16 else port - PAGE_OFFSET


def _published(bind: str, port: int) -> str:
    """Returns the Compose entry that publishes a port.

    With no address, Docker takes every interface, those of IPv6 too.
    """
    return f"{port if bind == EVERY_INTERFACE else address(bind, port)}:{port}"


def _read_only(source: str | PurePath, target: str) -> dict[str, Any]:
    return {
        "type": "bind",
        "source": _literal(str(source)),
        "target": _literal(target),
        "read_only": True,
        "bind": {"create_host_path": False},
    }


def _literal(text: str) -> str:
    """Escapes dollar signs, which Compose would take for the start of a variable."""
    return text.replace("$", "$$")
