"""Exit with RabbitMQ under SIGSTOP and events pending.

The two hosts of a pair connect, and emit the same events once the broker is frozen. One closes its
agent beforehand, so the difference between their exits is what the agent adds. They take turns to
go first, so that a drift in the machine's speed favours neither.
"""

import sys
from collections.abc import Iterator
from statistics import median

from benchmarks import Figure
from benchmarks._hosts import Ending, Host
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ

PAIRS = 20
#: One batch, and about 6 MB, so that closing finds the publisher in the middle of its work.
BACKLOGS = (100, 40_000)
TARGET_MS = 150


def _exit(host: Host, events: int, *, close_first: bool) -> tuple[Ending, float]:
    if host.ask(f"emit {events}") != str(events):
        raise RuntimeError("the host dropped events")
    if close_first:
        host.ask("close")
    return host.exit()


def _pair(node: RabbitMQ, events: int, order: tuple[bool, bool]) -> list[tuple[Ending, float]]:
    """The exit with the agent open, then the one with it closed."""
    with (
        short_folder() as one,
        short_folder() as other,
        Host(node.url(), one) as first,
        Host(node.url(), other) as second,
    ):
        first.await_link()
        second.await_link()
        with node.frozen():
            exits = {
                closed: _exit(host, events, close_first=closed)
                for host, closed in zip((first, second), order, strict=True)
            }
    return [exits[False], exits[True]]


def run() -> Iterator[Figure]:
    with short_folder() as folder, RabbitMQ(folder) as node:
        unclean = 0
        for events in BACKLOGS:
            pairs = [_pair(node, events, (n % 2 == 0, n % 2 == 1)) for n in range(PAIRS)]
            for ending in (ending for pair in pairs for ending, _ in pair if not ending.clean):
                print(f"status {ending.status}:\n{ending.stderr}", file=sys.stderr)
                unclean += 1
            opened, closed = ([pair[side][1] * 1000 for pair in pairs] for side in (0, 1))
            added = [a - b for a, b in zip(opened, closed, strict=True)]
            label = f"{events:,} pending:"
            yield Figure(f"{label} agent closed, median", median(closed), "ms")
            yield Figure(f"{label} agent open, median", median(opened), "ms")
            yield Figure(f"{label} added, median", median(added), "ms", at_most=TARGET_MS)
            yield Figure(f"{label} added, worst of {PAIRS}", max(added), "ms", at_most=TARGET_MS)
        exits = f"of {2 * PAIRS * len(BACKLOGS)}"
        yield Figure("wrong status, hang or traceback", unclean, exits, at_most=0)
