"""gRPC options and credentials, the same for coordinator, client and operator."""

import grpc

from robfed_common.wire.identity import Identity
from robfed_common.wire.proxy import proxy_address
from robfed_common.wire.settings import NetworkSettings

SERVICE = "robfed.v1.Federation"

# Keys of a Join stream's metadata: a header that names the client, and a trailer with a Farewell.
ADMITTED, FAREWELL = "robfed-admitted", "robfed-farewell-bin"
# A header with the most rounds that the run can take.
ROUNDS = "robfed-rounds"
# A trailer for a caller whose name is taken: the coordinator's keepalive, in whole seconds.
KEEPALIVE = "robfed-keepalive"

# However often a client pings, it waits this long for the answer.
SHORTEST_PING_TIMEOUT = 5

# The coordinator closes a connection that spends this long in its handshake, or with no call.
HANDSHAKE_SECONDS, IDLE_SECONDS = 20, 10

# A connection keeps its read buffer between replies. From `CROWD` members on, the buffers would
# take more memory than the replies, so they are kept small.
CROWD, CROWD_READ_BYTES = 500, 8192

Options = list[tuple[str, int]]


def open_channel(
    target: str, identity: Identity | None, network: NetworkSettings
) -> grpc.aio.Channel:
    """Opens a channel with mutual TLS, or an insecure one if there is no identity."""
    options = _client_options(network)
    if identity is None:
        return grpc.aio.insecure_channel(target, options)
    return grpc.aio.secure_channel(target, identity.for_channel(), options)


def open_blocking_channel(
    target: str, identity: Identity | None, network: NetworkSettings
) -> grpc.Channel:
    """Opens the same for callers that have no event loop, or one that is not theirs."""
    options = _client_options(network)
    if identity is None:
        return grpc.insecure_channel(target, options)
    return grpc.secure_channel(target, identity.for_channel(), options)


def _client_options(network: NetworkSettings) -> list[tuple[str, int | str]]:
    proxy = proxy_address() if network.use_proxy else None
    return [
        *_shared_options(network, max(2 * network.keepalive, SHORTEST_PING_TIMEOUT)),
        ("grpc.enable_http_proxy", int(bool(proxy))),  # else http_proxy captures loopback
        *([("grpc.http_proxy", proxy)] if proxy else []),
        ("grpc.use_local_subchannel_pool", 1),  # one connection for each identity in a process
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 2000),
        ("grpc.enable_retries", 0),  # retries would keep a copy of what is sent
    ]


def server_options(network: NetworkSettings, max_connections: int, members: int) -> Options:
    read_sizes = ("read_chunk_size", "max_read_chunk_size", "max_read_buffer_size")
    small_reads = [(f"grpc.experimental.tcp_{size}", CROWD_READ_BYTES) for size in read_sizes]
    return [
        *(small_reads if members >= CROWD else ()),
        *_shared_options(network, 2 * network.keepalive),
        ("grpc.so_reuseport", 0),  # else two coordinators could share a port unnoticed
        ("grpc.max_concurrent_streams", 1),
        ("grpc.max_allowed_incoming_connections", min(max_connections, 2**31 - 2)),
        ("grpc.server_handshake_timeout_ms", int(1000 * HANDSHAKE_SECONDS)),
        ("grpc.max_connection_idle_ms", int(1000 * IDLE_SECONDS)),
        ("grpc.http2.min_ping_interval_without_data_ms", 50),  # any kit's keepalive is longer
    ]


def _shared_options(network: NetworkSettings, ping_timeout: float) -> Options:
    interval, timeout = (
        int(min(1000 * each, 2**31 - 1)) for each in (network.keepalive, ping_timeout)
    )
    return [
        ("grpc.max_receive_message_length", network.max_message_mib * 2**20),
        # No compression, so no decompression bombs.
        ("grpc.compression_enabled_algorithms_bitset", 1),
        ("grpc.enable_channelz", 0),
        ("grpc.keepalive_time_ms", interval),
        ("grpc.keepalive_timeout_ms", timeout),
        ("grpc.http2.ping_timeout_ms", timeout),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.keepalive_permit_without_calls", 1),
    ]
