"""The roster of who may join: each member's name, and the SHA-256 of its one certificate."""

import hashlib
import logging
import ssl
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from robfed_common.errors import InputError
from robfed_common.files.storage import write_text
from robfed_common.settings import files
from robfed_common.settings.base import ClientName, Settings

log = logging.getLogger("robfed")

ROSTER_FILE = "members.toml"


class _RosterFile(Settings):
    format: Literal[1] = 1
    members: dict[ClientName, str]


def fingerprint(certificate: bytes) -> str:
    """Returns the SHA-256 of a PEM certificate's DER form, in hexadecimal."""
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate.decode())).hexdigest()


def write_roster(kit: Path, members: Mapping[str, str]) -> None:
    write_text(kit / ROSTER_FILE, files.to_toml(_RosterFile(members=dict(members))))


class Roster:
    """The list of members.

    It follows changes to its file, so that members can be added and revoked during a run.
    """

    def __init__(self, kit: Path) -> None:
        self._path, self._lock = kit / ROSTER_FILE, threading.Lock()
        self._stamp = self._read_stamp()
        self._members = files.load_versioned(_RosterFile, self._path).members

    def current(self) -> Mapping[str, str]:
        """Returns each member's fingerprint by name, reading the file again if it has changed."""
        with self._lock:
            if (stamp := self._read_stamp()) != self._stamp:
                self._stamp = stamp
                try:
                    self._members = files.load_versioned(_RosterFile, self._path).members
                except InputError as error:
                    log.warning("%s The members stay as they were.", error)
            return self._members

    def _read_stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_mtime_ns, status.st_size
