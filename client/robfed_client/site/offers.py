"""How a staying site learns what the coordinator wants to run next, and says how it stands."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

import grpc
from google.protobuf.message import DecodeError

from robfed_client.connection import EXPLAIN_AFTER_SECONDS, REFUSALS
from robfed_client.settings import ClientSettings
from robfed_client.site.steward import Steward
from robfed_common.errors import ProtocolError, RunError
from robfed_common.protocol.column_kinds import MAX_LISTING_BYTES
from robfed_common.protocol.messages import MAX_OFFER_MIB, PlanOffer
from robfed_common.text import printable
from robfed_common.wire.channel import SERVICE, open_blocking_channel
from robfed_common.wire.diagnosis import certificate_fault, likely_cause
from robfed_common.wire.identity import Identity, date_fault
from robfed_common.wire.v1 import federation_pb2 as pb

log = logging.getLogger("robfed")

POLL_SECONDS = 0.2  # between calls, so that no coordinator can cause a busy loop
CALL_SECONDS = 20

_AWAITING = pb.SITE_STATE_AWAITING_APPROVAL


class OfferLine:
    """A context manager through which a site asks the coordinator for plans.

    `problem` says why the coordinator cannot be reached, if the last call failed.
    `owes_columns` is set from when the coordinator asks for the site's columns until they are sent.
    """

    def __init__(
        self, settings: ClientSettings, identity: Identity | None, steward: Steward
    ) -> None:
        self.problem: str | None = None
        self.owes_columns = False
        self._has_contact = False  # until it has, the site asks for an answer at once
        self._identity, self._steward = identity, steward
        self._settings, self._asked_at = settings, -float("inf")
        self._explain_at = time.monotonic() + EXPLAIN_AFTER_SECONDS
        network = settings.network.model_copy(update={"max_message_mib": MAX_OFFER_MIB})
        self._channel = open_blocking_channel(settings.coordinator, identity, network)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def ask(
        self, state: pb.SiteState, known: Iterable[PlanOffer], gives_up: Callable[[], bool]
    ) -> PlanOffer | None:
        """Makes one call, which the coordinator holds for a while unless it has a new offer.

        Returns None if no valid answer came. An offer with no `run` means that nothing is served.
        Raises `RunError` if asking again cannot help.
        """
        time.sleep(max(self._asked_at + POLL_SECONDS - time.monotonic(), 0))
        self._asked_at = time.monotonic()
        sessions = [offer.session[:64] for offer in known] or [""] * self._has_contact
        request, self._has_contact = pb.PlanRequest(state=state, known=sessions), False
        method: Any = self._channel.unary_unary(f"/{SERVICE}/GetPlan")
        call = method.future(request.SerializeToString(), timeout=CALL_SECONDS)
        try:
            while not gives_up():
                with suppress(grpc.FutureTimeoutError):
                    answer = call.result(timeout=0.2)
                    self.problem, self._has_contact = None, True
                    self._explain_at = time.monotonic() + EXPLAIN_AFTER_SECONDS
                    offer, self.owes_columns = _decode(answer)
                    return offer
        except ProtocolError as error:
            log.warning("The coordinator offers %s, which is ignored.", error)
        except grpc.RpcError as error:
            self._note_failure(error.code(), printable(error.details() or "", 1000))
        finally:
            call.cancel()
            if self.problem or self._has_contact:
                self._steward.note_contact(self.problem)
        return None

    @contextmanager
    def awaiting_approval(self, offer: PlanOffer) -> Iterator[Callable[[], bool]]:
        """Keeps the coordinator informed, and provides a test for the plan's withdrawal."""
        is_over = threading.Event()

        def announce() -> None:
            known = offer
            with suppress(RunError):  # the next call for a plan meets the same error
                while (known.run, known.plan) == (offer.run, offer.plan) and not is_over.is_set():
                    known = self.ask(_AWAITING, [known], is_over.is_set) or known
            is_over.set()

        (thread := threading.Thread(target=announce, daemon=True)).start()
        try:
            yield is_over.is_set
        finally:
            is_over.set()
            thread.join()

    def report(self, run: str) -> str:
        """Returns the pooled results of a finished run as JSON, or "" if none came."""
        method: Any = self._channel.unary_unary(f"/{SERVICE}/GetReport")
        with suppress(grpc.RpcError, DecodeError):
            answer = method(pb.ReportRequest(run=run).SerializeToString(), timeout=CALL_SECONDS)
            return pb.Report.FromString(answer).json
        return ""

    def send_columns(self, kinds: Mapping[str, str], problem: str) -> None:
        """Sends the site's columns, or the reason that it lists none."""
        columns = (pb.Column(name=name, kind=kind) for name, kind in kinds.items())
        listing, self.owes_columns = pb.ColumnList(columns=columns, problem=problem), False
        if listing.ByteSize() > MAX_LISTING_BYTES:
            listing = pb.ColumnList(problem="it has too many columns to list")
        method: Any = self._channel.unary_unary(f"/{SERVICE}/OfferColumns")
        with suppress(grpc.RpcError):  # the coordinator reports a list that does not come
            method(listing.SerializeToString(), timeout=CALL_SECONDS)

    def _note_failure(self, code: grpc.StatusCode, details: str) -> None:
        settings, where = self._settings, self._settings.coordinator
        if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
            message = "The coordinator offers a plan of over %d MiB, which is ignored."
            log.warning(message, MAX_OFFER_MIB)
            return
        if code in REFUSALS:
            raise RunError(f"The coordinator at {where} refused {settings.name}: {details}")
        if fault := certificate_fault(details, where) or date_fault(self._identity):
            raise RunError(fault)
        if code == grpc.StatusCode.UNAVAILABLE:
            cause = likely_cause(details, where, settings.network)
            self.problem = f"No coordinator is serving at {where}. If one should be: {cause}"
        if self.problem and time.monotonic() > self._explain_at:
            log.info("%s", self.problem)
            self._explain_at = float("inf")


def _decode(answer: bytes | None) -> tuple[PlanOffer, bool]:
    """Returns the offer, and whether the coordinator asks for the site's columns."""
    try:
        offer = pb.PlanOffer.FromString(answer or b"")
    except DecodeError as error:
        raise ProtocolError("bytes that are not a plan") from error
    if not re.fullmatch(r"([0-9a-f]{8,64})?", offer.run):  # the id becomes a folder's name
        raise ProtocolError("a run id that is not hexadecimal")
    return PlanOffer(offer.run, offer.plan, offer.session, offer.has_ended), offer.wants_columns
