"""A host thread that spins in Python and emits 1,000 events a second.

Two hosts take turns, and one has its agent disabled. Each reads the clock every few microseconds:
time is lost inside emit(), and wherever the loop was interrupted. The work done is counted too,
which also shows colder caches, but varies with the machine. Then one long spin takes calls.
"""

import time
from collections.abc import Iterator
from statistics import median

import staysail.console
from benchmarks import Figure
from benchmarks._programs import running
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ

RATE = 1000
PAIRS, SECONDS = 5, 3.0
LONG_SECONDS = 10


def _calls(host, console) -> list[float]:
    """Milliseconds for each call that can be made before the host stops spinning."""
    spans = []
    while not host.answered(0.1):
        began = time.monotonic()
        assert console.call("busy", "bench.queue", "echo", {"number": 7}) == 7
        spans.append(1000 * (time.monotonic() - began))
    return spans


def run() -> Iterator[Figure]:
    with (
        short_folder() as folder,
        RabbitMQ(folder) as node,
        running("_costed_host") as host,
        running("_costed_host") as alone,
        staysail.console.connect(node.url()) as console,
    ):
        alone.ask("start", None, "alone")
        host.ask("start", node.url(), "busy")
        host.ask("hold", 1)
        pairs = []
        for _ in range(PAIRS):
            pairs.append([each.ask("spin", SECONDS, RATE) for each in (host, alone)])
        console.call("busy", "bench.queue", "echo", {"number": 7})
        host.tell("spin", LONG_SECONDS, RATE)
        calls = _calls(host, console)
        long = host.answer()

    def added(what: str) -> float:
        return 100 * median(ours[what] - theirs[what] for ours, theirs in pairs)

    slower = median(1 - ours["speed"] / theirs["speed"] for ours, theirs in pairs)
    ours, theirs = zip(*pairs, strict=True)
    yield Figure("Time lost to the agent", added("lost"), "%", at_most=3)
    yield Figure("  inside emit()", added("emitting"), "%")
    yield Figure("  CPU of the agent's threads", added("elsewhere"), "% core")
    yield Figure("  less work done", 100 * slower, "%")
    pause = max(each["longest"] for each in (*ours, long))
    yield Figure("Longest pause", 1000 * pause, "ms", at_most=10)
    yield Figure("  with no agent", 1000 * max(each["longest"] for each in theirs), "ms")
    yield Figure(f"Backlog after {SECONDS:g} s", median(each["backlog"] for each in ours), "events")
    # Flat: however long the spin, no more than half a second's events are waiting.
    yield Figure(f"  after {LONG_SECONDS} s", long["backlog"], "events", at_most=RATE / 2)
    yield Figure("  emitted", long["emitted"] / LONG_SECONDS, "/s", at_least=0.99 * RATE)
    yield Figure("A call, median", median(calls), "ms", at_most=100)
    yield Figure(f"  worst of {len(calls)}", max(calls), "ms", at_most=100)
