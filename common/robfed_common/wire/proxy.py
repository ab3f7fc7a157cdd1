"""The proxy that `network.use_proxy` leads through.

Given an address that it cannot use, gRPC dials directly. So it gets only one that is checked here.
"""

import os
import re
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from robfed_common.errors import InputError

_NAMES = ("grpc_proxy", "https_proxy", "http_proxy")
_USABLE = re.compile(r"http://([^@/?#\s]+@)?[^@/?#\s]+/?")


def proxy_variable() -> str | None:
    """Returns the name of the environment variable that names this machine's proxy."""
    return next((name for name in (*_NAMES, *map(str.upper, _NAMES)) if os.environ.get(name)), None)


def proxy_address() -> str | None:
    """Returns the proxy's address. No message shows it, since it may hold a password."""
    if (variable := proxy_variable()) is None:
        return None
    scheme, _, rest = os.environ[variable].strip().rpartition("://")
    address = f"{scheme.lower() or 'http'}://{rest}"
    with suppress(ValueError):
        parts = urlsplit(address)
        is_usable = _USABLE.fullmatch(address) and unquote(address).count("@") <= 1
        if is_usable and parts.hostname and parts.port != 0:
            return address
    raise InputError(
        f"network.use_proxy is set, and {variable} is not an address that gRPC can use. Write it "
        "as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, with no other @."
    )
