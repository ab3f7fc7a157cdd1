"""A client bounds the size and the work of what it is asked, and fails with a message."""

import asyncio
import dataclasses
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from robfed.deployment.kits import client_kits
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from robfed_client.connection import Connection, FrameCache
from robfed_client.privacy.gate import Gate
from robfed_client.runtime import MAX_RUNS
from robfed_common.data.schema import Schema
from robfed_common.errors import ProtocolError, RobfedError, RunError
from robfed_common.protocol.briefing import Briefing, Slot
from robfed_common.protocol.messages import Call, Farewell
from robfed_common.training.operations.curvature import LineSlopes, NewtonDirection
from robfed_common.training.operations.first_order import LowerGradient
from robfed_common.wire import codec
from robfed_common.wire.channel import ADMITTED, SERVICE
from robfed_common.wire.v1 import federation_pb2 as pb
from support import samples
from support.harness import CLEANING, LOOPBACK, PATIENCE, tiny

NAME = "client-01"
MODEL, NONE = np.zeros(21), np.zeros(0)
BRIEFING = Briefing(
    "0123abcd", Schema(classes=("0", "1", "2"), matrix_width=6).model_dump_json(), 200, ()
)
TASKS = {
    "classify": (),
    "private": CLEANING,
    "shared": (*CLEANING, "task.outer=shared"),
    "regularization": ("task.kind=learn-regularization",),
}


def kit_for(folder, *overrides, port=1):
    config = tiny(folder, "clients.count=1", "network.max_message_mib=1", *overrides)
    roles = Roles.of(config.clients, config.seed)
    return client_kits(config, roles, build_dataset(config, roles), f"{LOOPBACK}:{port}")[NAME]


def attend(folder, script, *overrides, service=SERVICE, compression=None):
    """Runs a client against a server that sends it the script."""

    hellos = []

    def join(requests, context):
        hellos.append(next(requests))
        if hellos[1:]:  # the client has come back to say why it leaves
            return
        context.send_initial_metadata([(ADMITTED, NAME)])
        for item in script:
            yield item if isinstance(item, bytes) else codec.encode_for_client(item)
        list(requests)

    server = grpc.server(ThreadPoolExecutor(2), compression=compression)
    methods = {"Join": grpc.stream_stream_rpc_method_handler(join)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    kit = kit_for(folder, *overrides, port=server.add_insecure_port(f"{LOOPBACK}:0"))
    server.start()
    try:
        connection = Connection(
            kit.settings, None, Gate(kit.runtime(folder / "site")), FrameCache()
        )
        asyncio.run(asyncio.wait_for(connection.run(), PATIENCE))
    finally:
        server.stop(0)


def asking(request):
    return [BRIEFING, Call(2, 1, request)]


def briefing(**changes):
    return [dataclasses.replace(BRIEFING, **changes)]


SCRIPTS = {
    "a model of 100,000 float64": asking(LowerGradient(np.zeros(100_000), NONE)),
    "a model of 21 float32": asking(LowerGradient(MODEL.astype("f4"), NONE)),
    "4,000,000,000 iterations": asking(NewtonDirection(MODEL, NONE, 0.0, 4 * 10**9, 0.0)),
    "a damping of nan": asking(NewtonDirection(MODEL, NONE, np.nan, 1, 0.0)),
    "a steps of 100,000": asking(LineSlopes(MODEL, MODEL, np.ones(100_000))),
    "ahead of the briefing": asking(LowerGradient(MODEL, NONE))[1:],
    "not hexadecimal": briefing(run="../../elsewhere"),
    "a bad schema": briefing(schema=BRIEFING.schema.replace(":6", ":1000000000000")),
    "different runs": [briefing(run=f"{n:08x}")[0] for n in range(MAX_RUNS + 1)],
    "not a robfed message": [b"\xff" * 20],
    "protocol version 1": [codec.encode_for_client(BRIEFING) + b"\x08\x01"],
    "more than this model can need": [
        BRIEFING,
        pb.CoordinatorFrame(protocol=2, bytes_to_follow=2**40).SerializeToString(),
    ],
    "larger than max.*max_message_mib": [bytes(2 * 2**20)],
    r"ended the run: \\x1b\[2J\\n": [Farewell("\x1b[2J\n")],
}


@pytest.mark.parametrize("complaint", SCRIPTS)
def test_the_client_leaves_and_says_why(tmp_path, complaint):
    with pytest.raises(RunError, match=complaint):
        attend(tmp_path, SCRIPTS[complaint])
    assert not (tmp_path / "site").exists()


@pytest.mark.parametrize("slots", [(), (Slot(NAME, 0),)])
def test_a_vast_shared_x_is_refused_before_it_is_allocated(tmp_path, slots):
    with pytest.raises(RunError, match="shared x"):
        attend(tmp_path, briefing(total_rows=2**60, slots=slots), *TASKS["shared"])


def test_a_compressed_message_is_not_inflated(tmp_path):
    with pytest.raises(RunError, match="compressed message"):
        attend(tmp_path, [bytes(20 * 2**20)], compression=grpc.Compression.Gzip)


def test_a_server_of_another_protocol_is_not_dialled_for_ever(tmp_path):
    with pytest.raises(RunError, match="refused"):
        attend(tmp_path, [], service="robfed.v2.Federation")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", TASKS)
def test_any_request_gets_a_reply_or_a_refusal(tmp_path, task):
    """Requests of the right sizes, mostly, but for any task and with wild values."""
    kit, chance, fates = kit_for(tmp_path, *TASKS[task]), random.Random(0), Counter()
    runtime = kit.runtime(tmp_path / "site", write_ahead=False)
    (agreed,) = briefing(slots=(Slot(NAME, 3),) if task == "shared" else ())
    runtime.brief(agreed)
    sizes = {"outer": kit.settings.task.context(agreed, 0).dimensions.outer, "steps": 2}

    def vector(name):
        size = sizes.get(name, len(MODEL)) if chance.random() < 0.95 else chance.randrange(3)
        wild = chance.choice([1, 1, 1, 0, -1e30, 1e300, np.nan, np.inf])
        return np.array([wild * chance.gauss(0, 1) for _ in range(size)])

    for _ in range(600):
        kind = chance.choice(samples.REQUESTS)
        request = samples.request_of(
            kind, vector, lambda _: chance.choice([0, 1, 1, 3, 1e99, 1e300])
        )
        exchange, durable = (chance.choice([0, 1, 5, 9, 2**64 - 1]) for _ in range(2))
        try:
            reply = runtime.reply(Call(exchange, durable, request))
        except ProtocolError:
            fates["refused"] += 1
        else:
            fates[type(codec.decode_from_client(codec.encode_for_coordinator(reply))).__name__] += 1
    assert min(fates["refused"], fates["Answer"], fates["Overflow"]) > 10


def test_any_briefing_is_taken_or_refused(tmp_path):
    kit, chance, taken = kit_for(tmp_path), random.Random(0), 0
    schema = BRIEFING.schema.encode()
    for _ in range(500):
        at = chance.randrange(len(schema))
        changed = schema[:at] + bytes(chance.choices(b'0129"[]{},:e-', k=chance.randrange(4)))
        try:
            kit.runtime(tmp_path).brief(*briefing(schema=(changed + schema[at + 1 :]).decode()))
        except RobfedError:
            continue
        taken += 1
    assert taken < 100
