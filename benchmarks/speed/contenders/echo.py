"""A lower bound: `grpc.aio` carrying raw bytes out and back, with one stream for each client.

Usage: echo PEM_FOLDER plain|tls|mutual|tuned CLIENTS FLOATS

`tuned` is mutual TLS with robfed's event loop, and its settings for the allocator and scheduler.
"""

import asyncio
import subprocess
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import grpc
from benchmarks.speed.contenders.turns import Turns

from robfed.processes.scheduling import yield_on_waking

OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


async def serve(pems: Path, security: str, clients: int, floats: int) -> None:
    streams: asyncio.Queue[Any] = asyncio.Queue()

    async def hold(_: object, context: Any) -> None:
        streams.put_nowait(context)
        await asyncio.Event().wait()

    async def exchange(stream: Any) -> bytes:
        await stream.write(payload)
        return await stream.read()

    server = grpc.aio.server(options=OPTIONS)
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(hold)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bare", methods)])
    if security == "plain":
        port = server.add_insecure_port("127.0.0.1:0")
    else:
        authority, key, certificate = read(pems)
        credentials = grpc.ssl_server_credentials(
            [(key, certificate)], authority, require_client_auth=security != "tls"
        )
        port = server.add_secure_port("127.0.0.1:0", credentials)
    await server.start()
    for _ in range(clients):
        subprocess.Popen([sys.executable, "-m", __spec__.name, pems, security, f"127.0.0.1:{port}"])

    joined = [await streams.get() for _ in range(clients)]
    payload, turns = b"\x01" * (4 * floats), Turns()
    while True:
        await asyncio.gather(*map(exchange, joined))
        turns.tick()


async def echo(pems: Path, security: str, target: str) -> None:
    if security == "plain":
        channel = grpc.aio.insecure_channel(target, OPTIONS)
    else:
        credentials = grpc.ssl_channel_credentials(*read(pems)[: 1 if security == "tls" else 3])
        channel = grpc.aio.secure_channel(target, credentials, OPTIONS)
    stream = channel.stream_stream("/bare/Echo")()
    while (payload := await stream.read()) is not grpc.aio.EOF:
        await stream.write(payload)


def read(pems: Path) -> list[bytes]:
    return [(pems / name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem")]


def run(work: Coroutine[Any, Any, None], security: str) -> None:
    if security != "tuned":
        return asyncio.run(work)
    import uvloop

    from robfed_common.wire.allocator import recycle_memory

    recycle_memory()
    return uvloop.run(work)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [pems, security, clients, floats]:
            run(serve(Path(pems), security, int(clients), int(floats)), security)
        case [pems, security, target]:
            if security == "tuned":
                yield_on_waking()
            run(echo(Path(pems), security, target), security)
