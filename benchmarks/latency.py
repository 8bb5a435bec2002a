"""A relay on loopback that delays each request, as a distant object store would."""

import asyncio
import random
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_SLOW, _SLOW_SHARE = 2.0, 0.01
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/")


@dataclass
class Relay:
    address: str = ""
    has_stragglers: bool = False
    requests: int = 0  # of those that are watched
    sent: int = 0  # in their answers
    other_requests: int = 0
    other_bytes: int = 0  # both ways


@contextmanager
def delayed(target: str, seconds: float = 0.05, watched: bytes = b"") -> Iterator[Relay]:
    """Requests are watched if their addresses contain `watched`."""
    relay, loop, choose = Relay(), asyncio.new_event_loop(), random.Random(0)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        port, is_watched = int(target.rpartition(":")[2]), False

        async def pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            nonlocal is_watched
            with suppress(OSError):
                while data := await source.read(1 << 20):
                    if source is reader and (request := _REQUEST.match(data)):
                        is_watched = watched in request[0]
                        relay.requests += is_watched
                        relay.other_requests += not is_watched
                        is_slow = relay.has_stragglers and choose.random() < _SLOW_SHARE
                        await asyncio.sleep(_SLOW if is_slow else seconds)
                    relay.sent += len(data) * (is_watched and source is not reader)
                    relay.other_bytes += len(data) * (not is_watched)
                    sink.write(data)
                    await sink.drain()
            sink.close()

        answers, requests = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(pass_on(reader, requests), pass_on(answers, writer))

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
