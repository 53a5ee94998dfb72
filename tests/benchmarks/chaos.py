"""A million events through RabbitMQ while broker, host and link are killed or frozen 50 times.

The host counts what `emit()` accepted in a mapped file of its own, which outlives `kill -9` and
owes nothing to the journal. A kill can fall between `emit()` and that count, so the one event after
a killed run's count may arrive or not. The subscriber has no durable queue: what the broker loses
has to be replayed.

Each episode waits until events reach the subscriber, then strikes one party, or two at once. The
host emits all the while. Settings are the defaults, but for a heartbeat of 1 s, so that a freeze
falls on either side of the deadline. STAYSAIL_TEST_SEED picks another schedule.
"""

import contextlib
import functools
import mmap
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import staysail.console
from benchmarks import Figure
from staysail.testing import Proxy
from support.brokers import short_folder
from support.daemons import Daemon
from support.rabbitmq import RabbitMQ
from support.waiting import eventually

EVENTS, FAULTS = 1_000_000, 50
_PER_SECOND = 5000
_RECOVERY = 120
_ACCEPTED, _REFUSED, _STOP = range(3)
_EMIT = f"""
import mmap, time
class Step(staysail.Event, schema="acme.step"):
    run: int
    n: int
with open(path, "r+b") as file:
    record = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
began = time.monotonic()
while not record[{_STOP}]:
    for _ in range(int((time.monotonic() - began) * {_PER_SECOND}) - record[{_ACCEPTED}]):
        record[{_ACCEPTED} if agent.emit(Step(run=run, n=record[{_ACCEPTED}])) else {_REFUSED}] += 1
    time.sleep(0.005)
"""


def judge(received: list[tuple[int, int]], accepted: list[int]) -> dict[str, int]:
    """Compare (run, n) pairs with each run's count. Every run but the last was killed."""
    seen = [bytearray(count + (run < len(accepted) - 1)) for run, count in enumerate(accepted)]
    faults = {"lost": 0, "repeated": 0, "out of order": 0, "never emitted": 0}
    newest = (-1, -1)
    for run, n in received:
        if run >= len(seen) or n >= len(seen[run]):
            faults["never emitted"] += 1
        elif seen[run][n]:
            faults["repeated"] += 1
        else:
            seen[run][n] = 1
            faults["out of order"] += (run, n) < newest
            newest = max(newest, (run, n))
    faults["lost"] = sum(marks[:n].count(0) for marks, n in zip(seen, accepted, strict=True))
    return faults


class _Host:
    """The runs of one daemon, and the record of each."""

    def __init__(self, url: str, folder: Path) -> None:
        self._url, self._folder = url, folder
        self.records: list[memoryview] = []
        self._start()

    def _start(self) -> None:
        path = self._folder / f"record-{len(self.records)}"
        path.write_bytes(bytes(24))
        with path.open("r+b") as file:
            record = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self.daemon = Daemon(self._url, state_dir=self._folder / "state", heartbeat=1)
        self.daemon.send(f"path, run = {str(path)!r}, {len(self.records)}\n{_EMIT}")
        self.records.append(record)

    def accepted(self) -> list[int]:
        return [record[_ACCEPTED] for record in self.records]

    def check(self) -> None:
        if self.daemon.process.poll() is not None or "Traceback" in self.daemon.stderr:
            raise RuntimeError(f"the host failed by itself:\n{self.daemon.stderr}")

    @contextlib.contextmanager
    def killed(self) -> Iterator[None]:
        self.check()
        self.daemon.__exit__()
        try:
            yield
        finally:
            self._start()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self.daemon.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.daemon.signal(signal.SIGCONT)


@contextlib.contextmanager
def _killed(node: RabbitMQ) -> Iterator[None]:
    node.kill()
    yield
    node.start()


@contextlib.contextmanager
def _on_links(fault, proxies: list[Proxy], rng: random.Random) -> Iterator[None]:
    """The host's link, the subscriber's, or both."""
    with contextlib.ExitStack() as faults:
        for proxy in rng.sample(proxies, rng.randint(1, 2)):
            faults.enter_context(fault(proxy))
        yield


@contextlib.contextmanager
def _subscriber(url: str) -> Iterator[tuple[list[tuple[int, int]], list[staysail.console.Gap]]]:
    received, gaps, done = [], [], threading.Event()

    def read() -> None:
        while not done.is_set():
            try:
                item = events.receive(0.2)
            except TimeoutError:
                continue
            if isinstance(item, staysail.console.Gap):
                gaps.append(item)
            else:
                received.append((item.values["run"], item.values["n"]))

    with (
        staysail.console.connect(url, heartbeat=1) as console,
        console.events(schema="acme.step") as events,
    ):
        reader = threading.Thread(target=read)
        reader.start()
        try:
            yield received, gaps
        finally:
            done.set()
            reader.join()


def _strike(node: RabbitMQ, host: _Host, proxies: list[Proxy], received: list, seed: int):
    """Returns how often each fault was played."""
    rng, played = random.Random(seed), Counter()
    on_links = functools.partial(_on_links, proxies=proxies, rng=rng)
    parties = {
        "broker": {"killed": lambda: _killed(node), "frozen": node.frozen},
        "host": {"killed": host.killed, "frozen": host.frozen},
        "link": {
            "killed": lambda: on_links(Proxy.severed),
            "frozen": lambda: on_links(Proxy.silent_drop),
        },
    }
    while (left := FAULTS - played.total()) > 0:
        before = len(received)
        eventually(lambda before=before: len(received) > before, _RECOVERY)
        time.sleep(rng.uniform(0, 1))
        with contextlib.ExitStack() as episode:
            for party in rng.sample(list(parties), min(left, rng.randint(1, 2))):
                how = rng.choice(["killed", "frozen"])
                episode.enter_context(parties[party][how]())
                played[f"{party} {how}"] += 1
                backlog = sum(host.accepted()) - len(received)
                print(f"{played.total()}: {party} {how}, {backlog} events behind", file=sys.stderr)
                time.sleep(rng.uniform(0, 3 if how == "frozen" else 1))
    return played


def run() -> Iterator[Figure]:
    seed = int(os.environ.get("STAYSAIL_TEST_SEED", 1))
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(RabbitMQ(stack.enter_context(short_folder())))
        proxies = [stack.enter_context(Proxy(node.url())) for _ in range(2)]
        received, gaps = stack.enter_context(_subscriber(proxies[0].url))
        began = time.monotonic()
        host = _Host(proxies[1].url, stack.enter_context(short_folder()))
        stack.callback(lambda: host.daemon.__exit__())
        played = _strike(node, host, proxies, received, seed)
        eventually(lambda: host.accepted()[-1] and sum(host.accepted()) >= EVENTS, 600)
        host.records[-1][_STOP] = 1
        host.daemon.result()
        accepted = host.accepted()
        with contextlib.suppress(AssertionError):  # what has not come by then counts as lost
            eventually(lambda: received[-1] == (len(accepted) - 1, accepted[-1] - 1), _RECOVERY)
        seconds = time.monotonic() - began
        time.sleep(3)  # for late repeats to show
        host.check()
        host.daemon.end()  # a clean exit leaves no ring in shared memory

    yield Figure("seed", seed)
    yield Figure("duration", seconds, "s")
    for fault, count in sorted(played.items()):
        yield Figure(fault, count, "times")
    yield Figure("faults in all", played.total(), "times", at_least=FAULTS)
    yield Figure("accepted by emit()", sum(accepted), "events", at_least=EVENTS)
    yield Figure("refused by emit()", sum(r[_REFUSED] for r in host.records), "events", at_most=0)
    yield Figure("received", len(received), "events")
    for fault, count in judge(received, accepted).items():
        yield Figure(fault, count, "events", at_most=0)
    yield Figure("gaps declared", len(gaps), at_most=0)
