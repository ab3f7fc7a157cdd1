"""Host names and ports, as an operator types them."""

import ipaddress
import re

from robfed_common.errors import InputError

DEFAULT_PORT = 7443
EVERY_INTERFACE = "0.0.0.0"

# What Compose and Kubernetes call the coordinator.
SERVICE_NAME = "coordinator"

_DNS_NAME = re.compile(r"(?=.{1,253}$)\w[\w-]{0,62}(\.\w[\w-]{0,62})*", re.ASCII)


def checked_host(host: str) -> str:
    """Returns the host in normal form, if it is a DNS name or IP address that clients can dial."""
    if ip := _as_ip(host):
        if ip.is_unspecified:
            raise InputError(
                f"Clients cannot dial {host}. Give --host the name or address that they will use; "
                "where the coordinator listens is up to `robfed serve --bind`."
            )
        return str(ip)
    if not _DNS_NAME.fullmatch(host):
        raise InputError(
            f"{host!r} is not a DNS name or an IP address. Write it as in fl.example.org or "
            "192.0.2.7, and give the port with --port."
        )
    return host.lower()


def checked_address(address: str) -> str:
    """Returns the address if it has the form HOST:PORT, and raises `InputError` otherwise."""
    host, _, port = address.rpartition(":")
    is_host = _as_ip(host) or _DNS_NAME.fullmatch(host)
    if not (is_host and re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 2**16):
        raise InputError(f"Cannot read {address!r}. Write HOST:PORT, as in fl.example.org:7443.")
    return address


def default_bind(host: str) -> str:
    """Returns the address to listen on.

    That is every interface, unless the federation was provisioned for this machine alone.
    """
    ip = _as_ip("127.0.0.1" if host == "localhost" else host)
    return str(ip) if ip and ip.is_loopback else EVERY_INTERFACE


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]"))
    except ValueError:
        return None


def address(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
