"""A kit's identity, checked against the clock: TLS itself would only fail to connect."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509

from robfed_common.errors import InputError
from robfed_common.wire.channel import Identity


def load_identity(kit: Path) -> Identity:
    identity, now = Identity.load(kit), datetime.now(UTC)
    clock = f"this machine's clock says {now:%Y-%m-%d %H:%M} UTC"
    for name, pem in (("cert.pem", identity.certificate), ("ca.pem", identity.authority)):
        try:
            certificate = x509.load_pem_x509_certificate(pem)
        except (ValueError, x509.InvalidVersion) as error:
            raise InputError(f"{kit / name} is damaged. Copy the kit again.") from error
        if now > (end := certificate.not_valid_after_utc):
            raise InputError(
                f"{kit / name} expired on {end:%Y-%m-%d}, and {clock}. "
                "If that is right, provision again."
            )
        if now < (start := certificate.not_valid_before_utc):
            raise InputError(
                f"{kit / name} is not valid until {start:%Y-%m-%d %H:%M}, and {clock}. "
                "Check the clocks of this machine and of the one that provisioned."
            )
    return identity
