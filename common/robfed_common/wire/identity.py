"""A kit's certificate and key."""

import os
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import grpc

from robfed_common.errors import InputError
from robfed_common.files.storage import write_secret, writing


@dataclass(frozen=True)
class Identity:
    """A kit's three PEM files."""

    authority: bytes
    certificate: bytes
    key: bytes

    FILES = ("ca.pem", "cert.pem", "key.pem")

    @classmethod
    def load(cls, kit: Path) -> Self:
        try:
            identity = cls(*((kit / name).read_bytes() for name in cls.FILES))
            trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # gRPC would only fail to connect
            trial.load_verify_locations(kit / "ca.pem")
            trial.load_cert_chain(kit / "cert.pem", kit / "key.pem", password="")
        except ssl.SSLError as error:
            raise InputError(
                f"The PEM files in {kit} are damaged, or are not of one kit. Copy the kit again."
            ) from error
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
        return identity

    def save(self, kit: Path) -> None:
        for name, content in zip(self.FILES, (self.authority, self.certificate), strict=False):
            with writing(kit / name) as file:
                file.write(content)
        write_secret(kit / "key.pem", self.key)

    def for_server(self) -> grpc.ServerCredentials:
        return grpc.ssl_server_credentials(
            [(self.key, self.certificate)], self.authority, require_client_auth=True
        )

    def for_channel(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.authority, self.key, self.certificate)


def load_identity(kit: Path) -> Identity:
    """Reads a kit's identity, and refuses certificates that are damaged or not valid now."""
    if (kit / "client.toml").exists() and not (kit / "cert.pem").exists():
        raise InputError(
            f"{kit} has no cert.pem. If it is an invitation, run `robfed member request {kit}`, "
            "and put the certificate that you get back there."
        )
    identity = Identity.load(kit)
    if fault := date_fault(identity, f"{kit}{os.sep}"):
        raise InputError(fault)
    return identity


def date_fault(identity: Identity | None, where: str = "This kit's ") -> str | None:
    """Says why the certificates are not valid now, if they are not. TLS only fails to connect."""
    if identity is None:
        return None
    from cryptography import x509

    now = datetime.now(UTC)
    clock = f"this machine's clock says {now:%Y-%m-%d %H:%M} UTC"
    for name, pem in (("cert.pem", identity.certificate), ("ca.pem", identity.authority)):
        try:
            certificate = x509.load_pem_x509_certificate(pem)
        except (ValueError, x509.InvalidVersion):
            return f"{where}{name} is damaged. Copy the kit again."
        if now > (end := certificate.not_valid_after_utc):
            return (
                f"{where}{name} expired on {end:%Y-%m-%d}, and {clock}. "
                "If that is right, ask for a new kit."
            )
        if now < (start := certificate.not_valid_before_utc):
            return (
                f"{where}{name} is not valid until {start:%Y-%m-%d %H:%M}, and {clock}. "
                "Check the clocks of this machine and of the one that provisioned."
            )
    return None
