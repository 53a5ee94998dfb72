"""1,000 rounds of the outage suite, on the hub and RabbitMQ.

STAYSAIL_TEST_ROUNDS sets another number. Lanes run side by side, each with a broker of its own.
Between rounds each lane times the same daemon with its agent disabled, which is the baseline.
"""

import contextlib
import itertools
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from statistics import median
from unittest import mock

from benchmarks import Figure
from staysail._outage.daemons import Subject
from staysail._outage.plans import LINK, RECOVER, START, STOP, Dice, Plan, Step, plan_round
from staysail._outage.reports import explain, percentile
from staysail._outage.rounds import Setup
from staysail._outage.suite import play
from staysail._outage.trees import Tree
from staysail._outage.verdicts import Failure, Result
from staysail.testing import Hub
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ

SEED = 1
HUB_LANES = 2
BASELINE_EVERY = 5
TARGET_MS = 150
ALARM = "memory-alarm"
_PROGRAM = Path(__file__).with_name("_busy_daemon.py")
#: Only status 0 will do, so every exit that counts has run the exit hooks.
DAEMON = Subject([sys.executable, "-P", str(_PROGRAM), "--urgent-exit"], statuses=[0])


def _under_alarm(number: int) -> Plan:
    dice, alarm = Dice(SEED, number, max_outage=2), Step("impose", ALARM)
    opening = [START, LINK, dice.pause(), alarm] if dice.chance(0.7) else [alarm, START]
    ending = [Step("lift", ALARM), RECOVER, STOP] if dice.chance(0.3) else [STOP]
    return Plan(number, ALARM, [*opening, dice.outage(), *ending])


def _baseline() -> float:
    with short_folder() as folder:
        log = folder / "log"
        tree = Tree(DAEMON.command, os.environ | {"STAYSAIL_DISABLED": "1"}, log)
        try:
            while "ready" not in log.read_text() and not tree.empty:
                tree.poll(0.02)
            began = time.monotonic()
            os.kill(tree.pid, signal.SIGTERM)
            tree.poll(30)
            if tree.endings[tree.pid].status:
                raise RuntimeError(f"the baseline failed:\n{log.read_text()}")
            return tree.endings[tree.pid].at - began
        finally:
            tree.kill()


def _lane(
    setup: Setup, plans: Iterator[Plan], artefacts: Path, baselines: list[float]
) -> list[Result]:
    results = []
    for result in play(setup, plans, artefacts):
        # The suite takes the journal's word for what was emitted. This takes the daemon's.
        said = [int(line.split()[1]) for line in result.output if line.startswith("emitted ")]
        if not result.failures and not (said and (result.events or 0) >= said[0]):
            detail = f"it emitted {said}, and {result.events} arrived"
            result.failures.append(Failure("missing-event", detail))
        if result.failures:
            print(f"round {result.round}", *explain(result), sep="\n  ", file=sys.stderr)
        if len(results) % BASELINE_EVERY == 0:
            baselines.append(_baseline())
        results.append(result)
    return results


def _play_all(rounds: int, baselines: list[float]) -> tuple[list[Result], list[Result]]:
    """The results on the hub, and those on RabbitMQ."""
    share, ending = max(1, rounds // 10), threading.Event()
    artefacts = Path(tempfile.gettempdir(), f"staysail-outage-{os.urandom(6).hex()}")
    on_rabbit = (
        _under_alarm(n) if n % 5 == 1 else plan_round(SEED, n) for n in range(1, share + 1)
    )
    on_hub = iter([plan_round(SEED, n) for n in range(share + 1, rounds + 1)])

    def check() -> None:
        if ending.is_set():
            raise RuntimeError("the benchmark is ending")

    def hub_lane() -> list[Result]:
        with Hub() as hub:
            return _lane(Setup(DAEMON, hub, hub.anonymous_url, check), on_hub, artefacts, baselines)

    with contextlib.ExitStack() as held:
        # Or each of 2,000 starts might compile the package again.
        cache = {"PYTHONPYCACHEPREFIX": str(held.enter_context(short_folder()))}
        held.enter_context(mock.patch.dict(os.environ, cache, PYTHONDONTWRITEBYTECODE=""))
        node = held.enter_context(RabbitMQ(held.enter_context(short_folder())))
        setup = Setup(DAEMON, node, node.url(), check, {ALARM: lambda _: node.memory_alarm()})
        pool = held.enter_context(ThreadPoolExecutor(HUB_LANES + 1))
        held.callback(ending.set)
        lanes: list[Callable[[], list[Result]]] = [
            lambda: _lane(setup, on_rabbit, artefacts, baselines),
            *[hub_lane] * HUB_LANES,
        ]
        futures = [pool.submit(lane) for lane in lanes]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
    return list(itertools.chain(*(f.result() for f in futures[1:]))), futures[0].result()


def run() -> Iterator[Figure]:
    rounds, baselines = int(os.environ.get("STAYSAIL_TEST_ROUNDS", 1000)), []
    on_hub, on_rabbit = _play_all(rounds, baselines)
    results = on_hub + on_rabbit
    yield Figure("rounds", len(results), at_least=rounds)
    yield Figure("on RabbitMQ", len(on_rabbit), at_least=rounds // 10)
    yield Figure("under a memory alarm", sum(r.scenario == ALARM for r in results), at_least=1)
    yield Figure("events delivered", sum(result.events or 0 for result in results))
    kinds = [failure.code for result in results for failure in result.failures]
    named = {"crashes": "crash", "hangs": "hang", "streams that lost events": "missing-event"}
    for title, kind in named.items():
        yield Figure(title, kinds.count(kind), at_most=0)
    yield Figure("other failures", sum(kind not in named.values() for kind in kinds), at_most=0)
    exits = [1000 * result.exit_seconds for result in results if result.exit_seconds is not None]
    bare = [1000 * seconds for seconds in baselines]
    for title, times in (("agent disabled", bare), ("agent running", exits)):
        yield Figure(f"exit, {title}, median", median(times), "ms")
        yield Figure(f"exit, {title}, p99", percentile(times, 99), "ms")
    yield Figure("added, median", median(exits) - median(bare), "ms", at_most=TARGET_MS)
    # Like against like: the slowest exits of both kinds are those that waited for a core.
    added = percentile(exits, 99) - percentile(bare, 99)
    yield Figure("added, p99", added, "ms", at_most=TARGET_MS)
    yield Figure("p99 less the baseline's median", percentile(exits, 99) - median(bare), "ms")
