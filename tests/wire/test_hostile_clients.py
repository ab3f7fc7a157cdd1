"""A member with a valid kit and bad intentions, against a real coordinator."""

import random
from contextlib import suppress
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
from grpc import StatusCode

from robfed_common.data.profile import Profile
from robfed_common.protocol import messages
from robfed_common.protocol.briefing import Briefing
from robfed_common.tasks.operations import Describe
from robfed_common.wire import codec
from robfed_common.wire.channel import ADMITTED, SERVICE
from robfed_common.wire.v1 import federation_pb2 as pb
from support import samples
from support.harness import (
    FEDSGD,
    PATIENCE,
    Commands,
    Federation,
    events,
    finish,
    summary,
    tiny,
    wait_for,
)
from support.rogue import ROGUE, Rogue

MIB = 2**20
LIMIT_MIB = 8
MODEL = 21
ROWS = Profile(30, 0, ("0", "1", "2"), (10, 10, 10), 6, ())


class Siege(Rogue):
    """Against a coordinator process that is still waiting for the honest member."""

    def peak_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def is_up(self):
        with self.channel() as channel:
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            return check(b"", wait_for_ready=True, timeout=PATIENCE) == b"\x08\x01"  # SERVING

    def is_quiet(self):
        with suppress(grpc.RpcError), self.channel() as channel:
            answer = channel.unary_unary(f"/{SERVICE}/GetStatus")(b"", timeout=PATIENCE)
            return not pb.Status.FromString(answer).clients[0].connected
        return False


@pytest.fixture(scope="module")
def besieged(tmp_path_factory):
    if not psutil.LINUX:
        pytest.skip("reads the peak of memory from /proc")
    folder = tmp_path_factory.mktemp("siege")
    limits = (f"network.max_message_mib={LIMIT_MIB}", "network.join_wait=3000")
    unthrottled = "network.calls_per_second=1e6"  # so that every assault reaches its target
    federation = Federation(tiny(folder, "clients.count=2", *limits, unthrottled), folder)
    siege, robfed = Siege(federation), Commands(folder)
    siege.process = robfed("serve", federation.home, "--out", federation.out)
    try:
        assert siege.is_up()
        yield siege, siege.peak_mib()
        assert "Traceback" not in siege.process.said()
    finally:
        robfed.end()


@pytest.fixture
def siege(besieged):
    """After each assault the coordinator must be up, having never held much more memory."""
    siege, peak_before = besieged
    yield siege
    wait_for(siege.is_quiet)
    print(f"peak memory: {peak_before:.0f} MiB at the start, {siege.peak_mib():.0f} MiB by now")
    assert siege.is_up()
    assert siege.peak_mib() - peak_before < 12 * LIMIT_MIB


def test_a_wrong_protocol_version_is_refused_with_both_versions(siege):
    hello = pb.ClientFrame.FromString(siege.hello)
    hello.protocol = 1
    code, details = siege.refusal(hello.SerializeToString())
    assert code == StatusCode.FAILED_PRECONDITION
    assert "protocol version 1, where version 2 is spoken; install the same release" in details


def test_a_kit_for_another_task_is_refused(siege):
    code, details = siege.refusal(codec.encode_for_coordinator(messages.Hello(ROGUE, "other")))
    assert code == StatusCode.FAILED_PRECONDITION
    assert "[task] differs" in details


def test_a_flood_of_unasked_replies_is_never_read(siege):
    sent = []

    def flood():
        yield siege.hello
        for _ in range(1000):
            yield bytes(MIB)
            sent.append(MIB)

    with siege.channel() as channel:
        stream = siege.join(channel, flood())
        assert ADMITTED in dict(stream.initial_metadata())
        with pytest.raises(grpc.FutureTimeoutError):
            stream.result(timeout=2)
    assert len(sent) < 50


def test_an_oversize_message_is_not_buffered(siege):
    assert siege.refusal(bytes(200 * MIB))[0] in (StatusCode.RESOURCE_EXHAUSTED, StatusCode.ABORTED)


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_a_compressed_message_is_not_inflated(siege, compression):
    assert siege.refusal(siege.hello, compression=compression)[0] == StatusCode.UNIMPLEMENTED
    assert siege.refusal(bytes(110 * MIB), compression=compression)[0] == StatusCode.UNIMPLEMENTED


@pytest.mark.parametrize(
    "method",
    [f"/{SERVICE}/Join", f"/{SERVICE}/GetStatus", "/grpc.health.v1.Health/Watch", "/no/Such"],
)
def test_large_requests_on_many_connections_are_not_held_together(siege, method):
    channels, request = [siege.channel() for _ in range(24)], bytes((LIMIT_MIB - 1) * MIB)
    try:
        finish(*map(grpc.channel_ready_future, channels))
        calls = [each.stream_stream(method)(iter([request]), PATIENCE) for each in channels]
        assert all(call.code() != StatusCode.OK for call in calls)
    finally:
        for channel in channels:
            channel.close()


def test_garbled_openings_are_refused_and_do_not_fill_the_log(siege):
    chance, frames = random.Random(0), [*map(codec.encode_for_coordinator, samples.from_client())]
    logged = len(events(siege.federation.out, "refused"))
    with siege.channel() as channel:
        codes = {siege.join(channel, [samples.garbled(frames, chance)]).code() for _ in range(300)}
        for _ in range(50):
            with suppress(grpc.RpcError):
                channel.unary_unary(f"/{SERVICE}/GetStatus")(chance.randbytes(9), PATIENCE)
    assert codes <= {StatusCode.FAILED_PRECONDITION, StatusCode.PERMISSION_DENIED}
    assert len(events(siege.federation.out, "refused")) - logged < 30


GOOD = codec.encode_for_coordinator(messages.Answer((np.zeros(MODEL),)))
PADDED = pb.ClientFrame.FromString(GOOD)
PADDED.numbers += bytes(MIB)

BAD_REPLIES = {
    "oversize reply": PADDED.SerializeToString(),
    "not a robfed message": b"\xff" * 20,
    "cut short": GOOD[:50],
    "protocol version 7": GOOD + b"\x08\x07",
    "Profile out of turn": codec.encode_for_coordinator(ROWS),
    "in float32": codec.encode_for_coordinator(messages.Answer((np.zeros(MODEL, "f4"),))),
    "2 vectors": codec.encode_for_coordinator(messages.Answer(2 * (np.zeros(MODEL),))),
}


@pytest.mark.parametrize("complaint", BAD_REPLIES)
def test_a_bad_reply_in_mid_run_costs_only_its_sender(tmp_path, complaint):
    federation = Federation(tiny(tmp_path, *FEDSGD, "clients.count=2", "rounds=3"), tmp_path)
    running = federation.serve(), federation.join("client-02")
    with Rogue(federation).admitted() as (send, inbox):
        assert isinstance(next(inbox).request, Describe)
        send(codec.encode_for_coordinator(ROWS))
        assert isinstance(next(inbox), Briefing)
        assert next(inbox).exchange == 2
        send(BAD_REPLIES[complaint])
        assert list(inbox) == [messages.Farewell("")]  # and no further model
    finish(*running)
    rogue, honest = summary(federation.out)["clients"]
    assert (rogue["status"], honest["status"]) == ("excluded", "ok")
    assert complaint in rogue["reason"]


@pytest.mark.slow
def test_a_reply_over_the_message_limit_breaks_only_its_own_stream(tmp_path):
    limits = ("network.max_message_mib=1", "network.deadline=3", "network.quorum=1")
    config = tiny(tmp_path, *FEDSGD, "clients.count=2", "rounds=3", *limits)
    federation = Federation(config, tmp_path)
    running = federation.serve(), federation.join("client-02")
    with Rogue(federation).admitted() as (send, inbox):
        next(inbox)
        send(bytes(2 * MIB))
        with pytest.raises(grpc.RpcError, match="larger than max"):
            next(inbox)
    finish(*running)
    assert [client["status"] for client in summary(federation.out)["clients"]] == ["lost", "ok"]
