"""Events a second from emit() through RabbitMQ to the console library, beside stock proton.

Each side has a sending and a receiving process, and the two sides take turns. The time runs from
the first event built to the last one read. Ours are journalled, and settled by the broker.
"""

import time
from collections.abc import Iterator
from statistics import median

import staysail.console
from benchmarks import Figure
from benchmarks._programs import running
from benchmarks._stock_proton import declare
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ
from support.waiting import PATIENCE

ROUNDS = 3
SMALL = {"job": "7.0", "attempt": 1, "seconds": 0.5, "ok": True}
LARGE = {f"{name}{number}": value for number in range(5) for name, value in SMALL.items()}


def _ours(host, events, count: int, values: dict) -> float:
    host.tell("pour", count, values)
    first = events.receive(PATIENCE)
    for _ in range(count - 1):
        last = events.receive(PATIENCE)
    ended = time.monotonic()
    if last.seq - first.seq != count - 1 or last.values != values:
        raise RuntimeError(f"events went astray between {first} and {last}")
    return count / (ended - host.answer())


def _theirs(sender, receiver, url: str, count: int, values: dict) -> float:
    receiver.tell("receive", url, count)
    began = sender.ask("send", url, count, values)
    ended, last = receiver.answer()
    if last != values:
        raise RuntimeError(f"the peer received {last}")
    return count / (ended - began)


def run() -> Iterator[Figure]:
    with (
        short_folder() as folder,
        RabbitMQ(folder) as node,
        running("_costed_host") as host,
        running("_stock_proton") as sender,
        running("_stock_proton") as receiver,
        staysail.console.connect(url := node.url()) as console,
        console.events(schema="bench.*") as events,
    ):
        declare(url, "events")
        host.ask("start", url, "throughput")
        for values, count in ((SMALL, 400_000), (LARGE, 150_000)):
            pairs = [
                (
                    _ours(host, events, count, values),
                    _theirs(sender, receiver, url, count // 40, values),
                )
                for _ in range(ROUNDS)
            ]
            ours, theirs = map(median, zip(*pairs, strict=True))
            yield Figure(f"Events of {len(values)} fields", ours, "/s")
            yield Figure("  stock proton", theirs, "/s")
            yield Figure("  ratio", ours / theirs, "x", at_least=25)
