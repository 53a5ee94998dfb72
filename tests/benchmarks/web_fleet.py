"""The web console with 1,000 agents, 100,000 objects and a million stored events.

The fleet, the hub and the server share this machine. A page's time is the median of three fetches
of its HTML, which is complete without scripts, while the fleet is being sampled. The server's CPU
time is given beside it, as it depends less on what else is running. Every object changes at each
reading.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import Figure
from benchmarks._fleet import SLOW_TIMERS, Fleet
from benchmarks._memory import peak_megabytes
from staysail.testing import Hub
from support.brokers import short_folder

AGENTS, OBJECTS, EVENTS, BACKLOG = 1000, 100, 1_000_000, 500_000
QUEUES = "/objects?schema=bench.queue"
PAGES = {
    "fleet": "/",
    "fleet, searched": "/?q=rack%3D7",
    "agent": "/agent?name=bench-0500",
    "classes": "/objects",
    "all objects": QUEUES,
    "all objects, sorted": f"{QUEUES}&sort=-depth&page=500",
    "all objects, by predicate": f"{QUEUES}&where=depth%3E990",
    "all objects, by text": f"{QUEUES}&q=queue-77",
    "object with charts": (
        "/object?schema=bench.queue&agent=bench-0500&key=%7B%22name%22:%22queue-7%22%7D"
    ),
    "events": "/events",
    "events of an agent": "/events?agent=bench-0500",
    "events by severity": "/events?severity=error",
    "events by text, none found": "/events?q=nowhere",
}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _Server:
    def __init__(self, stack: contextlib.ExitStack, broker: str, folder: Path) -> None:
        command = ["web", "--json", "--listen=127.0.0.1:0", "--broker", broker, "--history", folder]
        process = subprocess.Popen([sys.executable, "-m", "staysail", *command], stdout=-1)
        stack.enter_context(process)
        stack.callback(process.terminate)
        self._process = psutil.Process(process.pid)
        self._url = json.loads(process.stdout.readline())["url"].rstrip("/")

    def get(self, path: str) -> bytes:
        with _DIRECT.open(self._url + path, timeout=120) as response:
            return response.read()

    def await_number(self, path: str, name: str, least: int) -> None:
        give_up = time.monotonic() + 600
        while (found := json.loads(self.get(f"/api/v1/{path}")).get(name, 0)) < least:
            if time.monotonic() > give_up:
                raise TimeoutError(f"{name} is {found}, and not {least}")
            time.sleep(1)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._process.suspend()
        try:
            yield
        finally:
            self._process.resume()

    def clocks(self) -> tuple[float, float]:
        return time.monotonic(), sum(self._process.cpu_times()[:2])

    def since(self, before: tuple[float, float]) -> list[float]:
        return [now - then for now, then in zip(self.clocks(), before, strict=True)]

    def cost(self, path: str) -> list[float]:
        costs = []
        for _ in range(3):
            before = self.clocks()
            self.get(path)
            costs.append(self.since(before))
        return [statistics.median(column) for column in zip(*costs, strict=True)]

    def peak_megabytes(self) -> float:
        return peak_megabytes(self._process.pid)


def run() -> Iterator[Figure]:
    with short_folder() as folder, Hub() as hub, contextlib.ExitStack() as stack:
        fleet = Fleet(hub.url, agents=AGENTS, objects=OBJECTS, restless=True, **SLOW_TIMERS)
        stack.enter_context(fleet)
        server = _Server(stack, hub.url, folder / "history")
        before = server.clocks()
        server.await_number("objects?schema=bench.queue&limit=1", "total", AGENTS * OBJECTS)
        yield Figure("first reading of the fleet", server.since(before)[0], "s")

        before = server.clocks()
        server.await_number("status", "stored_events", fleet.emit(EVENTS))
        wall, cpu = server.since(before)
        yield Figure("events recorded, emitting included", EVENTS / wall, "/s", at_least=20_000)
        yield Figure("  for each second of the server's CPU", EVENTS / cpu, "/s", at_least=20_000)

        # Above, the fleet's own work on the same cores sets the pace. Here it has been done.
        with server.paused():
            stored = EVENTS + fleet.emit(BACKLOG)
        before = server.clocks()
        server.await_number("status", "stored_events", stored)
        yield Figure("  from a backlog", BACKLOG / server.since(before)[0], "/s", at_least=20_000)

        for name, path in PAGES.items():
            wall, cpu = server.cost(path)
            yield Figure(f"{name} (CPU {cpu:.2f} s)", wall, "s", at_most=1)
        wall, cpu = server.cost("/metrics")
        yield Figure(f"/metrics at its cap (CPU {cpu:.2f} s)", wall, "s")

        before = server.clocks()
        time.sleep(20)
        wall, cpu = server.since(before)
        yield Figure("server's CPU while it only samples", 100 * cpu / wall, "%")
        yield Figure("server's peak memory", server.peak_megabytes(), "MB", at_most=500)
        stored = sum(path.stat().st_size for path in (folder / "history").iterdir())
        yield Figure("history on disk", stored / 1e6, "MB")
