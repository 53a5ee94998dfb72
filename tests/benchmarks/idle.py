"""An idle agent that holds 10,000 unchanged objects.

The figure is the CPU of the whole process, connected to RabbitMQ with the default settings.
"""

from collections.abc import Iterator

from benchmarks import Figure
from benchmarks._programs import running
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ

OBJECTS = 10_000
SECONDS = 30


def run() -> Iterator[Figure]:
    with short_folder() as folder, RabbitMQ(folder) as node, running("_costed_host") as host:
        host.ask("start", node.url(), "idle")
        host.ask("hold", OBJECTS)
        host.ask("idle", 2)
        yield Figure("CPU", 100 * host.ask("idle", SECONDS), "% core", at_most=0.1)
