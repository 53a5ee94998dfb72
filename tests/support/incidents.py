"""Stages each incident on real pools, and waits for its finding to be raised and cleared.

Each scene takes a ``Stage``, and yields an ``Outcome`` for each incident in it.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from support.condor_pool import USER, Pool, open_folder
from support.condor_wedge import wedge
from support.sidecars import Sidecar
from support.waiting import PATIENCE, eventually

QUICK = {
    **dict.fromkeys(("stuck_after", "exit_grace", "reap_grace", "settled_after", "dry_for"), 1),
    "restart_within": 0.5,
    "compare_every": 0.3,
    "storm_shadows": 3,
    "storm_window": 4,
}
SUBMIT_HOST = {"DAEMON_LIST": "MASTER COLLECTOR SCHEDD"}
#: An exit handler like the old agent's, which crashes or waits while a file says so.
_BAD_PLUGIN = """
#include <csignal>
#include <unistd.h>
static struct AtExit {
    pid_t daemon = getpid();
    ~AtExit() {
        if (getpid() != daemon) return;
        while (access(FOLDER "/hang", F_OK) == 0) sleep(1);
        if (access(FOLDER "/crash", F_OK) == 0) raise(SIGSEGV);
    }
} at_exit;
"""


@dataclass
class Outcome:
    code: str
    case: str
    summary: str
    evidence: list[str]
    #: Seconds from the condition, and from its end.
    appeared: float
    cleared: float | None = None
    #: Negotiation cycles from the condition.
    cycles: int | None = None


class Watch:
    """A sidecar's findings, as its events tell them."""

    def __init__(self, console, name):
        self.console, self.name = console, name
        self._opening = console.events(agent=name, from_start=True)
        self._unread = []
        #: The code of every finding that has been read so far.
        self.codes = set()

    def __enter__(self):
        self._events = self._opening.__enter__()
        return self

    def __exit__(self, *error):
        return self._opening.__exit__(*error)

    def event(self, schema, **wanted):
        """The next one with these values that has not been asked for."""
        give_up = time.monotonic() + 3 * PATIENCE
        while True:
            for event in self._unread:
                if event.schema == schema and wanted.items() <= event.values.items():
                    self._unread.remove(event)
                    return event
            try:
                event = self._events.receive(give_up - time.monotonic())
            except TimeoutError:
                raise AssertionError(f"no {schema} {wanted}; open: {self.open()}") from None
            if hasattr(event, "schema"):
                self._unread.append(event)
                if event.schema == "staysail.finding_raised":
                    assert event.values["code"] != "failed-plugin", event.values["evidence"]
                    self.codes.add(event.values["code"])

    def open(self):
        found = self.console.get("staysail.finding", agent=self.name, timeout=PATIENCE)
        return [dict(record.values) for record in found.items]

    def raised(self, code, subject, since, case=""):
        event = self.event("staysail.finding_raised", code=code, subject=subject)
        told = event.values
        assert told["advice"]
        return Outcome(code, case, told["summary"], told["evidence"], event.time_ns / 1e9 - since)

    def cleared(self, outcome, subject, since):
        event = self.event("staysail.finding_cleared", code=outcome.code, subject=subject)
        outcome.cleared = event.time_ns / 1e9 - since
        return outcome


class Stage(contextlib.ExitStack):
    """With no *thresholds*, sidecars have every default."""

    def __init__(self, site, thresholds=None):
        super().__init__()
        self.site, self.thresholds, self.watches = site, thresholds, []

    def pool(self, config, kind=Pool):
        pool = kind(self.enter_context(open_folder()), config)
        self.callback(pool.kill)
        return pool

    def settings(self, pool):
        """The name of a sidecar for the pool, and its file."""
        name, path = f"condor@{pool.folder.name}", pool.folder / "sidecar.toml"
        limits = "".join(f"{key} = {value}\n" for key, value in (self.thresholds or {}).items())
        path.write_text(
            f'broker = "{self.site.broker.url}"\nname = "{name}"\nstate_dir = "state"\n'
            f'ring_bytes = "256KiB"\n[plugins.condor]\nconfig = "{pool.config_file}"\n'
            f"[plugins.condor.thresholds]\n{limits}"
        )
        path.chmod(0o600)
        return name, path

    def watch(self, pool):
        """An independent sidecar, which knows the pool's daemons."""
        name, path = self.settings(pool)
        sidecar = self.enter_context(Sidecar(self.site, "--config", path, name=name))
        self.callback(lambda: sidecar.signal().status)
        return self.follow(name)

    def follow(self, name):
        console = self.enter_context(self.site.console())
        eventually(lambda: any("condor.stop_ordered" in a.schemas for a in console.agents(name)))
        self.watches.append(self.enter_context(Watch(console, name)))
        return self.watches[-1]

    def sender(self):
        """A script that sends SIGQUIT to the pid that it is given, and is gone at once."""
        command = ["sh", "-c", "read pid; kill -QUIT $pid", "boot-script", "--password=hunter2"]
        return self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, text=True))


def _with_bad_plugin(pool):
    plugin = pool.folder / "bad.so"
    command = ["c++", "-shared", "-fPIC", f'-DFOLDER="{pool.folder}"', "-o", plugin, "-xc++", "-"]
    subprocess.run(command, input=_BAD_PLUGIN, text=True, check=True)
    pool.configure({"SCHEDD.PLUGINS": plugin})
    return pool


def logged(pool, daemon, pattern):
    return len(re.findall(pattern, pool.log_of(daemon).read_text(errors="replace")))


def _restart_schedd(pool):
    pool.run("condor_on", "-daemon", "schedd")
    pool.start()


def endings(stage):
    """Incidents 1 to 3, on one host."""
    pool, sender = _with_bad_plugin(stage.pool(SUBMIT_HOST)), stage.sender()
    pool.start()
    watch = stage.watch(pool)

    began = time.time()
    pool.restart("schedd", signal.SIGSEGV)
    found = watch.raised("crash", "schedd", began)
    yield watch.cleared(found, "schedd", psutil.Process(pool.pid("schedd")).create_time())

    (pool.folder / "hang").touch()
    pool.run("condor_off", "-fast", "-daemon", "schedd")
    eventually(lambda: logged(pool, "schedd", "EXITING WITH STATUS"))
    hang = watch.raised("hang-at-exit", "schedd", time.time())
    began = time.time()
    (pool.folder / "hang").rename(pool.folder / "crash")
    yield watch.cleared(hang, "schedd", began)

    found = watch.raised("crash-at-exit", "schedd", began)
    (pool.folder / "crash").unlink()
    began = time.time()
    _restart_schedd(pool)
    yield watch.cleared(found, "schedd", began)

    # No master loses a child today, but a frozen one reaps none.
    with pool.frozen("master"):
        os.kill(pool.pid("schedd"), signal.SIGKILL)
        began = time.time()
        found = watch.raised("lost-child", "schedd", began)
        stopped = watch.raised("stuck-daemon", "master", began, "SIGSTOP")
        began = time.time()
    yield watch.cleared(found, "schedd", began)
    yield watch.cleared(stopped, "master", began)

    began = time.time()
    sender.communicate(f"{pool.pid('master')}\n")
    found = watch.raised("early-stop", "master", began)
    eventually(lambda: logged(pool, "master", "EXITING WITH STATUS"))
    pool.kill()
    began = time.time()
    pool.start()
    yield watch.cleared(found, "master", began)


def _blocked_writing(pool):
    return "pipe_write" in Path(f"/proc/{pool.pid('schedd')}/wchan").read_text()


def user_logs(stage):
    """Incident 4: the results that are overwritten, and both ways to block on a log."""
    pool, other = (
        stage.pool(SUBMIT_HOST),
        stage.pool(SUBMIT_HOST | {"SCHEDD_NAME": "other@localhost"}),
    )
    pool.start()
    other.start()
    watch, _ = stage.watch(pool), stage.watch(other)

    pool.submit(output="results.txt", error="own.txt")
    other.submit(output="results.txt")  # in a home of its own
    cluster = other.submit(output=pool.home() / "results.txt")
    found = watch.raised("output-collision", subject := "schedd other@localhost", time.time())
    other.run("condor_rm", cluster)
    yield watch.cleared(found, subject, time.time())

    log = wedge(pool).log
    found = watch.raised("stuck-daemon", "schedd", time.time(), "opening a log")
    began = time.time()
    # With both ends open, every open() returns, and writes go on until the pipe is full.
    stage.callback(os.close, pipe := os.open(log, os.O_RDWR | os.O_NONBLOCK))
    yield watch.cleared(found, "schedd", began)

    cluster = pool.submit(log=(second := pool.home() / "full.log"), requirements="false")
    os.rename(log, second)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(pipe, b".")
    removal = subprocess.Popen(
        ["condor_rm", str(cluster)], env=pool.environment, stdout=subprocess.DEVNULL
    )
    stage.enter_context(removal)
    stage.callback(removal.kill)
    eventually(lambda: _blocked_writing(pool))
    found = watch.raised("stuck-daemon", "schedd", time.time(), "an open log")
    began = time.time()
    os.read(pipe, 2**20)
    yield watch.cleared(found, "schedd", began)


class _Standby(Pool):
    def _daemons(self):
        return []  # its schedd starts only when it gets the lock


def high_availability(stage):
    """Incident 2, with two masters that share a lock and a spool."""
    first = stage.pool(SUBMIT_HOST)
    shared = {"MASTER_HA_LIST": "SCHEDD", "HA_LOCK_URL": f"file:{first.spool}"}
    shared |= {
        "SPOOL": first.spool,
        "SCHEDD_NAME": "ha@",
        "COLLECTOR_HOST": f"127.0.0.1:{first.port}",
    }
    shared |= {"HA_LOCK_HOLD_TIME": 5, "HA_POLL_PERIOD": 1}
    first.configure(shared)
    first.start()
    second = stage.pool(shared | {"DAEMON_LIST": "MASTER SCHEDD", "MASTER_NAME": "b@"}, _Standby)
    second.start()
    watch, standby = stage.watch(first), stage.watch(second)

    with first.frozen("schedd"):
        found = watch.raised("stale-ha-lock", "schedd", time.time())
        assert second.pid("schedd") is None
        began = time.time()
    yield watch.cleared(found, "schedd", began)

    with first.frozen("master"):
        eventually(lambda: second.pid("schedd"))
        began = time.time()
        found = standby.raised("split-brain", "schedd", began)
        watch.raised("split-brain", "schedd", began)
        began = time.time()
        for daemon in ("schedd", "master"):  # as the advice says
            os.kill(first.pid(daemon), signal.SIGKILL)
    watch.cleared(found, "schedd", began)
    yield standby.cleared(found, "schedd", began)


def jobs(stage):
    """Incident 5. With default thresholds, cycles are slow enough to be counted."""
    pool = stage.pool({"START": "false", "NEGOTIATOR_INTERVAL": 1 if stage.thresholds else 10})
    (wrapper := pool.folder / "wrapper").write_text('#!/bin/sh\nexec "$@"\n')  # not executable
    pool.configure({"USER_JOB_WRAPPER": wrapper})
    pool.start()
    watch = stage.watch(pool)

    pool.submit(count=4)
    cycles, began = logged(pool, "negotiator", "Finished Negotiation Cycle"), time.time()
    dry = watch.raised("pool-dry", "schedd", began)
    dry.cycles = logged(pool, "negotiator", "Finished Negotiation Cycle") - cycles
    pool.configure({"START": "true"})
    pool.run("condor_reconfig", "-daemon", "startd")
    eventually(lambda: logged(pool, "schedd", "Started shadow"))
    yield watch.cleared(dry, "schedd", time.time())

    enough = (stage.thresholds or {}).get("storm_shadows", 6)
    eventually(lambda: logged(pool, "schedd", r"Shadow pid .* status (4|107)\b") >= enough)
    found = watch.raised("shadow-storm", "schedd", time.time())
    pool.run("condor_rm", USER)
    yield watch.cleared(found, "schedd", time.time())


def under_the_master(stage):
    """Incident 3, told at its next start by a sidecar that was stopped with the pool."""
    pool, sender = stage.pool({"DAEMON_LIST": "MASTER COLLECTOR"}), stage.sender()
    name, settings = stage.settings(pool)
    command = [sys.executable, "-m", "staysail", "condor", "config", "--config", settings]
    with pool.config_file.open("a") as config:
        config.write(subprocess.check_output(command, text=True))
    pool.start()
    watch = stage.follow(name)

    sender.communicate(f"{pool.pid('master')}\n")
    eventually(lambda: logged(pool, "master", "EXITING WITH STATUS"))
    pool.kill()
    # A master that is back any sooner has only been restarted. Its log counts whole seconds.
    time.sleep((stage.thresholds or {}).get("restart_within", 15) + 2)
    began = time.time()
    pool.start()
    found = watch.raised("early-stop", "master", began, "at the next start")
    yield watch.cleared(found, "master", began)


SCENES = endings, user_logs, high_availability, jobs, under_the_master
