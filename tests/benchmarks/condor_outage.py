"""Broker outages on a real pool, with the C++ plugin, the sidecar and jobs.

Each round starts condor_master, which starts the sidecar, and submits jobs. It then follows one of
the five original modes against RabbitMQ, and stops the pool: fast, or in every third round
gracefully. STAYSAIL_TEST_ROUNDS and STAYSAIL_TEST_SEED change the run.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import Figure
from staysail._outage.faults import CountingProxy, broker_faults, network_faults
from staysail._outage.plans import Plan, plan_round
from staysail._outage.witness import Witness
from staysail_plugins.condor import hook
from support.brokers import short_folder
from support.condor_pool import Pool, is_alive, open_folder
from support.rabbitmq import RabbitMQ
from support.waiting import eventually

MODES = ("steady", "restart", "thaw", "toggle", "frozen")
HANG_SECONDS = 30.0
_CRASH = re.compile(
    r"^.*(died due to signal|Stack dump|Traceback|ERROR \".*\" at line"
    r"|(The \w+ \(pid \d+\)) exited with status [^0]).*",
    re.MULTILINE,
)
_HANG = re.compile(r"^.*(Timeout for \w+ shutdown has expired|appears hung).*", re.MULTILINE)
#: Shadows and starters are killed by design in a fast stop, and their parents' logs say so.
_KILLED = re.compile(r"(?i)(shadow|starter|process|job).*signal (9|3|15)\b")


def _settings(plugin: Path, url: str, folder: Path) -> str:
    """The lines that an administrator would add."""
    (folder / "sidecar.toml").write_text(f'broker = "{url}"\nstate_dir = "{folder}/state"\n')
    (folder / "sidecar.toml").chmod(0o600)
    command = [sys.executable, "-m", "staysail", "condor", "config", "--load", str(plugin)]
    return subprocess.check_output([*command, "--config", folder / "sidecar.toml"], text=True)


class _Round:
    def __init__(self, plan: Plan, pool: Pool, node: RabbitMQ, proxy: CountingProxy) -> None:
        self._plan, self._pool, self._node, self._proxy = plan, pool, node, proxy
        self.failures: list[tuple[str, str]] = []
        self.running, self.stop_seconds = 0, 0.0

    def play(self) -> None:
        faults = network_faults(self._proxy) | broker_faults(self._node)
        in_force: dict[str, contextlib.ExitStack] = {}
        self._node.start()
        connections = self._proxy.connections
        with contextlib.ExitStack() as held:
            held.callback(self._pool.kill)
            try:
                for step in self._plan.steps:
                    match step.verb:
                        case "start":
                            self._start(connections)
                        case "link" | "recover":
                            self._await_answer()
                        case "wait":
                            time.sleep(step.amount)
                        case "impose":
                            in_force[step.what] = held.enter_context(contextlib.ExitStack())
                            in_force[step.what].enter_context(faults[step.what](step.amount))
                        case "lift":
                            in_force.pop(step.what).close()
                        case "stop":
                            self._stop()
                        case _:
                            raise NotImplementedError(step)
            except (AssertionError, subprocess.TimeoutExpired) as error:
                self.failures.append(("hang", f"at '{step}': {error}"))
        self._search_logs()

    def _start(self, connections: int) -> None:
        pool = self._pool
        pool.start()
        # With no lease, a job does not wait for the starter of the round before.
        pool.submit(count=2, arguments=1 + self._plan.number % 4, job_lease_duration=0)
        eventually(lambda: self._proxy.connections > connections)
        if self._plan.number % 2:
            self.running = len(eventually(lambda: pool.jobs("Owner", constraint="JobStatus == 2")))

    def _await_answer(self) -> None:
        with contextlib.closing(Witness(self._node.url())) as witness:
            eventually(lambda: witness.open() or witness.is_open)
            eventually(witness.is_answered)

    def _stop(self) -> None:
        pool, began = self._pool, time.monotonic()
        processes = pool.processes()
        os.kill(pool.pid("master"), signal.SIGQUIT if self._plan.number % 3 else signal.SIGTERM)
        eventually(lambda: not any(map(is_alive, processes)), HANG_SECONDS)
        self.stop_seconds = time.monotonic() - began
        if status := pool.stop():
            self.failures.append(("crash", f"the master ended with status {status}"))

    def _search_logs(self) -> None:
        """The logs are then removed, so that no round is judged by another's."""
        pool = self._pool
        texts = {log: log.read_text(errors="replace") for log in pool.log.glob("*Log*")}
        texts[pool.folder / "master.out"] = (pool.folder / "master.out").read_text(errors="replace")
        for log, text in texts.items():
            for kind, pattern in (("crash", _CRASH), ("hang", _HANG)):
                for line in (found[0] for found in pattern.finditer(text)):
                    if log == pool.log_of("master") or not _KILLED.search(line):
                        self.failures.append((kind, f"{log.name}: {line}"))
            log.unlink()
        proofs = [(daemon, "Staysail plugin: writing to") for daemon in ("schedd", "collector")]
        proofs += [("master", f"The {name} (pid") for name in ("SCHEDD", "COLLECTOR", "STAYSAIL")]
        for daemon, proof in proofs:
            if proof not in texts.get(pool.log_of(daemon), ""):
                self.failures.append(("untested", f"the {daemon}'s log lacks '{proof}'"))


def run() -> Iterator[Figure]:
    count = int(os.environ.get("STAYSAIL_TEST_ROUNDS", 100))
    seed, began, rounds = int(os.environ.get("STAYSAIL_TEST_SEED", 1)), time.monotonic(), []
    with (
        open_folder() as folder,
        short_folder() as private,
        RabbitMQ(private / "rabbitmq") as node,
        CountingProxy(node.url()) as proxy,
    ):
        hook.build(plugin := folder / "plugin.so")
        pool = Pool(folder / "pool", env={"XDG_RUNTIME_DIR": str(private)})
        with pool.config_file.open("a") as config:
            config.write(_settings(plugin, proxy.url, private))
        for number in range(1, count + 1):
            plan = plan_round(seed, number, MODES)
            rounds.append(played := _Round(plan, pool, node, proxy))
            played.play()
            for kind, detail in played.failures:
                print(f"round {number} ({plan.scenario}): {kind}: {detail}", file=sys.stderr)
            if len(rounds) >= 2 and all(each.failures for each in rounds):
                raise RuntimeError("every round fails, so the set-up is broken")
    failed = Counter(kind for each in rounds for kind in {kind for kind, _ in each.failures})
    stops = [each.stop_seconds for each in rounds]
    yield Figure("rounds with a crash", failed["crash"], f"of {count}", at_most=0)
    yield Figure("rounds with a hang", failed["hang"], f"of {count}", at_most=0)
    yield Figure("rounds without plugin or sidecar", failed["untested"], f"of {count}", at_most=0)
    yield Figure("jobs seen running", sum(each.running for each in rounds), at_least=count // 2)
    yield Figure("stopping the pool, median", median(stops), "s")
    yield Figure("stopping the pool, worst", max(stops), "s", at_most=HANG_SECONDS)
    yield Figure("whole run", (time.monotonic() - began) / 60, "min")
