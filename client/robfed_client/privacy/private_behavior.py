"""An honest site under differential privacy. It answers only what it can bound and pay for.

Nothing here may fail, or overflow, because of what some row holds: that would be an answer too.
"""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robfed_client.privacy.account import Account, Charge
from robfed_client.privacy.noise import release_key, with_noise
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.privacy.private_profile import private_profile
from robfed_client.privacy.secret import site_secret
from robfed_common.accounting import THRESHOLD_SHARE, cost_of, profile_share
from robfed_common.arrays import Arrays, Vector
from robfed_common.config.privacy import Privacy
from robfed_common.config.tables import TableSettings
from robfed_common.context import RunContext
from robfed_common.data.profile import Profile
from robfed_common.data.records import MISSING, Categorical, Records
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.messages import Answer, Call, Reply
from robfed_common.operations.lifecycle import Finish
from robfed_common.operations.private import PrivateGradient

log = logging.getLogger("robfed")


class PrivateBehavior:
    def __init__(
        self, rows: Records, tables: TableSettings, privacy: Privacy, policy: Policy, folder: Path
    ) -> None:
        assert privacy.epsilon is not None
        if tables.group is not None and rows.groups is None:
            raise InputError(f"{rows.origin} has no {tables.group!r}, so persons are not known.")
        account = policy.account or folder / "account.jsonl"
        self._rows, self._tables, self._min_count = rows, tables, policy.min_count
        self._account, self._secret = Account(account, policy), site_secret(account.parent)
        self._budget = cost_of(privacy.epsilon, privacy.delta)
        self._threshold_delta = THRESHOLD_SHARE * privacy.delta
        self._profile_share = profile_share(is_table=isinstance(rows.features, dict))
        self._runs: set[str] = set()  # new run ids buy no new budget

        if rows.groups is not None and (is_unknown := rows.groups.codes == MISSING).any():
            log.warning("%s rows have no %r, and are left out.", is_unknown.sum(), tables.group)
            self._rows = rows = rows.take(np.flatnonzero(~is_unknown))
        persons = np.arange(len(rows)) if rows.groups is None else rows.groups.codes
        _, firsts, places, visits = np.unique(persons, True, True, True)
        self._weights = 1 / visits[places]  # so that a person's rows together count as one
        self.profile = private_profile(
            rows.take(firsts), tables, self._profile_noise, self._threshold_delta, policy.min_count
        )

    def describe(self) -> Profile:
        """A run that the account has no room for is refused now, not halfway."""
        if not self._account.has_paid(self._profile_charge):
            self._account.check_room(self._budget, self._threshold_delta)
        self._account.charge(self._profile_charge, (), np.inf)
        return self.profile

    def prepare(self, context: RunContext) -> Arrays:
        self._account.charge(self._profile_charge, (), np.inf)  # its count of rows is used below
        assert isinstance(self._rows.labels, Categorical)
        labels = self._rows.labels.matched(context.schema.classes, f"{self._rows.origin}: label")
        features = context.schema.encode_features(self._rows, np.float64)
        self._context, self._encoded = context, Rows(features, labels.clip(0))
        self._counted = self._weights * (labels != MISSING)  # a class that was not agreed
        self._runs.add(context.briefing.run)
        return {}

    def answer(self, call: Call, state: Arrays) -> tuple[Sequence[Reply], Arrays]:
        request, context = call.request, self._context
        if isinstance(request, Finish):
            return [Answer(())], state
        if not isinstance(request, PrivateGradient):
            raise RefusedError("epsilon", f"{type(request).__name__} has no bounded sensitivity")
        total = request.clipped_sum(context.problem, self._encoded, self._counted)
        model = hashlib.sha256(request.model.tobytes()).hexdigest()
        cost = request.share * self._budget
        asked = context.briefing, context.task, self._tables, model, request.clip, cost
        key = release_key(self._secret, repr(asked), total)
        charge = Charge(hashlib.sha256(key).hexdigest(), context.briefing.run, cost)
        self._account.charge(charge, self._runs, (1 - self._profile_share) * self._budget)
        mean = with_noise(total, request.clip / cost**0.5, key) / self.profile.rows
        gradient = request.as_gradient(context.problem, mean).astype(context.dimensions.dtype)
        return [Answer((gradient,))], state

    def delay(self, call: Call) -> float:
        return 0.0

    def _profile_noise(self, question: str, counts: Vector, bound: float) -> tuple[Vector, float]:
        cost = self._profile_share * self._budget
        # With the kit's settings, or equal noise would show that a setting has changed no count.
        classes = getattr(self._rows.labels, "values", None)
        asked = question, classes, self._tables, cost, self._threshold_delta
        key = release_key(self._secret, repr(asked), counts)
        self._profile_charge = Charge(
            hashlib.sha256(key).hexdigest(), "", cost, self._threshold_delta
        )
        return with_noise(counts, bound / cost**0.5, key), bound / cost**0.5
