"""What ``hub`` and ``web`` share: say where they listen, and run until told to stop."""

import signal
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager

import trio

from . import output


async def serve(
    opening: AbstractAsyncContextManager[Iterable[str]], verb: str, as_json: bool
) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with opening as urls:
            for url in urls:
                if as_json:
                    output.json_line({"url": url})
                else:
                    output.line(f"{verb} on {url}")
            await anext(signals)
