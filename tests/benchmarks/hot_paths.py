"""What an update costs the host's thread, beside prometheus_client and OpenTelemetry."""

import sys
import threading
import time
import timeit
from collections.abc import Iterator

import prometheus_client
from opentelemetry._logs import SeverityNumber
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor

import staysail
from benchmarks import Figure
from staysail.testing import Hub

ROUNDS = 40
THREADS = 8


class Queue(staysail.Managed, schema="bench.queue"):
    depth: int = 0
    handled: staysail.Counter = staysail.counter()


class JobDone(staysail.Event, schema="bench.job_done"):
    job: str
    attempt: int
    seconds: float
    ok: bool


class _Discard:
    """An exporter that costs the peer nothing."""

    def export(self, batch):
        pass

    def shutdown(self, *_, **__):
        pass

    force_flush = shutdown


def _best(ours: str, theirs: str, names: dict, number: int, settle) -> tuple[float, float]:
    """Nanoseconds of the calling thread's CPU for each statement, in rounds that take turns."""
    timers = [timeit.Timer(each, timer=time.thread_time, globals=names) for each in (ours, theirs)]
    times = [[], []]
    for _ in range(ROUNDS):
        for timer, found in zip(timers, times, strict=True):
            found.append(timer.timeit(number) / number * 1e9)
            settle()
    return min(times[0]), min(times[1])


def _in_threads(inc, each: int) -> float:
    def work():
        for _ in range(each):
            inc()

    threads = [threading.Thread(target=work) for _ in range(THREADS)]
    began = time.process_time()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return (time.process_time() - began) / (THREADS * each) * 1e9


def _compare(what: str, peer: str, ours: float, theirs: float, target: float) -> Iterator[Figure]:
    yield Figure(what, ours, "ns")
    yield Figure(f"  {peer}", theirs, "ns")
    yield Figure("  ratio", ours / theirs, "x", at_most=target)


def run() -> Iterator[Figure]:
    registry = prometheus_client.CollectorRegistry()
    counter = prometheus_client.Counter("handled", "", registry=registry)
    gauge = prometheus_client.Gauge("depth", "", registry=registry)
    provider = LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(BatchLogRecordProcessor(_Discard()))
    logger, info = provider.get_logger("bench"), SeverityNumber.INFO
    with Hub() as hub, staysail.start(hub.url, name="bench") as agent:
        queue = agent.add(Queue())
        names = {**globals(), "agent": agent, "queue": queue, "logger": logger, "info": info}
        names |= {"counter": counter, "gauge": gauge, "handled": queue.handled}

        def settle():
            if not agent.flush(60):
                raise RuntimeError("the agent did not catch up")
            provider.force_flush()

        times = _best("handled.inc()", "counter.inc()", names, 20_000, lambda: None)
        yield from _compare("Counter.inc()", "prometheus_client", *times, 0.5)

        before, interval = queue.handled.value, sys.getswitchinterval()
        times = [_in_threads(each.inc, 200_000) for each in (queue.handled, counter)]
        yield from _compare("The same in 8 threads", "prometheus_client", *times, 0.5)
        sys.setswitchinterval(1e-6)
        _in_threads(queue.handled.inc, 200_000)
        sys.setswitchinterval(interval)
        lost = before + 2 * THREADS * 200_000 - queue.handled.value
        yield Figure("  increments lost", lost, at_most=0, at_least=0)

        times = _best("queue.depth = 7", "gauge.set(7)", names, 20_000, lambda: None)
        yield from _compare("Setting a property", "prometheus_client's Gauge.set()", *times, 1)

        ours = "agent.emit(JobDone(job='7.0', attempt=1, seconds=0.5, ok=True))"
        theirs = (
            "logger.emit(event_name='job_done', severity_number=info, "
            "attributes={'job': '7.0', 'attempt': 1, 'seconds': 0.5, 'ok': True})"
        )
        # Fewer than its queue holds, so that the peer drops none either.
        times = _best(ours, theirs, names, 2000, settle)
        yield from _compare("Building and emitting an event", "OpenTelemetry", *times, 0.25)
        yield Figure("  events dropped", sum(agent._health.losses.values()), at_most=0)
    provider.shutdown()
