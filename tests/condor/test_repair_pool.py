"""Offline repair, against a real master and schedd."""

import itertools
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
import trio

from staysail import FailedError
from staysail_plugins.condor.recovery import plans
from staysail_plugins.condor.recovery.exclusion import Guard
from staysail_plugins.condor.recovery.tools import Tools
from support.command import Command
from support.condor_wedge import blocked_pid, wedge
from support.queue_repair import crashes, read
from support.waiting import PATIENCE, eventually

ALONE = {"DAEMON_LIST": "MASTER SCHEDD"}


def repair(*arguments, **options):
    with Command("condor", "repair", *arguments, **options) as command:
        return command.status, command.out, command.err


def refusal():
    try:
        Guard(Tools(None)).prove()
    except FailedError as error:
        return error.code
    return None


def switch_off(pool):
    pool.run("condor_off", "-fast", "-daemon", "schedd")
    eventually(lambda: refusal() is None)


def test_a_wedged_schedd_is_repaired_offline_and_runs_the_remaining_jobs(make_pool):
    pool = make_pool()
    others = pool.submit(count=2, executable="/bin/echo", output="out.$(Process)", hold=True)
    stuck = wedge(pool)
    os.kill(stuck.pid, signal.SIGKILL)
    pid = eventually(lambda: (pid := blocked_pid(pool)) != stuck.pid and pid)  # it wedges again

    status, _, err = repair("redirect-log", stuck.cluster, "--yes")
    assert status == 1
    assert (
        f"`condor_off -fast -daemon schedd`, and if it is wedged and stays, `kill -9 {pid}`" in err
    )
    pool.run("condor_off", "-fast", "-daemon", "schedd")
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: refusal() is None)

    chosen = "--constraint", f'UserLog == "{stuck.log}"'
    before = pool.queue_log.read_bytes()
    with Command("condor", "repair", "redirect-log", *chosen, terminal=(24, 200)) as command:
        command.await_text(f'UserLog: "{stuck.log}" -> "/dev/null"').await_text("Go ahead?")
        assert pool.queue_log.read_bytes() == before
        command.type("y\n").ends(0, "Changed 2 jobs")

    pool.run("condor_on", "-daemon", "schedd")
    pool.start()
    pool.run("condor_release", others)
    eventually(lambda: not pool.jobs("JobStatus"))
    assert [(pool.home() / f"out.{n}").read_text() for n in range(2)] == ["600\n"] * 2


def test_the_schedd_takes_each_repair_and_an_undo_after_it_has_run(make_pool):
    pool = make_pool(ALONE | {"MASTER_BACKOFF_CONSTANT": 600, "MASTER_BACKOFF_CEILING": 600})
    pool.submit(count=3, environment="PASSWORD=sesame")
    os.kill(pool.pid("schedd"), signal.SIGKILL)
    eventually(lambda: refusal() == "schedd-due")
    switch_off(pool)

    before = pool.queue_log.read_bytes()
    status, out, err = repair("remove", "1.1")
    assert (status, pool.queue_log.read_bytes()) == (2, before)
    assert "JobStatus: 1 -> 3" in out and "needs --yes" in err
    reason = 'a "b" c\\d é; 106'
    with Command("condor", "repair", "hold", "1.0", "--reason", reason, "--yes", "--json") as held:
        *changes, result = held.ends(0).records
        assert {"id": "1.0", "attribute": "JobStatus", "before": "1", "after": "5"} in changes
        assert "sesame" not in held.so_far
    queue, guard = read(pool.queue_log), Guard(Tools(None))
    queue.apply(plans.remove([queue.mirror.job("1.1")], "why", 99), guard)
    queue, values = read(pool.queue_log), {"JobPrio": "7", "Odd": 'strcat("a\\b", "\\"c")'}
    queue.apply(trio.run(plans.edit, [queue.mirror.job("1.2")], values), guard)

    pool.run("condor_on", "-daemon", "schedd")
    pool.start()
    eventually(lambda: "1.1" not in pool.jobs("JobStatus"))
    assert pool.jobs()["1.0"]["HoldReason"] == reason
    assert pool.run("condor_q", "1.2", "-af", "JobPrio", "Odd") == '7 a\\b"c\n'
    pool.submit()
    pool.stop()
    assert repair("undo", result["backup"], "--yes", "--broker", "unused")[0] == 0
    pool.start()
    jobs = pool.jobs("JobStatus", "HoldReason")
    assert {id: ad["JobStatus"] for id, ad in jobs.items()} == {"1.0": 1, "1.2": 1, "2.0": 1}
    assert "HoldReason" not in jobs["1.0"]


def test_the_schedd_opens_whatever_an_interruption_leaves(make_pool, tmp_path):
    pool = make_pool(ALONE)
    pool.submit(count=2)
    switch_off(pool)
    (copy := tmp_path / "spool/job_queue.log").parent.mkdir()
    # A transaction that lacks only its last newline, and must never count.
    torn = pool.queue_log.read_bytes() + b"105 \n103 1.0 JobPrio 9\n106 "
    copy.write_bytes(torn)
    states = {each.read_bytes(): each.parent for each in crashes(copy)}
    assert len(states) == 2
    for queue, folder in states.items():
        for each in folder.iterdir():
            (pool.spool / each.name).write_bytes(each.read_bytes())
        pool.run("condor_on", "-daemon", "schedd")
        pool.start()
        seen = [(ad["JobStatus"], ad["JobPrio"]) for ad in pool.jobs().values()]
        assert seen == [(1 if queue == torn else 5, 0)] * 2
        switch_off(pool)


def test_a_schedd_that_is_started_during_a_repair_wins(make_pool):
    pool = make_pool(ALONE)
    pool.submit()
    switch_off(pool)
    proofs = itertools.count()

    class Overtaken(Guard):
        def prove(self):
            super().prove()
            if next(proofs) == 1:  # the last one before the rename has just passed
                pool.run("condor_on", "-daemon", "schedd")
                ours = rf"BREAKING +\w+ +{os.getpid()} "
                eventually(lambda: re.search(ours, Path("/proc/locks").read_text()))

    queue = read(pool.queue_log)
    with pytest.raises(FailedError, match="nothing was changed: a schedd is opening the queue"):
        queue.apply(plans.hold(queue.mirror.jobs(), "why", 99), Overtaken(Tools(None)))
    pool.start()
    assert pool.jobs("JobStatus")["1.0"]["JobStatus"] == 1


def test_masters_and_standbys_are_kept_out_while_a_repair_is_written(make_pool):
    shared = {"MASTER_HA_LIST": "SCHEDD", "HA_LOCK_URL": "file:$(SPOOL)", "HA_POLL_PERIOD": 1}
    pool = make_pool(ALONE | shared)
    lock = pool.spool / "SCHEDD.lock"
    assert lock.exists()
    with pool.frozen("master"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tools._run, "__kwdefaults__", {"timeout": 0.3})
        assert refusal() == "silent-master"
    switch_off(pool)
    pool.kill()

    lock.touch()  # another host's, and expired
    assert refusal() == "ha-lock"
    lock.unlink()
    with (guard := Guard(Tools(None))).held():
        guard.prove()
        assert lock.stat().st_mtime > time.time() + 60
        assert refusal() == "busy"
        master = [pool.release / "sbin/condor_master", "-f"]
        assert subprocess.run(master, env=pool.environment, timeout=PATIENCE).returncode
        assert "Can't get lock" in pool.log_of("master").read_text()
    assert refusal() is None
