"""Masks for a site's exact tally, in a run without secure sums.

The masks are those of secure sums. The partners are those whose keys the briefing carries.
"""

from dataclasses import replace
from functools import cached_property

from robfed_client.privacy.keyring import Keyring, derive
from robfed_client.privacy.masking import apply_keystreams, signed_masks
from robfed_client.privacy.policy import RefusedError
from robfed_common.privacy.fixed_point import Ring
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Call
from robfed_common.protocol.pooled import PARTNERS
from robfed_common.text import printable


class TallyMasks:
    """One site's masks under one briefing. They cancel in the sum over all the run's sites."""

    def __init__(self, keyring: Keyring, briefing: Briefing, plan: str) -> None:
        self._keyring, self._offers = keyring, briefing.offers
        self._terms = f"tallies {replace(briefing, offers=())!r} {plan}".encode()
        self.group = {keyring.name, *(offer.name for offer in briefing.offers)}

    def add(self, call: Call, numbers: Ring) -> None:
        """Adds this site's masks to `numbers`, in place."""
        apply_keystreams(signed_masks(self._keyring.name, self.pair_keys, call), numbers)

    @cached_property
    def pair_keys(self) -> dict[str, bytes]:
        """The key shared with each partner. Raises `RefusedError` unless all are genuine."""
        secrets = self._keyring.shared_secrets(self._offers)
        if lacking := self.group - {self._keyring.name, *secrets}:
            raise RefusedError(PARTNERS, f"it has no genuine key of {printable(min(lacking), 50)}")
        if not secrets:
            raise RefusedError(PARTNERS, "it has no partner to mask with")
        if len(set(secrets.values())) < len(secrets):  # their masks could cancel
            raise RefusedError(PARTNERS, "one site has offered another's key as its own")
        return {peer: derive(secret, self._terms) for peer, secret in secrets.items()}
