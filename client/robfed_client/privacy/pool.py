"""Masks a site's part of a study's totals.

As in secure sums, each pair of sites agrees on a key, and one adds its keystream where the other
subtracts it. Here each request says who masks with whom. A party also shares one secret, which its
first site wraps for each of the others (RFC 3394).
"""

import hashlib
import hmac
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap, aes_key_wrap

from robfed_client.privacy.keyring import Keyring, derive
from robfed_client.privacy.policy import RefusedError
from robfed_client.privacy.secret import keystream
from robfed_common.errors import ProtocolError
from robfed_common.protocol.messages import Call
from robfed_common.protocol.pooled import (
    PARTNERS,
    SEALED_BYTES,
    Party,
    PooledOperation,
    Seat,
    Seating,
    neighbours,
)
from robfed_common.protocol.prime_field import WORD, WORDS, Words, add_up, from_words, to_words
from robfed_common.text import printable

_SEAL = b"pool seal"


class Pool:
    """One site's keys for pooled requests.

    `group` is its secure-sum group, without all of which it joins no party.
    """

    def __init__(self, keyring: Keyring, group: Sequence[str] = ()) -> None:
        self._keyring, self._name = keyring, keyring.name
        self._group = frozenset(group) - {self._name}
        self._secrets: dict[tuple[str, bytes], bytes] = {}

    def party(self, seating: Seating) -> Party | None:
        """Returns this site's party, which is empty if it answers alone, or None if it has none."""
        party = next((each for each in seating.parties if self._name in each.names), None)
        if party is None and self._name not in seating.alone:
            return None
        party = party or Party(())
        if len(party.names) == 1 or party.names != sorted(set(party.names)):
            raise ProtocolError("a party of one, or one that is not in order")
        if not self._group.issubset(party.names):
            raise RefusedError("secure_group", "it was asked without the rest of its group")
        return party

    def deal(self, seating: Seating, party: Party) -> Words:
        """Returns the party's secret, sealed for each other member, if this site is its first."""
        if party.names[:1] != [self._name]:
            return np.zeros(0, WORD)
        secret, keys = self._secret(seating, party), self._shared(party)
        sealed = (aes_key_wrap(derive(keys[name], _SEAL), secret) for name in party.names[1:])
        return np.frombuffer(b"".join(sealed), WORD)

    def seat(self, call: Call, request: PooledOperation, party: Party, min_count: int) -> Seat:
        blinds = partial(_random_numbers, self._secret(request.seating, party))
        is_first = party.names[:1] in ([], [self._name])
        return Seat(
            self._name,
            is_first,
            not party.offers,
            self._group,
            _digest(call).hex(),
            blinds,
            min_count,
        )

    def masked(self, call: Call, party: Party, numbers: list[int], terms: bytes) -> Words:
        """Returns the numbers under this site's masks.

        A 0 follows them, by which the coordinator sees that the masks have cancelled. They do so
        only among sites that were asked the same, under the same `terms`. A mask that is used again
        on other rows shows their change, as the two totals would anyway.
        """
        numbers, count = [*numbers, 0], len(numbers) + 1
        keys, asked = self._shared(party), b"pool mask" + _digest(call) + terms
        partners = self._partners(party.names)
        for sign, names in (
            (1, [name for name in partners if name > self._name]),
            (-1, [name for name in partners if name < self._name]),
        ):
            streams = (keystream(derive(keys[n], asked), WORDS * count) for n in names)
            masks = add_up(streams, count) if names else [0] * count
            numbers = [number + sign * mask for number, mask in zip(numbers, masks, strict=True)]
        return to_words(numbers)

    def _partners(self, names: list[str]) -> set[str]:
        return neighbours(names, names.index(self._name)) | self._group if names else set()

    def _secret(self, seating: Seating, party: Party) -> bytes:
        if party.names[:1] in ([], [self._name]):
            return self._keyring.own_key(f"the secret of {party.names} in {seating.run}")
        start = (party.names.index(self._name) - 1) * SEALED_BYTES
        key = derive(self._shared(party)[party.names[0]], _SEAL)
        try:
            return aes_key_unwrap(key, party.sealed[start : start + SEALED_BYTES])
        except (InvalidUnwrap, ValueError):
            raise RefusedError(PARTNERS, f"{party.names[0]} sealed no secret for it") from None

    def _shared(self, party: Party) -> dict[str, bytes]:
        """Returns the secret that this site shares with each other member of the party."""
        others = {(o.name, o.public_key): o for o in party.offers if o.name != self._name}
        if not others.keys() <= self._secrets.keys():
            found = self._keyring.shared_secrets(others.values())
            if lacking := [name for name, _ in others if name not in found]:
                raise RefusedError(
                    PARTNERS, f"it has no genuine key of {printable(lacking[0], 50)}"
                )
            self._secrets |= {each: found[each[0]] for each in others}
        secrets = {each[0]: self._secrets[each] for each in others}
        if len(set(secrets.values())) < len(secrets):  # their masks could cancel
            raise RefusedError(PARTNERS, "one site has offered another's key as its own")
        return secrets


def _random_numbers(secret: bytes, label: str, count: int) -> list[int]:
    return from_words(keystream(hmac.digest(secret, label.encode(), "sha256"), WORDS * count))


def _digest(call: Call) -> bytes:
    request = cast(PooledOperation, call.request)
    return hashlib.sha256(b"%d " % call.exchange + request.digest).digest()
