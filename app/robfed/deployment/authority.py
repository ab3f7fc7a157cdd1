"""A federation's own certificate authority."""

import ipaddress
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from robfed_common.errors import InputError
from robfed_common.files.storage import write_secret
from robfed_common.wire.identity import Identity

VALIDITY = timedelta(days=3650)
CLOCK_SLACK = timedelta(days=1)

# No client can have this name, since it has a space.
COORDINATOR = "robfed coordinator"

_PEM = serialization.Encoding.PEM
_DIALS = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])


@dataclass(frozen=True)
class Authority:
    """A certificate authority that issues the identities of one federation."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def create(cls) -> Self:
        """Creates an authority with a new key.

        Its name is unique, so that TLS can tell another federation from a damaged handshake.
        """
        key, name = _new_key(), _subject(f"robfed authority {secrets.token_hex(8)}")
        draft = _draft(name, name, key.public_key(), is_authority=True)
        return cls(draft.sign(key, hashes.SHA256()), key)

    def save(self, folder: Path) -> None:
        (folder / "ca.pem").write_bytes(self.pem)
        write_secret(folder / "ca-key.pem", _key_bytes(self.key))

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            certificate = x509.load_pem_x509_certificate((folder / "ca.pem").read_bytes())
            key = serialization.load_pem_private_key((folder / "ca-key.pem").read_bytes(), None)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read the authority's ca.pem and ca-key.pem in {folder}. "
                "Restore them from a copy."
            ) from error
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return cls(certificate, key)

    def issue_client(self, name: str) -> Identity:
        """Issues an identity that can only dial, so that no member can pose as the coordinator."""
        return self._issue(name, [_DIALS])

    def certify_client(self, name: str, key: ec.EllipticCurvePublicKey) -> bytes:
        """Returns a client's certificate for a key that the client has made itself."""
        return self._certify(name, key, [_DIALS])

    def issue_coordinator(self, hosts: Sequence[str]) -> Identity:
        """Issues an identity for serving under these names, and for the operator's own calls."""
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        names = x509.SubjectAlternativeName(map(_host_name, dict.fromkeys(hosts)))
        return self._issue(COORDINATOR, [x509.ExtendedKeyUsage(uses), names])

    def _issue(self, name: str, extensions: list[x509.ExtensionType]) -> Identity:
        key = _new_key()
        certificate = self._certify(name, key.public_key(), extensions)
        return Identity(self.pem, certificate, _key_bytes(key))

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    def _certify(
        self, name: str, key: ec.EllipticCurvePublicKey, extensions: list[x509.ExtensionType]
    ) -> bytes:
        draft = _draft(_subject(name), self.certificate.subject, key, is_authority=False)
        # The identifier is derived from the key, since the first release's authorities carry none
        # to copy.
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        for extension in (issuer, *extensions):
            draft = draft.add_extension(extension, critical=False)
        return draft.sign(self.key, hashes.SHA256()).public_bytes(_PEM)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _key_bytes(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, *, is_authority: bool
) -> x509.CertificateBuilder:
    """Returns an unsigned certificate with the extensions that RFC 5280 asks for.

    Strict verifiers insist on them.
    """
    now = datetime.now(UTC)
    constraints = x509.BasicConstraints(is_authority, path_length=0 if is_authority else None)
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(
            issuer_name=issuer,
            subject_name=subject,
            public_key=key,
            serial_number=x509.random_serial_number(),
        )
        .not_valid_before(now - CLOCK_SLACK)
        .not_valid_after(now + VALIDITY)
        .add_extension(constraints, critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
