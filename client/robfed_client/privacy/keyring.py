"""A site's key for masks, and the secret that it shares with each partner.

Each pair agrees on a secret by X25519, with keys that are signed under their certificates.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from robfed_client.privacy.secret import site_secret
from robfed_common.protocol.briefing import KeyOffer
from robfed_common.wire.identity import Identity

_ECDSA = ec.ECDSA(hashes.SHA256())


class Keyring:
    """Offers this site's key, and checks its partners' offers.

    With no `identity`, as in plain text, offers are not signed and any name is believed.
    """

    def __init__(self, name: str, identity: Identity | None, folder: Path) -> None:
        self.name, self.folder, self._identity = name, folder, identity

    def offer(self) -> KeyOffer:
        public = self._key.public_key().public_bytes_raw()
        if self._identity is None:
            return KeyOffer(self.name, b"", public, b"")
        signer = serialization.load_pem_private_key(self._identity.key, None)
        message = self._signed(public)
        signature = cast(ec.EllipticCurvePrivateKey, signer).sign(message, _ECDSA)
        return KeyOffer(self.name, self._identity.certificate, public, signature)

    def shared_secrets(self, offers: Iterable[KeyOffer]) -> dict[str, bytes]:
        """Returns the secret that this site shares with each partner whose offer is genuine."""
        secrets = {}
        for offer in (offer for offer in offers if offer.name != self.name):
            with suppress(InvalidSignature, TypeError, UnsupportedAlgorithm, ValueError):
                self._verify(offer)
                theirs = x25519.X25519PublicKey.from_public_bytes(offer.public_key)
                secrets[offer.name] = self._key.exchange(theirs)
        return secrets

    def own_key(self, purpose: str) -> bytes:
        """Returns a key that never leaves the site. `purpose` has a space, which no name has."""
        return derive(self._secret, purpose.encode())

    @cached_property
    def _secret(self) -> bytes:
        return site_secret(self.folder)

    @cached_property
    def _key(self) -> x25519.X25519PrivateKey:
        # The same key in every process, so that a member can restart without a new agreement.
        return x25519.X25519PrivateKey.from_private_bytes(derive(self._secret, self.name.encode()))

    def _verify(self, offer: KeyOffer) -> None:
        if self._identity is None:
            return
        certificate = x509.load_pem_x509_certificate(offer.certificate)
        certificate.verify_directly_issued_by(
            x509.load_pem_x509_certificate(self._identity.authority)
        )
        if certificate.subject.rfc4514_string() != f"CN={offer.name}":
            raise ValueError("another member's certificate")
        signer = cast(ec.EllipticCurvePublicKey, certificate.public_key())
        signer.verify(offer.signature, self._signed(offer.public_key), _ECDSA)

    @staticmethod
    def _signed(public_key: bytes) -> bytes:
        return b"robfed key offer 2" + public_key


def derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, hashlib.sha256(purpose).digest()).derive(secret)
