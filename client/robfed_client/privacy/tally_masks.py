"""Masks for a site's exact tally, in a run without secure sums.

The masks are those of secure sums. The partners are those whose keys the briefing carries.
"""

from dataclasses import replace
from functools import cached_property

from robfed_client.privacy.keyring import Keyring, derive
from robfed_client.privacy.masking import apply_keystreams, check_pair_keys, signed_masks
from robfed_client.privacy.policy import RefusedError
from robfed_common.privacy.fixed_point import Ring
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Call
from robfed_common.protocol.pooled import PARTNERS


class TallyMasks:
    """One site's masks under one briefing. They cancel in the sum over all the run's sites.

    `rows` stands for the rows that it tallies.
    """

    def __init__(self, keyring: Keyring, briefing: Briefing, plan: str, rows: str) -> None:
        self._keyring, self._offers, self._rows = keyring, briefing.offers, rows
        self._terms = f"tallies {replace(briefing, offers=())!r} {plan}".encode()
        self.group = {keyring.name, *(offer.name for offer in briefing.offers)}

    def add(self, call: Call, numbers: Ring) -> None:
        """Adds this site's masks to `numbers`, in place."""
        apply_keystreams(signed_masks(self._keyring.name, self._pair_keys, call), numbers)

    @cached_property
    def _pair_keys(self) -> dict[str, bytes]:
        """The key shared with each partner. Raises `RefusedError` unless all are genuine."""
        secrets = self._keyring.shared_secrets(self._offers)
        check_pair_keys(self.group - {self._keyring.name}, secrets, PARTNERS)
        if not secrets:
            raise RefusedError(PARTNERS, "it has no partner to mask with")
        self._keyring.partners.keep_for_tallies(self._rows, secrets)
        return {peer: derive(secret, self._terms) for peer, secret in secrets.items()}
