"""What publishing costs, with 10,000 and with 100,000 objects held.

The figure is the CPU of the agent's threads, from the changes until RabbitMQ has settled them. It
includes the fixed cost of the flush() that ends a round. The two agents take turns.
"""

from collections.abc import Iterator
from statistics import median

from benchmarks import Figure
from benchmarks._programs import running
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ

HELD = 10_000, 100_000
CHANGED = 0, 100, 1000, 10_000
ROUNDS = 21


def run() -> Iterator[Figure]:
    with (
        short_folder() as folder,
        RabbitMQ(folder) as node,
        running("_costed_host") as small,
        running("_costed_host") as large,
    ):
        for host, held in zip((small, large), HELD, strict=True):
            host.ask("start", node.url(), f"holds-{held}")
            host.ask("hold", held)
        for count in CHANGED:
            pairs = [[host.ask("change", count) for host in (small, large)] for _ in range(ROUNDS)]
            costs = [1000 * median(side) for side in zip(*pairs, strict=True)]
            for cost, held in zip(costs, HELD, strict=True):
                yield Figure(f"{count:,} changed of {held:,}", cost, "ms")
            # A cost that followed the number held would give 10. Colder caches give a little.
            yield Figure("  ratio", costs[1] / costs[0], "x", at_most=1.5)
