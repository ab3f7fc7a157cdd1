"""A site's key for masks, and the secret that it shares with each partner.

Each pair agrees on a secret by X25519, with keys that are signed under their certificates.
Whoever can issue certificates could sign a key of their own, so a site also pins each partner's.
"""

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.asymmetric.utils import (
    decode_dss_signature,
    encode_dss_signature,
)
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from robfed_client.privacy.partners import Partners
from robfed_client.privacy.policy import RefusedError
from robfed_client.privacy.secret import site_secret
from robfed_common.fingerprints import fingerprint_of
from robfed_common.protocol.briefing import KeyOffer
from robfed_common.wire.identity import Identity

_ECDSA = ec.ECDSA(hashes.SHA256())
_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


class Keyring:
    """Offers this site's key, and checks its partners' offers.

    With no `identity`, as in plain text, offers are not signed and any name is believed. `revoked`
    has the SHA-256 of the certificates that the kit lists as revoked.
    """

    def __init__(
        self, name: str, identity: Identity | None, folder: Path, revoked: Collection[str] = ()
    ) -> None:
        self.name, self.folder, self._identity, self._revoked = name, folder, identity, revoked

    @cached_property
    def partners(self) -> Partners:
        return Partners(self.folder, self.name, self._identity.authority if self._identity else b"")

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self._key.public_key().public_bytes_raw())

    def offer(self) -> KeyOffer:
        public = self._key.public_key().public_bytes_raw()
        if self._identity is None:
            return KeyOffer(self.name, b"", public, b"")
        signer = serialization.load_pem_private_key(self._identity.key, None)
        message = self._signed(public)
        signature = cast(ec.EllipticCurvePrivateKey, signer).sign(message, _ECDSA)
        return KeyOffer(self.name, self._identity.certificate, public, signature)

    def shared_secrets(self, offers: Iterable[KeyOffer]) -> dict[str, bytes]:
        """Returns the secret that this site shares with each partner whose offer is genuine.

        Raises `RefusedError` if such an offer is under a revoked certificate, or has a changed key.
        """
        secrets, keys, revoked = {}, {}, self.partners.revoked(self._revoked)
        for offer in (offer for offer in offers if offer.name != self.name):
            with suppress(InvalidSignature, TypeError, UnsupportedAlgorithm, ValueError):
                self._verify(offer, revoked)
                theirs = x25519.X25519PublicKey.from_public_bytes(offer.public_key)
                secrets[offer.name] = self._key.exchange(theirs)
                keys[offer.name] = fingerprint_of(offer.public_key)
        self.partners.meet(keys, self.fingerprint)
        return secrets

    def own_key(self, purpose: str) -> bytes:
        """Returns a key that never leaves the site. `purpose` has a space, which no name has."""
        return derive(self._secret, purpose.encode())

    @cached_property
    def _secret(self) -> bytes:
        return site_secret(self.folder)

    @cached_property
    def _key(self) -> x25519.X25519PrivateKey:
        # The same key in every process, so that a member can restart without a new agreement. The
        # provisioner lacks the secret, and whoever stole a kit lacks the one that replaced it.
        material = self._secret + (self._identity.key if self._identity else b"")
        return x25519.X25519PrivateKey.from_private_bytes(derive(material, self.name.encode()))

    def _verify(self, offer: KeyOffer, revoked: Collection[str]) -> None:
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
        if datetime.now(UTC) > certificate.not_valid_after_utc:
            raise RefusedError("partners", f"the certificate of {offer.name} has expired")
        if _is_among(certificate, revoked):
            raise RefusedError("partners", f"it was offered a revoked key of {offer.name}")

    @staticmethod
    def _signed(public_key: bytes) -> bytes:
        return b"robfed key offer 2" + public_key


def _is_among(certificate: x509.Certificate, hashes_of_der: Collection[str]) -> bool:
    """Returns whether the certificate has one of these SHA-256s, or had before it was rewritten.

    Anyone can turn an ECDSA signature (r, s) into another that holds, (r, −s).
    """
    if not hashes_of_der:
        return False
    der, signature = certificate.public_bytes(serialization.Encoding.DER), certificate.signature
    r, s = decode_dss_signature(signature)
    # The signature is the last field: a BIT STRING under 128 bytes, in a SEQUENCE of over 255.
    body = der[4 : -len(signature) - 3]
    for each in (encode_dss_signature(r, s), encode_dss_signature(r, _P256_ORDER - s)):
        content = body + bytes([3, len(each) + 1, 0]) + each
        whole = der[:2] + len(content).to_bytes(2) + content
        if hashlib.sha256(whole).hexdigest() in hashes_of_der:
            return True
    return False


def derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, hashlib.sha256(purpose).digest()).derive(secret)
