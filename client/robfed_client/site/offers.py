"""How a staying site learns what the coordinator wants to run next."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from robfed_client.connection import EXPLAIN_AFTER_SECONDS, REFUSALS
from robfed_client.settings import ClientSettings
from robfed_common.errors import ProtocolError, RunError
from robfed_common.protocol.messages import MAX_OFFER_MIB, PlanOffer
from robfed_common.text import printable
from robfed_common.wire.channel import SERVICE, open_channel
from robfed_common.wire.diagnosis import certificate_fault, likely_cause
from robfed_common.wire.identity import Identity, date_fault
from robfed_common.wire.v1 import federation_pb2 as pb

log = logging.getLogger("robfed")

POLL_SECONDS = 0.5
CALL_SECONDS = 20


async def next_offer(
    settings: ClientSettings, identity: Identity | None, is_settled: Callable[[PlanOffer], bool]
) -> PlanOffer:
    """Polls the coordinator, with no time limit, and returns the first offer that is not settled.

    After a loss of contact, an offer that was settled counts as new again.
    """
    where, began, was_away = settings.coordinator, time.monotonic(), False
    network = settings.network.model_copy(update={"max_message_mib": MAX_OFFER_MIB})
    async with open_channel(where, identity, network) as channel:
        ask: Any = channel.unary_unary(f"/{SERVICE}/GetPlan")
        while True:
            # Sleep first, so that no coordinator can cause a busy loop.
            await asyncio.sleep(POLL_SECONDS)
            try:
                offer = _decode(await ask(b"", timeout=CALL_SECONDS))
            except ProtocolError as error:
                log.warning("The coordinator offers %s, which is ignored.", error)
            except grpc.aio.AioRpcError as error:
                details = printable(error.details() or "", 1000)
                _check_failure(error.code(), details, settings)
                if fault := date_fault(identity):
                    raise RunError(fault) from error
                was_away |= error.code() == grpc.StatusCode.UNAVAILABLE
                if time.monotonic() - began > EXPLAIN_AFTER_SECONDS:
                    cause, began = likely_cause(details, where, network), float("inf")
                    log.info("No coordinator is serving at %s. If one should be: %s", where, cause)
            else:
                if was_away or not is_settled(offer):
                    return offer


def _decode(answer: bytes | None) -> PlanOffer:
    try:
        offer = pb.PlanOffer.FromString(answer or b"")
    except DecodeError as error:
        raise ProtocolError("bytes that are not a plan") from error
    if not re.fullmatch(r"[0-9a-f]{8,64}", offer.run):  # the id becomes a folder's name
        raise ProtocolError("a run id that is not hexadecimal")
    return PlanOffer(offer.run, offer.plan, offer.session)


def _check_failure(code: grpc.StatusCode, details: str, settings: ClientSettings) -> None:
    """Raises if waiting cannot help."""
    where = settings.coordinator
    if code in REFUSALS and code != grpc.StatusCode.RESOURCE_EXHAUSTED:
        raise RunError(f"The coordinator at {where} refused {settings.name}: {details}")
    if fault := certificate_fault(details, where):
        raise RunError(fault)
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        log.warning(
            "The coordinator offers a plan of over %d MiB, which is ignored.", MAX_OFFER_MIB
        )
