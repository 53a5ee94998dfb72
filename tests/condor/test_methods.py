"""The daemons' methods, on a real pool."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import staysail
from staysail._cli.call import call
from staysail_plugins.condor.settings import CondorSettings
from support.condor_agent import Operator
from support.condor_pool import USER
from support.waiting import eventually


def test_a_job_from_submission_to_removal(operator, pool):
    ad = {"Owner": USER, "Cmd": "/bin/sleep", "Args": "600", "Iwd": str(pool.home())}
    ad |= {"Requirements": "true", "Twice": "2 * 21", "Text": "2 * 21"}
    job = operator.call("scheduler", "submit_job", ad=ad, expressions=["Twice"], environment="A=1")
    found = pool.jobs()[job]
    assert (found["Owner"], found["Text"], found["Environment"]) == (USER, "2 * 21", "A=1")
    assert pool.run("condor_q", job, "-af", "Twice") == "42\n"
    pool.wait_for_status(job, 2)
    startd = psutil.Process(pool.pid("startd"))
    (sleeper,) = eventually(lambda: [p for p in startd.children(True) if _words(p)[1:] == ["600"]])
    assert sleeper.username() == USER

    for method, status in [("suspend_jobs", 7), ("continue_jobs", 2)]:
        done = operator.call("scheduler", method, constraint="true")
        assert done == {"matched": 1, "changed": 1, "jobs": [job]}
        pool.wait_for_status(job, status)
        eventually(lambda s=status: (sleeper.status() == psutil.STATUS_STOPPED) == (s == 7))
    for method, status in [("suspend_job", 7), ("continue_job", 2), ("hold_job", 5)]:
        operator.call("scheduler", method, id=job)
        pool.wait_for_status(job, status)
    operator.refused("wrong-status", "scheduler", "hold_job", id=job)
    operator.call("scheduler", "set_job_attribute", id=job, name="Colour", value='"red"')
    assert pool.jobs()[job]["Colour"] == "red"
    operator.call("scheduler", "release_job", id=job)
    assert pool.jobs()[job]["JobStatus"] != 5
    operator.call("scheduler", "remove_job", id=job)
    eventually(lambda: job not in pool.jobs("JobStatus"))


def test_a_missing_job_is_an_error(operator):
    for method in ("hold_job", "release_job", "remove_job", "suspend_job", "continue_job"):
        operator.refused("no-such-job", "scheduler", method, id="999999.0")
    for name in ("JobPrio", "Colour"):
        operator.refused(
            "no-such-job", "scheduler", "set_job_attribute", id="999999.0", name=name, value="1"
        )
    operator.refused("no-such-job", "scheduler", "remove_jobs", constraint="ClusterId == 999999")
    operator.refused("bad-argument", "scheduler", "remove_jobs", constraint=r'Cmd == "a\\"')
    for text in ("1", "1.0 || true", "1.0\n", "0.0", "1.-1", "4294967297.0"):
        operator.refused("bad-job-id", "scheduler", "remove_job", id=text)


def test_jobs_by_constraint_and_a_dry_run(operator, pool):
    cluster = pool.submit(count=4, requirements="false")
    odd = {"constraint": f'ClusterId == {cluster} && ProcId % 2 == 1 && regexp("\\\\w", Owner)'}
    ids = [f"{cluster}.1", f"{cluster}.3"]

    def column(name):
        return [ad[name] for _, ad in sorted(pool.jobs(name).items())]

    dry = {"matched": 2, "changed": 0, "jobs": ids}
    assert operator.call("scheduler", "remove_jobs", **odd, dry_run=True) == dry
    edit = {"name": "JobPrio", "value": "7", **odd}
    assert operator.call("scheduler", "edit_jobs", **edit, dry_run=True) == dry
    assert (column("JobStatus"), column("JobPrio")) == ([1, 1, 1, 1], [0, 0, 0, 0])

    done = operator.call("scheduler", "hold_jobs", **odd, reason='full" + Owner + "')
    assert done == dry | {"changed": 2}
    assert pool.jobs()[ids[0]]["HoldReason"].startswith("full' + Owner + '")
    assert operator.call("scheduler", "edit_jobs", **edit) == dry | {"changed": 2}
    assert (column("JobStatus"), column("JobPrio")) == ([1, 5, 1, 5], [0, 7, 0, 7])
    assert operator.call("scheduler", "release_jobs", constraint="true") == dry | {"changed": 2}
    operator.call("scheduler", "remove_jobs", **odd)
    eventually(lambda: column("ProcId") == [0, 2])


def test_limits_priorities_and_configuration(operator, pool):
    operator.call("negotiator", "set_limit", name="licence", max=3)
    job = f"{pool.submit(concurrency_limits='licence:2')}.0"
    pool.wait_for_status(job, 2)
    limits = eventually(
        lambda: (found := operator.call("negotiator", "get_limits"))["licence"]["current"] and found
    )
    assert limits["licence"] == {"current": 2, "max": 3} and "detected_cpus" not in limits

    # More than nine records, which the bindings' own parser mixes up.
    for number in range(11):
        pool.run("condor_userprio", "-setfactor", f"u{number}@x", 100 + number)
    operator.call("negotiator", "set_priority_factor", name="u9@x", priority_factor=4)
    operator.call("negotiator", "set_usage", name="u9@x", usage=3600)
    operator.call("negotiator", "set_priority", name="u9@x", priority=50)
    record = operator.call("negotiator", "get_stats", name="u9@x")
    assert (record["PriorityFactor"], record["WeightedAccumulatedUsage"]) == (4, 3600)
    assert record["Priority"] == pytest.approx(200, rel=0.01)
    operator.refused("no-such-user", "negotiator", "get_stats", name="stranger@x")
    operator.refused("no-such-user", "negotiator", "set_usage", name="u9", usage=1)

    operator.refused("no-such-setting", "negotiator", "get_raw_config", name="COLOUR")
    operator.call("negotiator", "set_raw_config", name="COLOUR", value="dark red")
    operator.call("negotiator", "reconfig")
    assert operator.call("negotiator", "get_raw_config", name="colour") == "dark red"


def _workers():
    children = psutil.Process(os.getpid()).children()
    return [each for each in children if "staysail_plugins.condor.worker" in _words(each)]


def _words(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def test_a_frozen_schedd_holds_up_only_its_own_calls(operator, hub_site, pool, monkeypatch):
    monkeypatch.setenv("CONDOR_PRIVATE_INHERIT", "SessionKey:hush")
    job = f"{pool.submit(hold=True, requirements='false')}.0"
    patient, hasty = operator, Operator(hub_site, pool, "hasty", timeout=4)
    release = ("scheduler", "release_job")
    with ThreadPoolExecutor() as threads, pool.frozen("schedd"):
        waiting = threads.submit(patient.call, *release, id=job)
        dry = threads.submit(hasty.call, "scheduler", "hold_jobs", constraint="true", dry_run=True)
        late = threads.submit(hasty.call, *release, id=job)
        heard = patient.one("master")["last_heard_from"]
        assert patient.call("master", "start", subsystem="STARTD") == "running"
        eventually(lambda: patient.one("master")["last_heard_from"] > heard)
        assert _workers() and not any("hush" in str(each.environ()) for each in _workers())

        assert isinstance(late.exception(), staysail.OutcomeUnknownError)
        assert "the schedd did not answer within 4 s" in str(late.exception())
        assert isinstance(dry.exception(), staysail.FailedError)
        hasty.agent.close()
        eventually(lambda: len(_workers()) == 2)  # the other agent's poller and its call
        assert not waiting.done()
    assert waiting.result() is None
    assert pool.jobs()[job]["JobStatus"] == 1


def test_the_deadline_comes_before_the_command_gives_up():
    (option,) = (each for each in call.params if each.name == "timeout")
    assert CondorSettings().timeout <= option.default - 1
