"""Import and start(), beside importing trio, proton and msgpack.

Fresh interpreters take turns, with bytecode cached for both. The time leaves out the interpreter's
own start. Memory is what is resident once the agent is connected, less the ring's shared memory.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from statistics import median

from benchmarks import Figure
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ

PAIRS = 25
PROGRAM = """
import time
began = time.perf_counter()
{timed}
seconds = time.perf_counter() - began
{then}
with open("/proc/self/status") as status:
    sizes = [line.split()[1] for line in status if line.startswith(("RssAnon", "RssFile"))]
print(seconds * 1000, sum(map(int, sizes)) * 1024 / 10**6)
"""
OURS = PROGRAM.format(
    timed="import staysail; agent = staysail.start()", then="assert agent.flush(30)"
)
THEIRS = PROGRAM.format(timed="import trio, proton, msgpack", then="")


def _measure(program: str, environment: dict[str, str]) -> list[float]:
    output = subprocess.check_output([sys.executable, "-P", "-c", program], env=environment)
    return [float(word) for word in output.split()]


def run() -> Iterator[Figure]:
    with short_folder() as folder, short_folder() as cache, RabbitMQ(folder) as node:
        environment = os.environ | {
            "STAYSAIL_BROKER": node.url(),
            "PYTHONPYCACHEPREFIX": str(cache),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        # The first pair fills the cache.
        _, *pairs = [
            (*_measure(OURS, environment), *_measure(THEIRS, environment)) for _ in range(PAIRS + 1)
        ]
    our_time, our_memory, their_time, their_memory = map(median, zip(*pairs, strict=True))
    yield Figure("Import and start()", our_time, "ms")
    yield Figure("  import trio, proton, msgpack", their_time, "ms")
    ratio = median(ours / theirs for ours, _, theirs, _ in pairs)
    yield Figure("  ratio, median of the pairs", ratio, "x", at_most=1.4)
    yield Figure("Resident memory, besides the ring", our_memory, "MB")
    yield Figure("  more than those three", our_memory - their_memory, "MB", at_most=8)
