"""Memory and start time with a full journal, beside an idle agent.

Resident memory is read from /proc. The ring's pages are the process's only shared memory, so
"apart from the ring" is RSS less RssShmem.
"""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import Figure
from support.brokers import short_folder
from support.daemons import NO_BROKER, Daemon
from support.rabbitmq import RabbitMQ

TARGET_MB = 10
_FILL = """
for n in range(2_200_000):
    while not agent.emit(JobFailed(job=f"{n:0100}")):
        __import__("time").sleep(0.01)
"""


def _rss_mb(daemon: Daemon) -> float:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    sizes = dict(re.findall(r"(VmRSS|RssShmem):\s+(\d+)", status))
    return (int(sizes["VmRSS"]) - int(sizes["RssShmem"])) * 1024 / 10**6


def _start_ms(state: Path) -> float:
    code = f"""
import time
began = time.perf_counter()
with staysail.start({NO_BROKER!r}, name="worker", state_dir={str(state)!r}):
    result = (time.perf_counter() - began) * 1000
"""
    with Daemon(name="starter", state_dir=state.parent / "starter") as daemon:
        result = daemon.do(code)
        daemon.end()
    return result


def run() -> Iterator[Figure]:
    with short_folder() as folder, short_folder() as data, RabbitMQ(data) as node:
        with Daemon(node.url(), state_dir=folder / "empty") as daemon:
            daemon.do("assert agent.flush(40)")
            idle = _rss_mb(daemon)
            daemon.end()
        yield Figure("idle agent, RSS apart from the ring", idle, "MB")

        with Daemon(state_dir=folder / "full") as daemon:
            daemon.do(_FILL + "agent.flush(2)")
            added = _rss_mb(daemon) - idle
            daemon.end()
        size = sum(path.stat().st_size for path in folder.glob("full/**/*.seg")) / 10**6
        yield Figure("journal on disk", size, "MB", at_least=250, at_most=257.1)
        yield Figure("added by filling the journal", added, "MB", at_most=TARGET_MB)

        starts = [(_start_ms(folder / "empty"), _start_ms(folder / "full")) for _ in range(7)]
        yield Figure("start() with an empty journal", median(pair[0] for pair in starts), "ms")
        yield Figure("start() with a full journal", median(pair[1] for pair in starts), "ms")

        with Daemon(node.url(), state_dir=folder / "full") as daemon:
            daemon.send("result = agent.flush(75)")
            peak, until = 0.0, time.monotonic() + 5
            while time.monotonic() < until:
                peak = max(peak, _rss_mb(daemon))
                time.sleep(0.05)
            if not daemon.result():
                raise RuntimeError("the backlog was not sent")
            peak = max(peak, _rss_mb(daemon))
            daemon.end()
        yield Figure("added while sending it, at the peak", peak - idle, "MB", at_most=TARGET_MB)
