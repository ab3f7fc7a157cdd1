"""Secure sums by pairwise masks (Bonawitz et al., 2017), with no recovery of missing members.

Each pair in a group agrees on a key by X25519, signed under their certificates. One adds the pair's
keystream to its reply and the other subtracts it, so only the whole group's sum can be read.
"""

import hashlib
import hmac
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.poly1305 import Poly1305

from robfed_client.privacy.journal import Journal
from robfed_client.privacy.keyring import Keyring, derive
from robfed_client.privacy.policy import RefusedError
from robfed_common.privacy.fixed_point import RING, Ring, blocks
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Call
from robfed_common.text import printable

_FROM_ZERO = modes.CTR(bytes(16))


class Masks:
    """One member's keys and masks for secure sums.

    `group` comes from the site's kit, so the coordinator cannot regroup the site.
    """

    def __init__(self, keyring: Keyring, group: Sequence[str]) -> None:
        self._keyring, self._name, folder = keyring, keyring.name, keyring.folder
        self.group = sorted({*group, keyring.name})
        self._log_key = keyring.own_key("the log of masks")
        self._pair_keys: dict[str, bytes] = {}
        self.log = folder / "masks.jsonl"
        self._journal = Journal(self.log, "so a mask could be used twice. Restore it from a copy.")
        lines = list(self._journal.news())
        self._used = {line["mask"]: line.get("on") for line in lines if "mask" in line}
        self.overflows = sum("overflow" in line for line in lines)

    def agree(self, briefing: Briefing, plan: str) -> None:
        """Derives a shared key with each member whose offer is genuine, and ignores the others."""
        # With the group, so that the masks of members whose kits disagree about it do not cancel.
        terms = repr((replace(briefing, offers=()), self.group)).encode() + plan.encode()
        offers = (offer for offer in briefing.offers if offer.name in self.group)
        secrets = self._keyring.shared_secrets(offers)
        self._pair_keys = {peer: derive(secrets[peer], terms) for peer in sorted(secrets)}

    def add(self, call: Call, numbers: Ring) -> None:
        """Adds this member's masks to `numbers`, in place."""
        check_pair_keys(set(self.group) - {self._name}, self._pair_keys, "secure_group")
        masks = signed_masks(self._name, self._pair_keys, call)
        self._claim(b"".join(masks), numbers)
        apply_keystreams(masks, numbers)

    def count_overflow(self, call: Call) -> None:
        """Counts an overflow, and writes it to the log so that a restart does not forget it."""
        self._journal.append({"format": 1, "overflow": call.exchange})
        self.overflows += 1

    def _claim(self, keys: bytes, numbers: Ring) -> None:
        """Records which answer a mask is used on, and refuses to use it on a different one.

        One mask on two different answers would give their difference away.
        """
        mask = hashlib.sha256(keys).hexdigest()[:32]
        # Poly1305 is several times as fast as SHA-256. Its key is used for one mask only, and never
        # leaves the site.
        tag_key = hmac.digest(self._log_key, keys, "sha256")
        answer = Poly1305.generate_tag(tag_key, numbers.data.cast("B")).hex()
        if mask not in self._used:
            self._journal.append({"format": 1, "mask": mask, "on": answer})
        if self._used.setdefault(mask, answer) != answer:
            raise RefusedError("secure_group", "it has masked another answer to this request")


def check_pair_keys(partners: Set[str], keys: Mapping[str, bytes], refusal_key: str) -> None:
    """Raises `RefusedError` unless the site shares a key of its own with each partner."""
    if lacking := partners - keys.keys():
        raise RefusedError(refusal_key, f"it has no genuine key of {printable(min(lacking), 50)}")
    if len(set(keys.values())) < len(keys):  # their masks could cancel
        raise RefusedError(refusal_key, "one member has offered another's key as its own")


def signed_masks(name: str, pair_keys: Mapping[str, bytes], call: Call) -> dict[bytes, np.ufunc]:
    """Returns the key of each of a site's masks, and whether to add or to subtract its stream.

    The masks depend on the request, so they do not cancel among sites that were asked different
    questions.
    """
    question = hashlib.sha256(f"{call.exchange} {type(call.request).__name__}".encode())
    question.update(f" in batches of {call.batch_size}".encode() * bool(call.batch_size))
    for piece in call.request.serialized():
        question.update(piece)
    asked = question.digest()
    return {
        hmac.digest(key, asked, "sha256"): np.add if name < peer else np.subtract
        for peer, key in pair_keys.items()
    }


def apply_keystreams(masks: Mapping[bytes, np.ufunc], numbers: Ring) -> None:
    """Adds or subtracts each key's AES-256-CTR stream, a cache-sized block at a time."""
    streams = {key: Cipher(algorithms.AES(key), _FROM_ZERO).encryptor() for key in masks}
    for block in (numbers[each] for each in blocks(len(numbers))):
        # OpenSSL needs one spare cipher block.
        zeros, space = bytes(block.nbytes), bytearray(block.nbytes + 16)
        mask = np.frombuffer(space, RING, len(block))
        for key, combine in masks.items():
            streams[key].update_into(zeros, space)
            combine(block, mask, out=block)
