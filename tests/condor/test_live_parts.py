"""What the live findings must not be fooled by: old lines, idle daemons and stale answers."""

import contextlib
import os
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest
import trio

import staysail
from staysail.console import open_console
from staysail_plugins.condor import CondorPlugin
from staysail_plugins.condor.control import Control
from staysail_plugins.condor.incidents import Rules
from staysail_plugins.condor.knobs import ha_lock
from staysail_plugins.condor.live import past
from staysail_plugins.condor.live.logs import Logs
from staysail_plugins.condor.live.peers import Peers, are_partners
from staysail_plugins.condor.live.shared import ScheddHost
from staysail_plugins.condor.live.waits import Waits
from staysail_plugins.condor.publishing import Publisher
from staysail_plugins.condor.view import PoolView
from support.waiting import PATIENCE, eventually

START = "** condor_master (CONDOR_MASTER) STARTING UP"
SPAWN = 'Started DaemonCore process "/usr/sbin/condor_schedd", pid and pgroup = 12'
CRASH = "The SCHEDD (pid 12) died due to signal 11 (Segmentation fault)"
SIGNAL = "Caught SIGQUIT: si_pid=77 si_uid=0"
EXIT = "**** condor_master (condor_MASTER) pid 11 EXITING WITH STATUS 0"


def write(path, *lines, form="%m/%d/%y %H:%M:%S"):
    """Each line is the seconds since it was logged, and its text."""
    with path.open("a") as file:
        for ago, text in lines:
            file.write(f"{time.strftime(form, time.localtime(time.time() - ago))} {text}\n")


@pytest.fixture
def logs(tmp_path):
    with contextlib.closing(Logs(PoolView({"MASTER_LOG": str(tmp_path / "MasterLog")}))) as made:
        yield made


def ending(ago, *more):
    """A run that was stopped 40 s after it started."""
    lines = [(ago + 40, START), (ago + 40, SPAWN), (ago, SIGNAL)]
    return [*lines, *((ago, text) for text in (*more, EXIT))]


@pytest.mark.parametrize("form", ["%m/%d/%y %H:%M:%S", "%m/%d %H:%M:%S", "(%s)"])
@pytest.mark.parametrize(
    ("lines", "current", "last_run"),
    [
        ([(9000, START), (9000, SPAWN), (3600, CRASH)], [], []),
        ([(9000, START), (9000, SPAWN), (100, CRASH), (90, SPAWN)], [], []),
        ([(9000, START), (9000, SPAWN), (5, CRASH)], ["crash"], []),
        (ending(60), ["early-stop"], []),
        (ending(3600), [], []),
        ([*ending(3600, CRASH), (2, START)], [], ["crash-at-exit", "early-stop"]),
        ([*ending(3600, CRASH), (600, START), (600, SPAWN)], [], []),
        ([*ending(200_000), (2, START)], [], []),
        ([*ending(5), (2, START)], [], []),
        ([*ending(9000), (8000, START), (3000, SIGNAL), (3000, EXIT), (2, START)], [], []),
    ],
)
def test_only_news_is_taken_from_old_lines(tmp_path, logs, form, lines, current, last_run):
    write(tmp_path / "MasterLog", *lines, form=form)
    news = past.replay(Rules(), logs.history(), time.time())
    assert [code for code, _ in news.current] == current
    assert sorted(found.code for found in news.last_run) == last_run
    assert logs.poll() == []


def test_a_new_line_is_read_once_and_as_new_whatever_its_stamp_says(tmp_path, logs):
    write(tmp_path / "MasterLog.old", (50, START))
    write(log := tmp_path / "MasterLog", (40, SPAWN))
    began = time.time()
    assert [line.text for line in logs.history()] == [START, SPAWN]
    write(log, (7200, CRASH))
    log.rename(tmp_path / "MasterLog.old")
    write(log, (-7200, SPAWN))
    lines = logs.poll()
    assert [line.text for line in lines] == [CRASH, SPAWN]
    assert all(began <= line.time <= time.time() for line in lines)


def test_a_log_that_cannot_be_read_is_a_problem_and_a_missing_one_is_not(tmp_path, logs):
    logs.poll()
    assert logs.problems == {}
    os.mkfifo(tmp_path / "MasterLog")
    logs.poll()
    assert "Not a regular file" in logs.problems[str(tmp_path / "MasterLog")]


@pytest.mark.parametrize(
    ("name", "script", "how"),
    [
        ("condor_idle", "read -t 600", None),
        ("condor_blocked", "read", "blocked"),
        ("helper", "read", None),
        ("condor_spinning", "while :; do :; done", "spinning"),
    ],
)
def test_a_daemon_is_stuck_unless_it_waits_for_work(tmp_path, name, script, how):
    (tmp_path / name).symlink_to(shutil.which("bash"))
    command = [tmp_path / name, "-c", f"echo; {script}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            waits = Waits(process.pid, 0.02)
            if how:
                assert eventually(lambda: waits.sample(time.monotonic())).how == how
            else:
                assert not any(waits.sample(now) for now in range(100))
        finally:
            process.kill()


def host(**fields):
    usual = {"name": "ha@", "pool": "cm", "host": "a", "state": "working", "pid": 10, "age": 0.0}
    usual |= {"lock": "/ha/SCHEDD.lock", "lock_inode": 5, "paths_version": "", "paths_omitted": 0}
    return ScheddHost(**usual | fields)


def test_partners_share_a_name_or_the_lock_file_itself():
    assert are_partners(host(), host(lock="/mnt/SCHEDD.lock", lock_inode=None))
    assert are_partners(host(), host(name="b"))
    assert not are_partners(host(), host(name="b", lock_inode=6))
    assert not are_partners(host(), host(pool="other", lock_inode=6))
    assert not are_partners(host(lock=None), host(lock=None))
    config = {"MASTER_HA_LIST": "negotiator, schedd", "HA_LOCK_URL": "file:///ha/"}
    assert ha_lock(config) == "/ha/SCHEDD.lock"
    assert ha_lock(config | {"MASTER_HA_LIST": "NEGOTIATOR"}) is None


@pytest.mark.parametrize(("given", "name"), [("ha@", "ha@"), ("ha@b", "ha@b"), ("ha", "local@a")])
def test_a_standby_does_not_take_the_name_of_another_schedd_on_its_host(hub_site, given, name):
    config = {"FULL_HOSTNAME": "a", "DAEMON_LIST": "SCHEDD", "SCHEDD_NAME": given}
    view = PoolView(config, {"scheduler": [{"name": "local@a", "machine": "a"}]})
    publisher = Publisher(hub_site.agent(), Control(None, view, None))
    publisher.publish_daemons()
    assert publisher.name_of("scheduler") == name


async def test_a_split_brain_takes_two_fresh_answers_from_another_schedd(hub_site):
    ours, theirs, shown, told = hub_site.agent("a"), hub_site.agent("b"), [], [host()]
    theirs.serve(ScheddHost, lambda key, after, limit: [(1, told[0])][after:])
    assert await theirs.aflush(PATIENCE)
    lock = SimpleNamespace(describe=host, partners=[])
    desk = SimpleNamespace(show=lambda _, found: shown.append([each.code for each in found]))
    peers = Peers(ours, lock, None, desk, 1)
    async with open_console(ours) as console:

        async def compare(**fields):
            told[0] = host(**{"host": "b", "pid": 20} | fields)
            await peers._compare(console)
            return shown[-1]

        with trio.fail_after(PATIENCE):
            while await compare(pid=None) == [] and not lock.partners:
                await trio.sleep(0.02)
        for fields in ({"age": 60.0}, {"host": "a", "pid": 10}, {"pid": None}):
            assert await compare(**fields) == await compare(**fields) == []
        assert await compare() == await compare(pid=None) == []  # a hand-over
        assert [await compare(), await compare()] == [[], ["split-brain"]]
        assert await compare(pid=None) == []


async def test_an_agent_lends_a_console_its_link_or_says_why_not(hub_site, monkeypatch):
    agent = hub_site.agent()
    with pytest.raises(staysail.ConfigError, match="heartbeat: an agent brings its own"):
        await open_console(agent, heartbeat=1).__aenter__()
    monkeypatch.setenv("STAYSAIL_DISABLED", "1")
    with pytest.raises(staysail.ConfigError, match="disabled"):
        await open_console(staysail.start()).__aenter__()


def test_thresholds_are_checked_settings():
    limits = CondorPlugin({"thresholds": {"stuck_after": "1m"}}).settings.thresholds
    assert (limits.stuck_after, limits.storm_shadows) == (60, 6)
    with pytest.raises(staysail.ConfigError, match=r"thresholds\.stuck: .* try 'stuck_after'"):
        CondorPlugin({"thresholds": {"stuck": 1}})
