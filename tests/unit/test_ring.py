"""The ring takes appends from anywhere, in one step."""

import dis
import gc
import inspect
import signal
import threading
from random import Random

import pytest

from staysail._journal.ring import Ring


@pytest.fixture
def ring():
    made = Ring(16384, {"stream": "ab" * 8, "folder": ""})
    yield made
    made.close()


def drain(ring):
    found = {}
    for chunk in ring.collect(1024):
        found.update(enumerate(ring.payloads(chunk), chunk.first))
        ring.release(chunk)
    return found


def test_a_full_ring_drops_the_new_event_and_uses_up_its_number(ring):
    rng, kept, found = Random(1), {}, {}
    for number in range(1, 20_001):
        payload = rng.randbytes(rng.randint(1, 2000))
        if ring.append(payload):
            kept[number] = payload
        if rng.random() < 0.05:
            found |= drain(ring)
    assert found | drain(ring) == kept
    assert 5000 < len(kept) < ring.number == 20_000


def test_threads_signal_handlers_and_finalisers_never_lose_or_tear_a_record(ring, busy_switching):
    results, found, finished = [], {}, threading.Event()

    def append(tag):
        payload = b"%s-%d" % (tag, next(serials))
        results.append((payload, ring.append(payload)))

    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            append(b"finaliser")

    def produce():
        for _ in range(10_000):
            append(b"thread")
            Garbage()

    def consume():
        while not finished.is_set():
            found.update(drain(ring))

    serials = iter(range(10**9))
    producers = [threading.Thread(target=produce) for _ in range(3)]
    consumer = threading.Thread(target=consume)
    before = signal.signal(signal.SIGVTALRM, lambda *_: append(b"handler"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        for thread in (consumer, *producers):
            thread.start()
        produce()
        for thread in producers:
            thread.join()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
        gc.collect()
        finished.set()
        consumer.join()
    found.update(drain(ring))
    assert ring.number == len(results)
    assert sorted(found.values()) == sorted(payload for payload, kept in results if kept)
    assert {payload.split(b"-")[0] for payload, _ in results} == {
        b"thread",
        b"finaliser",
        b"handler",
    }


@pytest.mark.parametrize("function", [Ring.append, Ring.skip, Ring.release])
def test_a_commit_holds_nothing_at_which_cpython_could_interrupt_it(function):
    lines, first = inspect.getsourcelines(function)
    commits = {number for number, line in enumerate(lines, first) if "# fmt: skip" in line}
    operations = {i.opname for i in dis.get_instructions(function) if i.positions.lineno in commits}
    assert "STORE_ATTR" in operations
    assert not [
        op for op in operations if any(word in op for word in ("CALL", "BACKWARD", "BUILD"))
    ]


def test_a_sealed_ring_takes_nothing_and_no_number(ring):
    assert ring.append(b"x")
    ring.seal()
    drain(ring)
    assert (ring.append(b"y"), ring.skip(), ring.number) == (None, None, 1)
