"""A slow link on loopback: it holds bytes back for half the round trip, and meters them out.

Usage: relay PORT TARGET_PORT ROUND_TRIP_SECONDS MEGABITS_PER_SECOND
"""

import asyncio
import sys
import time
from contextlib import closing

port, target = map(int, sys.argv[1:3])
round_trip, megabits = map(float, sys.argv[3:])


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def send() -> None:
        chunk, free_at = b"open", 0.0
        while chunk:
            chunk = await reader.read(2**18)
            free_at = max(free_at, time.monotonic()) + 8e-6 * len(chunk) / megabits
            in_flight.put_nowait((free_at + round_trip / 2, chunk))

    async def deliver() -> None:
        while (parcel := await in_flight.get())[1]:
            await asyncio.sleep(parcel[0] - time.monotonic())
            writer.write(parcel[1])
        writer.close()

    await asyncio.gather(send(), deliver())


async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


async def main() -> None:
    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


asyncio.run(main())
