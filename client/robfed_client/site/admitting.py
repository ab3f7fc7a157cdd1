"""Decides whether a staying site runs an offered plan, and asks its operator where it must."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from robfed_client.kit import ClientKit
from robfed_client.privacy import approval
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.privacy.selections import SELECTIONS_FOLDER, Nearness, nearness
from robfed_client.runtime import state_folder
from robfed_client.site import history
from robfed_client.site.offers import OfferLine
from robfed_client.site.proposal import analysis_of, cover_of, plan_code, under_plan
from robfed_client.site.review import Review
from robfed_client.site.setup import SiteSetup
from robfed_client.site.steward import Steward
from robfed_common.errors import ToldError, explain
from robfed_common.protocol.cover import Cover
from robfed_common.protocol.messages import PlanOffer
from robfed_common.text import printable

log = logging.getLogger("robfed")

_UNAPPROVED = "plans", "its operator has not approved this plan"
# A study goes on without a site that declines a plan as such, but not with this one.
_TOO_NEAR = "overlap", "its operator has not approved rows so near those of an earlier run"
_UNUSABLE = "data", "it cannot use its rows under this plan, and its own log says why"


class Admission:
    """Admits plans by the site's policy. The `steward` decides on one that it does not cover.

    Meanwhile the coordinator hears, over the `line` if there is one, that approval is awaited.
    """

    def __init__(
        self, setup: SiteSetup, steward: Steward | None = None, line: OfferLine | None = None
    ) -> None:
        self._setup, self._steward, self._line = setup, steward or Steward(), line
        self._kit, self._out = setup.kit, setup.out

    def admit(self, offer: PlanOffer) -> ClientKit:
        """Returns the kit under the offered plan, with its rows read.

        Raises `RefusedError` unless the plan may run.
        """
        with refusing("policy", "it cannot read its policy"):
            own, vault = self._setup.policy()
        admit = self._admit_further_plan if offer.plan else self._admit_own_plan
        return admit(offer, own, vault)

    def _admit_own_plan(self, offer: PlanOffer, own: Policy, vault: Path) -> ClientKit:
        """Admits the kit's plan. To join with a kit is to consent to that."""
        with refusing("factory", "its operator has not named the kit's code"):
            settings = self._setup.own_plan()
        with refusing(*_UNUSABLE, tells=True):
            kit = self._setup.read(settings, own, vault)
            if near := self._nearness(offer, kit):
                self._have_heeded(offer, kit, near.caution(kit.min_count))
            elif own.ask_first and not self._steward.has_approved(offer.run, ""):
                self._have_approved(offer, Review(offer.run, "", kit, self._out, None, Cover()))
        return kit

    def _admit_further_plan(self, offer: PlanOffer, own: Policy, vault: Path) -> ClientKit:
        policy = approval.with_budget(own, self._kit)
        with refusing("format", "it cannot read this plan, and may need a newer robfed"):
            settings = under_plan(self._kit, offer.plan, self._setup.factory)
        approval.check_names(policy, self._kit, settings)
        code = plan_code(offer.plan)
        is_approved = any(
            self._has_approval(offer, policy, each) for each in (code, _heeded(offer))
        )
        if plan_code(analysis_of(offer.plan)) in policy.plans:
            is_approved |= approval.allows_batches(policy, self._kit, settings)
        is_allowed = is_approved or approval.is_covered(policy, self._kit, settings)
        if not is_allowed and approval.has_new_expressions(self._kit, settings):
            # No row is read first. An expression can be made to fail on one value, and the
            # coordinator sees whether, and when, the operator is asked.
            unread, cover = ClientKit(settings, {}, policy), cover_of(offer.plan)
            self._have_approved(offer, Review(offer.run, code, unread, self._out, None, cover))
            is_allowed = True
        # Whether the rows suit a plan says something about them, so only an allowed plan is told.
        with refusing(*(_UNUSABLE if is_allowed else _UNAPPROVED), tells=is_allowed):
            kit = self._setup.read(settings, own, vault)
            caution = approval.check_rows(self._kit, settings, kit.shards[settings.name])
            if near := self._nearness(offer, kit):
                caution = " ".join(filter(None, (caution, near.caution(kit.min_count))))
            if caution and near is Nearness.BY_LEVELS:
                self._have_heeded(offer, kit, caution)
            elif not is_allowed or (caution and not is_approved):
                review = Review(offer.run, code, kit, self._out, caution, cover_of(offer.plan))
                self._have_approved(
                    offer, review, _TOO_NEAR if is_allowed and near else _UNAPPROVED
                )
        return kit

    def _nearness(self, offer: PlanOffer, kit: ClientKit) -> Nearness:
        """Returns how near the rows are to an earlier run's, if an operator could allow that."""
        sets, folder = kit.row_sets(), (kit.vault or self._out) / SELECTIONS_FOLDER
        found = nearness(folder, sets, kit.min_count) if sets else Nearness.NONE
        if found and state_folder(self._setup.folder_of(offer, kit.settings), offer.run).exists():
            cause = "its rows are not those with which it began this run"
            raise ToldError(f"Put the earlier file back: {cause}.", cause)
        return Nearness.NONE if found is Nearness.BY_SELECTION else found  # `take_part` refuses it

    def _has_approval(self, offer: PlanOffer, policy: Policy, code: str) -> bool:
        return code in policy.plans or self._steward.has_approved(offer.run, code)

    def _have_heeded(self, offer: PlanOffer, kit: ClientKit, caution: str) -> None:
        """Asks the operator about a risk that an earlier approval of the plan could not know of."""
        if not self._has_approval(offer, kit.policy, code := _heeded(offer)):
            review = Review(offer.run, code, kit, self._out, caution, cover_of(offer.plan))
            self._have_approved(offer, review, _TOO_NEAR)

    def _have_approved(
        self, offer: PlanOffer, review: Review, refusal: tuple[str, str] = _UNAPPROVED
    ) -> None:
        """Asks the operator, and raises that `refusal` unless they approve."""
        key, reason = refusal
        reason += f"; the code for that is {review.code}" if review.code else ""
        if offer.has_ended and not self._setup.has_joined(offer.run):
            raise RefusedError(key, reason)  # it went ahead without this site
        line = None if offer.has_ended else self._line
        with line.awaiting_approval(offer) if line else nullcontext(lambda: False) as is_withdrawn:
            is_approved = self._steward.decide(review, is_withdrawn)
        if is_approved is None:
            raise LapsedError(key, reason)
        history.note(self._out, offer, "approved" if is_approved else "declined")
        if not is_approved:
            raise RefusedError(key, reason)


class LapsedError(RefusedError):
    """An error raised when a plan is withdrawn, or the site stopped, before a decision."""


def _heeded(offer: PlanOffer) -> str:
    """Returns the code that approves a plan in spite of a caution about an earlier run."""
    return f"{plan_code(offer.plan) if offer.plan else 'kit'}-despite-overlap"


@contextmanager
def refusing(key: str, reason: str, *, tells: bool = False) -> Iterator[None]:
    """Turns any failure into a refusal with this key and reason.

    The cause of a failure can quote the site's cells, so it goes only to the site's own log.
    With `tells`, a cause that is known to quote none takes the place of the reason.
    """
    try:
        yield
    except RefusedError:
        raise
    except Exception as error:
        log_failure(error)
        cause = error.cause if tells and isinstance(error, ToldError) else reason
        raise RefusedError(key, cause) from error


def log_failure(error: Exception) -> str:
    """Logs a failure and returns its text, made printable since it may quote the plan."""
    failure = explain(error) or f"Unexpected {type(error).__name__}: {error}"
    log.info("%s", text := printable(str(failure), 2000))
    return text
