"""Start and exit at once, with RabbitMQ healthy, absent and frozen."""

import sys
from collections.abc import Iterator

from benchmarks import Figure
from benchmarks._hosts import absent_broker, rapid_rounds
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ

ROUNDS_EACH = 100


def _rounds(condition: str, url: str, seed: int) -> Iterator[Figure]:
    endings = []
    for plan, ending in rapid_rounds(url, ROUNDS_EACH, seed=seed):
        endings.append(ending)
        if not ending.clean:
            print(f"{plan}: status {ending.status}\n{ending.stderr}", file=sys.stderr)
    faults = {
        "crashes or wrong statuses": sum(ending.lost_status for ending in endings),
        "hangs": sum(ending.hung for ending in endings),
        "tracebacks": sum(ending.traceback for ending in endings),
    }
    for fault, count in faults.items():
        yield Figure(f"{condition}: {fault}", count, f"of {len(endings)}", at_most=0)


def run() -> Iterator[Figure]:
    with short_folder() as folder, RabbitMQ(folder) as node:
        yield from _rounds("healthy", node.url(), seed=1)
        with absent_broker() as url:
            yield from _rounds("absent", url, seed=2)
        with node.frozen():
            yield from _rounds("frozen", node.url(), seed=3)
