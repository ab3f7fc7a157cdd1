"""Tells one state of robfed's own source from another."""

import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

_PACKAGES = ("robfed", "robfed_client", "robfed_common", "robfed_server")


@cache
def code_digest() -> str:
    """Returns a hash of robfed's source.

    Two checkouts can have one version number and give different tables.
    """
    sources = (sorted(Path(str(files(package))).rglob("*.py")) for package in _PACKAGES)
    return hashlib.sha256(b"".join(p.read_bytes() for each in sources for p in each)).hexdigest()
