"""Secure sums by pairwise masks (Bonawitz et al., 2017), with no recovery of missing members.

Each pair in a group agrees on a key by X25519, signed under their certificates. One adds the pair's
keystream to its reply and the other subtracts it, so only the whole group's sum can be read.
"""

import hashlib
import hmac
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from robfed_client.privacy.policy import RefusedError
from robfed_client.privacy.secret import keystream, site_secret
from robfed_common.context import Briefing, KeyOffer
from robfed_common.fixed_point import Ring
from robfed_common.messages import Call
from robfed_common.storage import append_line, mend_lines
from robfed_common.wire.channel import Identity

_ECDSA = ec.ECDSA(hashes.SHA256())


class Masks:
    """`group` comes from the site's kit, so the coordinator cannot regroup it.

    Masks cancel only among members with the same `plan`. Otherwise a coordinator could give all but
    one of them a plan whose answers it knows.
    """

    plan = ""

    def __init__(self, name: str, group: Sequence[str], identity: Identity, folder: Path) -> None:
        self.group, self._name, self._identity = sorted(set(group) | {name}), name, identity
        # The same key in every process, so that a member can restart without a new agreement.
        seed = _derive(site_secret(folder), name.encode())
        self._key = x25519.X25519PrivateKey.from_private_bytes(seed)
        self._pair_keys: dict[str, bytes] = {}
        self._log = folder / "masks.jsonl"
        self._used = {line["mask"]: line["on"] for line in mend_lines(self._log)}

    def offer(self) -> KeyOffer:
        public = self._key.public_key().public_bytes_raw()
        signer = serialization.load_pem_private_key(self._identity.key, None)
        signature = cast(ec.EllipticCurvePrivateKey, signer).sign(self._signed(public), _ECDSA)
        return KeyOffer(self._name, self._identity.certificate, public, signature)

    def agree(self, briefing: Briefing) -> None:
        """Keeps the keys of those members whose offers are genuine."""
        self._pair_keys, terms = {}, repr((replace(briefing, offers=()), self.group)).encode()
        terms += self.plan.encode()
        offers = {offer.name: offer for offer in briefing.offers}
        for peer in (name for name in self.group if name != self._name and name in offers):
            try:
                self._pair_keys[peer] = _derive(self._shared_secret(offers[peer]), terms)
            except (InvalidSignature, TypeError, UnsupportedAlgorithm, ValueError):
                continue

    def add(self, call: Call, numbers: Ring) -> None:
        """In place. Members that are asked different questions add masks that do not cancel."""
        if lacking := set(self.group) - {self._name, *self._pair_keys}:
            raise RefusedError("secure_group", f"it has no genuine key of {min(lacking)}")
        question = hashlib.sha256(f"{call.exchange} {type(call.request).__name__}".encode())
        question.update(f" in batches of {call.batch_size}".encode() * bool(call.batch_size))
        for value in vars(call.request).values():
            is_vector = isinstance(value, np.ndarray)
            question.update(f" {len(value)}:".encode() if is_vector else f" {value!r};".encode())
            question.update(np.ascontiguousarray(value).data if is_vector else b"")
        keys = {
            peer: hmac.digest(key, question.digest(), "sha256")
            for peer, key in self._pair_keys.items()
        }
        self._claim(b"".join(keys.values()), numbers)
        for peer, key in keys.items():
            combine = np.add if self._name < peer else np.subtract
            combine(numbers, keystream(key, len(numbers)), out=numbers)

    def _claim(self, keys: bytes, numbers: Ring) -> None:
        """One mask on two different answers would give their difference away."""
        mask, answer = (hashlib.sha256(each).hexdigest()[:32] for each in (keys, numbers.data))
        if mask not in self._used:
            append_line(self._log, {"format": 1, "mask": mask, "on": answer})
        if self._used.setdefault(mask, answer) != answer:
            raise RefusedError("secure_group", "it has masked another answer to this request")

    def _shared_secret(self, offer: KeyOffer) -> bytes:
        certificate = x509.load_pem_x509_certificate(offer.certificate)
        certificate.verify_directly_issued_by(
            x509.load_pem_x509_certificate(self._identity.authority)
        )
        if certificate.subject.rfc4514_string() != f"CN={offer.name}":
            raise ValueError("another member's certificate")
        signer = cast(ec.EllipticCurvePublicKey, certificate.public_key())
        signer.verify(offer.signature, self._signed(offer.public_key), _ECDSA)
        return self._key.exchange(x25519.X25519PublicKey.from_public_bytes(offer.public_key))

    def _signed(self, public_key: bytes) -> bytes:
        """With the group, so that members whose kits disagree about it find out."""
        return b"robfed key offer 1" + public_key + " ".join(self.group).encode()


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, hashlib.sha256(purpose).digest()).derive(secret)
