"""A relay on loopback that delays each request, as a distant object store would."""

import asyncio
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_USUAL, _SLOW, _SLOW_SHARE = 0.05, 2.0, 0.01


@dataclass
class Relay:
    address: str = ""
    has_stragglers: bool = False
    requests: int = 0
    sent: int = 0


@contextmanager
def delayed(target: str) -> Iterator[Relay]:
    relay, loop, choose = Relay(), asyncio.new_event_loop(), random.Random(0)

    async def pass_on(
        source: asyncio.StreamReader, sink: asyncio.StreamWriter, is_up: bool
    ) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 20):
                if is_up and data.startswith((b"GET ", b"HEAD ")):
                    relay.requests += 1
                    is_slow = relay.has_stragglers and choose.random() < _SLOW_SHARE
                    await asyncio.sleep(_SLOW if is_slow else _USUAL)
                relay.sent += 0 if is_up else len(data)
                sink.write(data)
                await sink.drain()
        sink.close()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        port = int(target.rpartition(":")[2])
        answers, requests = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(pass_on(reader, requests, True), pass_on(answers, writer, False))

    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024))
    relay.address = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield relay
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        for task in (pending := asyncio.all_tasks(loop)):
            task.cancel()
        if pending:
            loop.run_until_complete(asyncio.wait(pending))
