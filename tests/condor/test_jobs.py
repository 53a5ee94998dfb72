"""Jobs, submissions and their events, as a console sees them."""

import json
import os
import signal
import time

import pytest

import staysail
from staysail.console import Gap
from staysail_plugins.condor.queue import service
from support.command import Command
from support.job_queue import (
    Served,
    append,
    change,
    cluster,
    disagreements,
    header,
    plugins,
    replace,
    transaction,
)
from support.waiting import PATIENCE, eventually, take, until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job_queue.log"


def serve(site, path, **options):
    site.agent(plugins=plugins(path), **options)
    return Served(site.console())


def test_jobs_and_submissions_are_served_by_query(hub_site, path):
    path.write_text(
        header()
        + cluster(1, 1, 5, 5, HoldReason='"why"', Args='"600"')
        + cluster(2, 2, Submission='"sweep"')
        + cluster(3, 1, DAGManJobId=2)
        + cluster(4, 4, DAGManJobId=4, QDate=10**18)
    )
    os.utime(path, (0, time.time() - 1000))
    queue = serve(hub_site, path).await_totals(idle=2, held=2, running=1, completed=1)

    assert [job["id"] for job in queue.get("condor.job", where="status=held")] == ["1.1", "1.2"]
    arguments = "get", "condor.job", "--where", "status=held", "--key", "id=1.2", "--json"
    with Command(*arguments, "--broker", hub_site.broker.url) as command:
        (job,) = (record["values"] for record in command.ends(0).records)
    assert (job["owner"], job["hold_reason"], job["submission"]) == ("kim", "why", "schedd#1")
    assert job["age"] >= 1000 and queue.server["age"] >= 1000
    assert queue.get("condor.job", key={"id": "nonsense"}) == []
    ad = queue.console.call("worker", "condor.job", "get_ad", {"text": True}, key={"id": "1.0"})
    assert (ad["Args"], queue.call("get_job_ad", id="1.0")["Args"]) == ('"600"', "600")
    for id, code in (("1.9", "no-such-job"), ("1", "bad-job-id")):
        with pytest.raises(staysail.FailedError) as error:
            queue.call("get_job_ad", id=id)
        assert error.value.code == code

    def counts():
        found = queue.get("condor.submission")
        return {each["name"]: (each["idle"], each["running"], each["held"]) for each in found}

    assert counts() == {"schedd#1": (1, 0, 2), "sweep": (1, 1, 0), "schedd#4": (0, 0, 0)}
    page = queue.console.call(
        "worker", "condor.submission", "get_job_summaries", {"limit": 1}, key={"name": "sweep"}
    )
    summary = {
        "ClusterId": 2,
        "ProcId": 0,
        "QDate": 1798189204,
        "JobStatus": 2,
        "Cmd": "/bin/sleep",
    }
    jobs = [{"id": "2.0", "status": "running", "ad": summary}]
    assert page == {"jobs": jobs, "next": "2.0", "incomplete": None}
    append(path, change("01.-1", Submission='"sweep"') + "102 4.0\n")
    eventually(lambda: counts() == {"sweep": (2, 1, 2)})


def test_pages_are_bounded_in_jobs_and_in_bytes(hub_site, path):
    path.write_text(header() + cluster(1, *[1, 5] * 20, Large=f'"{"x" * 50_000}"'))
    queue = serve(hub_site, path).await_totals(idle=20, held=20)

    assert len(queue.call("query_jobs")["jobs"]) == 10
    assert [job["id"] for job in queue.query()] == [f"1.{n}" for n in range(40)]
    held = queue.query(constraint="JobStatus == 5", attributes=["procid", "None"], limit=15)
    assert [job["ad"] for job in held] == [{"procid": n} for n in range(1, 40, 2)]
    with pytest.raises(staysail.FailedError, match="limit must be"):
        queue.call("query_jobs", limit=0)


def test_a_burst_larger_than_the_ring_loses_no_event(hub_site, path):
    count = 5000
    path.write_text(header() + cluster(1, *[1] * count))
    queue = serve(hub_site, path, ring_bytes=512 * 1024).await_totals(idle=count)
    held = (change(f"1.{n}", JobStatus=5, HoldReason=f'"{"r" * 400}"') for n in range(count))

    with queue.console.events(schema="condor.*", from_start=True) as stream:
        (first,) = take(stream, 1)
        append(path, transaction(*held))
        events = take(stream, count)
    assert (first.schema, first.values["jobs"]) == ("condor.job_events_missed", count)
    assert not any(isinstance(event, Gap) for event in events)
    assert [event.values["id"] for event in events] == [f"1.{n}" for n in range(count)]
    assert {(e.values["previous"], e.values["status"]) for e in events} == {("idle", "held")}


@pytest.mark.logs_errors
def test_a_queue_that_cannot_be_read_is_never_taken_for_an_empty_one(hub_site, path, monkeypatch):
    monkeypatch.setattr(service, "PATIENCE", 0.1)
    queue = serve(hub_site, path)

    def findings():
        known = "staysail.finding" in queue.console.agents()[0].schemas
        return {f["code"]: f["summary"] for f in queue.get("staysail.finding")} if known else {}

    eventually(lambda: "No such file" in findings().get("unreadable-queue", ""))
    assert queue.console.get("condor.job").failures["worker"].code == "no-queue"
    replace(path, header() + cluster(1, 1))
    queue.await_totals(idle=1)
    append(path, "rubbish\n")
    eventually(lambda: "line 11" in findings().get("damaged-queue", ""))
    assert [job["id"] for job in queue.get("condor.job")] == ["1.0"]
    replace(path, header(2) + cluster(1, 5))
    eventually(lambda: queue.totals() == {"held": 1} and not findings())
    assert queue.server["problem"] is None


def test_the_mirror_agrees_with_a_real_schedd_and_outlives_it(pool, hub_site):
    queue = serve(hub_site, pool.queue_log).await_totals()
    odd = {"+Path": r'"C:\dir \"q\" é"', "+Sum": "ProcId + 1", "environment": '"PW=hunter2"'}

    def ads():
        return {job["id"]: job["ad"] for job in queue.query()}

    with queue.console.events(schema="condor.job_changed") as stream:
        number = pool.submit(odd, count=2, hold=True)
        queue.await_totals(held=2)
        assert disagreements(ads(), pool.jobs()) == []

        pool.run("condor_release", job := f"{number}.0")
        queue.await_totals(held=1, running=1)
        eventually(lambda: " ClaimId " in pool.queue_log.read_text())
        claim = pool.queue_log.read_text().rpartition(" ClaimId ")[2].splitlines()[0]
        assert "hunter2" not in (shown := json.dumps(ads())) and claim[-30:-1] not in shown
        with pool.frozen("schedd"):
            assert [each["id"] for each in queue.query(constraint="Sum == 1")] == [job]

        pool.run("condor_rm", job)
        queue.await_totals(held=1)
        inode = pool.queue_log.stat().st_ino
        pool.restart("schedd", signal.SIGKILL)
        assert pool.queue_log.stat().st_ino != inode
        pool.run("condor_qedit", number, "Mark", "1")
        eventually(lambda: ads()[f"{number}.1"].get("Mark"), PATIENCE)
        assert disagreements(ads(), pool.jobs()) == []
        pool.run("condor_rm", number)
        last = f"{number}.1", None  # an earlier test's jobs may still be leaving the pool
        events = until(stream, lambda e: (e.values["id"], e.values["status"]) == last)
    steps = {
        id: [e.values["status"] for e in events if e.values["id"] == id]
        for id in (job, f"{number}.1")
    }
    assert list(steps.values()) == [
        ["held", "idle", "running", "removed", None],
        ["held", "removed", None],
    ]
