"""A method's round trip through RabbitMQ, beside a bare request and reply on stock proton.

Each side has a calling and an answering process, with one call under way at a time, and the sides
take turns. Ours checks the caller, runs the method on a worker and journals two audit events.
"""

import itertools
import time
from collections.abc import Iterator
from statistics import median

import trio

import staysail.console
from benchmarks import Figure
from benchmarks._programs import running
from benchmarks._stock_proton import declare
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ

ROUNDS, CALLS = 8, 300
ECHO = "round-trip", "bench.queue", "echo"


def _blocking(console) -> Iterator[float]:
    yield time.monotonic()
    for number in range(CALLS):
        assert console.call(*ECHO, {"number": number}) == number
        yield time.monotonic()


async def _awaited(url: str) -> list[float]:
    async with staysail.console.open_console(url) as console:
        await console.agents()
        times = [time.monotonic()]
        for number in range(CALLS):
            assert await console.call(*ECHO, {"number": number}) == number
            times.append(time.monotonic())
    return times


def run() -> Iterator[Figure]:
    with (
        short_folder() as folder,
        RabbitMQ(folder) as node,
        running("_costed_host") as host,
        running("_stock_proton") as requester,
        running("_stock_proton") as responder,
        staysail.console.connect(url := node.url()) as console,
    ):
        declare(url, "requests", "replies")
        host.ask("start", url, ECHO[0])
        host.ask("hold", 1)
        spans = [], [], []
        for _ in range(ROUNDS):
            responder.tell("respond", url, CALLS)
            times = (
                requester.ask("request", url, CALLS),
                trio.run(_awaited, url),
                _blocking(console),
            )
            responder.answer()
            for found, moments in zip(spans, times, strict=True):
                found += (1000 * (end - start) for start, end in itertools.pairwise(moments))
    bare, awaited, blocking = map(median, spans)
    yield Figure("A bare request and reply, median", bare, "ms")
    for name, ours in (("async", awaited), ("blocking", blocking)):
        yield Figure(f"A call from the {name} console", ours, "ms")
        yield Figure("  ratio", ours / bare, "x", at_most=2.5)
