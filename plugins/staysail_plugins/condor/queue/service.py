"""Publishes a mirror."""

import trio

import staysail

from .follower import Offload, Source, absorb
from .objects import JobServer
from .records import Parser


async def serve_queue(
    agent: staysail.Agent, offload: Offload, path: str, server: JobServer, *, interval: float = 1.0
) -> None:
    """Follow the file into the server's mirror, and publish the objects, until cancelled.

        mirror = Mirror()
        server = JobServer(mirror, name="schedd@host", pool=..., system=..., machine=...)
        await serve_queue(agent, plugin.offload, path, server)

    It looks every ``interval`` seconds, and at once after ``mirror.poke()``.
    """
    mirror, parser = agent.add(server)._mirror, Parser()
    source = await offload(Source, path)
    while True:
        piece = await offload(source.read)
        await absorb(parser, mirror.table, piece.data)
        if not piece.data:
            mirror.loaded, mirror.written = True, piece.written
            await trio.sleep(interval)
