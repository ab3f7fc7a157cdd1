"""An honest site under differential privacy. It answers only what it can bound and pay for.

Nothing here may fail, or overflow, because of what some row holds: that would be an answer too.
"""

import hashlib
import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robfed_client.privacy.account import Account, Charge, Step
from robfed_client.privacy.noise import release_key, with_noise
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.privacy.private_profile import private_profile, profile_refusal
from robfed_client.privacy.questions import (
    briefing_term,
    charge_term,
    question,
    reading_term,
    task_term,
)
from robfed_client.privacy.sampling import poisson_sample, training_seed
from robfed_client.privacy.secret import site_secret
from robfed_client.settings import ClientSettings
from robfed_common.arrays import Arrays, Vector
from robfed_common.data.digest import digest
from robfed_common.data.items import Items
from robfed_common.data.profile import Profile
from robfed_common.data.records import MISSING, Categorical, Records
from robfed_common.data.rows import Rows
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError
from robfed_common.privacy.accounting import (
    TAIL_SHARE,
    THRESHOLD_SHARE,
    cost_of,
    cost_with_sampling,
    noise_multiplier,
    profile_share,
)
from robfed_common.privacy.clipping import clipped_sum, clipping_fault, with_ridge
from robfed_common.privacy.operations import PrivateGradient, SampledGradient
from robfed_common.protocol.messages import Answer, Call, Reply
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.operations import Finish
from robfed_common.training.context import TrainingContext

log = logging.getLogger("robfed")


class PrivateBehavior:
    """An honest client that answers only with clipped, noisy sums, and charges its account.

    `folder` holds the site's secret and, unless the policy names another place, its account.
    """

    def __init__(
        self, rows: Records, settings: ClientSettings, policy: Policy, folder: Path
    ) -> None:
        tables, privacy = settings.data, settings.privacy
        assert privacy.epsilon is not None
        if tables.group is not None and rows.groups is None:
            raise InputError(f"{rows.origin} has no {tables.group!r}, so persons are not known.")
        if isinstance(rows.features, Items):  # no digest covers them, and `collate` may mix them
            raise RefusedError("epsilon", "differential privacy takes no task.dataset")
        if not isinstance(rows.labels, Categorical):
            raise RefusedError("epsilon", "differential privacy is for labels that are classes")
        account = policy.account or folder / "account.jsonl"
        self._rows, self._policy = rows, policy
        withholds = max(settings.min_count, policy.min_count) > 1
        self._reading = reading_term(tables, withholds=withholds)
        self._account, self._secret = Account(account, policy), site_secret(folder)
        self._budget = cost_of(privacy.epsilon, privacy.delta)
        self._sampled_budget = cost_with_sampling(privacy.epsilon, privacy.delta)
        self._threshold_delta = THRESHOLD_SHARE * privacy.delta
        self._tail_delta = TAIL_SHARE * privacy.delta
        self._profile_share = profile_share(is_table=isinstance(rows.features, dict))
        # All these runs share one budget, so a new run id gains nothing.
        self._runs: set[str] = set()

        if rows.groups is not None and (is_unknown := rows.groups.codes == MISSING).any():
            log.warning("%s rows have no %r, and are left out.", is_unknown.sum(), tables.group)
            self._rows = rows = rows.take(np.flatnonzero(~is_unknown))
        persons = np.arange(len(rows)) if rows.groups is None else rows.groups.codes
        _, firsts, self._persons, visits = np.unique(persons, True, True, True)
        self._weights = 1 / visits[self._persons]  # so that a person's rows together count as one
        # Now, and not in some reply, whose time it would make depend on the rows.
        self._rows_digest = digest(Shard(rows)) + _name(self._persons.tobytes())
        self.profile = private_profile(
            rows.take(firsts), tables, self._profile_noise, self._threshold_delta, policy.min_count
        )

    def describe(self) -> Profile:
        """Charges for the noisy profile, and returns it.

        A run that the account has no room for is refused now, not halfway.
        """
        if not self._account.has_paid(self._profile_charge):
            self._account.check_room(self._budget, self._threshold_delta)
        self._pay_for_profile()
        return self.profile

    def prepare(self, task: Task, context: RunContext) -> Arrays:
        assert isinstance(context, TrainingContext)  # no other task has a bounded sensitivity
        self._asked = briefing_term(context), task_term(task), repr(context.seed), self._reading
        # The profile's row count is used in every reply.
        self._pay_for_profile()
        assert isinstance(self._rows.labels, Categorical)
        labels = self._rows.labels.matched(context.schema.classes, f"{self._rows.origin}: label")
        agreed = self._rows.settled(context.schema.numeric_keys)
        # The noisy count chooses between dense and sparse, or a reply's time would tell the true.
        features = context.schema.encode_features(agreed, np.float64, self.profile.rows)
        self._context, self._encoded = context, Rows(features, labels.clip(0))
        # Rows of a class that was not agreed count as zero.
        self._counted = self._weights * (labels != MISSING)
        self._runs.add(context.briefing.run)
        self._fault = clipping_fault(context)
        return {}

    def answer(self, call: Call, state: Arrays) -> tuple[Sequence[Reply], Arrays]:
        request = call.request
        if isinstance(request, Finish):
            return [Answer(())], state
        if not isinstance(request, PrivateGradient | SampledGradient):
            raise RefusedError("epsilon", f"{type(request).__name__} has no bounded sensitivity")
        if self._fault:
            raise RefusedError("epsilon", self._fault)
        if isinstance(request, PrivateGradient):
            return [Answer((self._gradient(request, self._whole_mean(request)),))], state
        gradient = self._gradient(request, self._sampled_mean(request))
        vectors, state = request.with_momentum(gradient, state)
        return [Answer(tuple(vectors))], state

    def delay(self, call: Call) -> float:
        return 0.0

    def _pay_for_profile(self) -> None:
        """Charges for the profile, and only then refuses by what it says. A refusal tells too."""
        self._account.charge(self._profile_charge, (), np.inf)
        if refusal := profile_refusal(self.profile, self._policy):
            raise refusal

    def _whole_mean(self, request: PrivateGradient) -> Vector:
        context, cost = self._context, request.share * self._budget
        asked = self._question(request, repr(cost))
        # A loss's own random draws, such as dropout, depend on a row's position. If they were
        # known, one row could change the other rows' gradients. So their seed is secret.
        draws = release_key(self._secret, f"draws {self._rows_digest} {asked}", np.zeros(0))
        rows, weights = replace(self._encoded, seed=training_seed(draws)), self._counted
        total = clipped_sum(context.problem, request.model, rows, request.clip, weights)
        key = release_key(self._secret, asked, total)
        charge = Charge(_name(key), context.briefing.run, cost)
        self._account.charge(charge, self._runs, (1 - self._profile_share) * self._budget)
        return with_noise(total, request.clip / cost**0.5, key) / self.profile.rows

    def _sampled_mean(self, request: SampledGradient) -> Vector:
        """Returns the noisy mean of the clipped gradients of a secret Poisson sample.

        The sample's key depends on all the rows, drawn or not. Otherwise a reply that stayed the
        same would show that a changed row was not in the sample.
        """
        # The rate comes from the noisy count. It is rounded, so that similar sites in one process
        # calibrate their noise once.
        rate = min(float(f"{request.batch_size / self.profile.rows:.2g}"), 1.0)
        payment = self._pay_ahead(rate, request.steps)
        noise = noise_multiplier(rate, request.steps, payment.cost, payment.delta)
        # A sample may be used for one sum only. Other code, or a GPU's order of additions, may give
        # another sum, and then a new sample is drawn.
        for attempt in itertools.count():
            more = charge_term(payment), repr(self._rows_digest), repr(attempt)
            sample_key = release_key(self._secret, self._question(request, *more), np.zeros(0))
            total = self._sampled_sum(request, rate, sample_key)
            key = release_key(sample_key, "noise", total)
            step = Step(_name(sample_key), _name(key), payment.release)
            if self._account.take_step(step, request.steps):
                break
        return with_noise(total, noise * request.clip, key) / (rate * self.profile.rows)

    def _pay_ahead(self, rate: float, steps: int) -> Charge:
        """Charges all the steps in advance, with all that the profile has left of the budget.

        Nothing is left over, so the number of steps cannot change later.
        """
        run, cost = self._context.briefing.run, self._sampled_budget - self._profile_charge.cost
        terms = repr((run, rate, steps, cost, self._tail_delta))
        payment = Charge(_name(terms.encode()), run, cost, self._tail_delta)
        self._account.charge(payment, self._runs, cost)
        return payment

    def _sampled_sum(self, request: SampledGradient, rate: float, key: bytes) -> Vector:
        drawn, whole = poisson_sample(self._persons, rate, key), self._encoded
        rows = Rows(whole.features[drawn], whole.labels[drawn], seed=training_seed(key))
        weights = self._counted[drawn]
        return clipped_sum(self._context.problem, request.model, rows, request.clip, weights)

    def _gradient(self, request: PrivateGradient | SampledGradient, mean: Vector) -> Vector:
        gradient = with_ridge(self._context.problem, request.model, mean)
        return gradient.astype(self._context.dimensions.dtype)

    def _question(self, request: PrivateGradient | SampledGradient, *more: str) -> str:
        """Returns text that spells out every input of a sum that a coordinator or a kit chooses."""
        model = _name(request.model.tobytes())
        return question(*self._asked, repr(model), repr(request.clip), *more)

    def _profile_noise(
        self, columns: str, counts: Vector, further: Vector, bound: float
    ) -> tuple[Vector, float]:
        cost = self._profile_share * self._budget
        # The key includes the kit's settings. Otherwise equal noise would show that a setting had
        # changed no count.
        classes = getattr(self._rows.labels, "values", None)
        terms = repr(columns), repr(classes), self._reading, repr(cost), repr(self._threshold_delta)
        # Further counts that are all 0 stay out of the key, which accounts of format 1 hold.
        answer = np.concatenate([counts, further]) if further.any() else counts
        key = release_key(self._secret, question(*terms), answer)
        self._profile_charge = Charge(_name(key), "", cost, self._threshold_delta)
        deviation, other_key = bound / cost**0.5, release_key(key, "further", further)
        noisy = with_noise(counts, deviation, key), with_noise(further, deviation, other_key)
        return np.concatenate(noisy), deviation


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
