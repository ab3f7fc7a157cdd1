"""A kit that came with no key: the site makes its own, and asks for a certificate."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from robfed_client.kit import read_settings
from robfed_client.site.folders import ACCOUNT_FILE, SITES_FILE, refuse_links
from robfed_common.errors import InputError
from robfed_common.files.storage import write_secret, write_text
from robfed_common.fingerprints import fingerprint_of
from robfed_common.text import printable

REQUEST_FILE = "request.pem"

_PEM = serialization.Encoding.PEM
# With one of these, whoever wrote the kit would know a secret of the site's, or choose its pins
# or its records. A list of sites says in which folder the secret lies.
_OWN = (
    *("key.pem", "cert.pem", "site.secret", "partners", "state", "runs"),
    *(ACCOUNT_FILE, SITES_FILE, "masks.jsonl"),
)


@dataclass(frozen=True)
class SigningRequest:
    """A site's name and public key, with the proof that it holds the private one (PKCS #10)."""

    name: str
    key: ec.EllipticCurvePublicKey
    pem: bytes

    @classmethod
    def read(cls, pem: bytes) -> Self:
        try:
            request = x509.load_pem_x509_csr(pem)
            (name,), key = request.subject, request.public_key()
            if not (isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"):
                raise ValueError("its key is not on P-256")
            if not request.is_signature_valid:
                raise ValueError("its signature is wrong")
        except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
            raise InputError(
                f"That is no signing request from `robfed member request`: {printable(str(error))}."
            ) from error
        return cls(str(name.value), key, pem)

    @property
    def fingerprint(self) -> str:
        key = self.key.public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        return fingerprint_of(self.name.encode() + key)


def is_invitation(home: Path) -> bool:
    return not (home / "cert.pem").exists()


def make_request(home: Path) -> SigningRequest:
    """Makes the site's private key in its kit, and returns the request for its certificate.

    Asked again, it makes a new key. One that it finds there may have come with the kit.
    """
    name = read_settings(home).name
    refuse_links(home, home)
    is_again = (home / REQUEST_FILE).exists()
    for found in (each for each in _OWN if (home / each).exists()):
        if not (is_again and found == "key.pem"):
            raise InputError(
                f"{home} has {found}, so it is no new invitation. Ask for one from "
                "`robfed provision --invite`, and put it in an empty folder."
            )
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    request = x509.CertificateSigningRequestBuilder(subject).sign(key, hashes.SHA256())
    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (home / "key.pem").unlink(missing_ok=True)
    write_text(home / REQUEST_FILE, request.public_bytes(_PEM).decode())
    write_secret(home / "key.pem", key.private_bytes(_PEM, *form))
    return SigningRequest.read(request.public_bytes(_PEM))


def install_certificate(home: Path, pem: bytes) -> None:
    """Puts the answer to this kit's request in the kit, if that is what `pem` is."""
    request = SigningRequest.read((home / REQUEST_FILE).read_bytes())
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        authority = x509.load_pem_x509_certificate((home / "ca.pem").read_bytes())
        certificate.verify_directly_issued_by(authority)
        if certificate.public_key() != request.key:
            raise ValueError("it is for another key")
    except (InvalidSignature, TypeError, ValueError, x509.InvalidVersion) as error:
        raise InputError("That is not the certificate for this kit's latest request.") from error
    write_text(home / "cert.pem", certificate.public_bytes(_PEM).decode())
