"""Secure sums by pairwise masks (Bonawitz et al., 2017), with no recovery of missing members.

Each pair in a group agrees on a key by X25519, signed under their certificates. One adds the pair's
keystream to its reply and the other subtracts it, so only the whole group's sum can be read.
"""

import hashlib
import hmac
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.poly1305 import Poly1305

from robfed_client.privacy.policy import RefusedError
from robfed_client.privacy.secret import site_secret
from robfed_common.tasks.context import Briefing, KeyOffer
from robfed_common.privacy.fixed_point import RING, Ring, blocks
from robfed_common.protocol.messages import Call
from robfed_common.files.storage import append_line, mend_lines
from robfed_common.wire.channel import Identity

_ECDSA = ec.ECDSA(hashes.SHA256())
_FROM_ZERO = modes.CTR(bytes(16))


class Masks:
    """`group` comes from the site's kit, so the coordinator cannot regroup it.

    Masks cancel only among members with the same `plan`. Otherwise a coordinator could give all but
    one of them a plan whose answers it knows.
    """

    plan = ""

    def __init__(self, name: str, group: Sequence[str], identity: Identity, folder: Path) -> None:
        self.group, self._name, self._identity = sorted(set(group) | {name}), name, identity
        # The same key in every process, so that a member can restart without a new agreement.
        secret = site_secret(folder)
        self._key = x25519.X25519PrivateKey.from_private_bytes(_derive(secret, name.encode()))
        self._log_key = _derive(secret, b"the log of masks")  # no name has spaces
        self._pair_keys: dict[str, bytes] = {}
        self.log = folder / "masks.jsonl"
        lines = mend_lines(self.log)
        self._used = {line["mask"]: line.get("on") for line in lines if "mask" in line}
        self.overflows = sum("overflow" in line for line in lines)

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
        if len(set(self._pair_keys.values())) < len(self._pair_keys):  # their masks could cancel
            raise RefusedError("secure_group", "one member has offered another's key as its own")
        question = hashlib.sha256(f"{call.exchange} {type(call.request).__name__}".encode())
        question.update(f" in batches of {call.batch_size}".encode() * bool(call.batch_size))
        for value in vars(call.request).values():
            is_vector = isinstance(value, np.ndarray)
            question.update(f" {len(value)}:".encode() if is_vector else f" {value!r};".encode())
            question.update(np.ascontiguousarray(value).data if is_vector else b"")
        asked = question.digest()
        masks = {
            hmac.digest(key, asked, "sha256"): np.add if self._name < peer else np.subtract
            for peer, key in self._pair_keys.items()
        }
        self._claim(b"".join(masks), numbers)
        _apply_keystreams(masks, numbers)

    def count_overflow(self, call: Call) -> None:
        """In the log, so that no restart forgets it."""
        append_line(self.log, {"format": 1, "overflow": call.exchange})
        self.overflows += 1

    def _claim(self, keys: bytes, numbers: Ring) -> None:
        """One mask on two different answers would give their difference away."""
        mask = hashlib.sha256(keys).hexdigest()[:32]
        # Several times as fast as SHA-256. Its key serves for one mask, and never leaves the site.
        tag_key = hmac.digest(self._log_key, keys, "sha256")
        answer = Poly1305.generate_tag(tag_key, numbers.data.cast("B")).hex()
        if mask not in self._used:
            append_line(self.log, {"format": 1, "mask": mask, "on": answer})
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


def _apply_keystreams(masks: Mapping[bytes, np.ufunc], numbers: Ring) -> None:
    """Adds or subtracts each key's AES-256-CTR stream, a cache-sized block at a time."""
    streams = {key: Cipher(algorithms.AES(key), _FROM_ZERO).encryptor() for key in masks}
    for block in (numbers[each] for each in blocks(len(numbers))):
        zeros, space = bytes(block.nbytes), bytearray(block.nbytes + 16)  # OpenSSL wants a spare
        mask = np.frombuffer(space, RING, len(block))
        for key, combine in masks.items():
            streams[key].update_into(zeros, space)
            combine(block, mask, out=block)


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, hashlib.sha256(purpose).digest()).derive(secret)
