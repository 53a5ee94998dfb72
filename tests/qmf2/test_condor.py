"""The real HTCondor classes under their old names. Only the daemons behind them are made up."""

import contextlib
import types
from datetime import UTC, datetime
from typing import Any

import pytest

import staysail
from staysail_plugins.condor.control import Control
from staysail_plugins.condor.job_server import JobServer
from staysail_plugins.condor.master import Master
from staysail_plugins.condor.model import Collector, Submitter
from staysail_plugins.condor.negotiator import Negotiator
from staysail_plugins.condor.queue.ads import EMPTY, Ad, JobAd
from staysail_plugins.condor.scheduler import Scheduler
from staysail_plugins.condor.settings import CondorSettings
from support.qmf_peers import TOPIC, Peer

NAME, GRID = "com.redhat.grid:scheduler:s1", "com.redhat.grid"
SCHEDULER, EXPRESSION = f"{GRID}:scheduler:s1", f"{GRID}.Expression"


class Workers:
    def __init__(self):
        self.tasks = []

    def deadline(self):
        return None

    async def run(self, _daemon, task, _deadline=None, /, **arguments):
        self.tasks.append(arguments)
        if arguments.get("id") == "9.9":
            raise staysail.FailedError("no-such-job", "there is no job 9.9 in the queue")
        if arguments.get("subsystem") == "STARTD":
            raise staysail.FailedError("not-reached", "the master does not answer")
        return {
            "submit.submit": "12.0",
            "negotiator.limits": {"db": {"current": 1, "max": 2}},
            "negotiator.stats": {"Priority": 0.5, "IsAccountingGroup": False},
        }.get(task)


class Submission(staysail.Managed, schema="condor.submission"):
    name: str = staysail.key()

    @staysail.method
    def get_job_summaries(self, after: str = "", text: bool = False) -> dict[str, Any]:
        ad = {"ProcId": "1" if after else "0", "Cmd": '"a\\"b"', "Rank": "1.5", "Nice": "false"}
        why = "cannot read history.1" if self.name == "cut" and not after else None
        return {"jobs": [{"ad": ad}], "next": None if after else "1.0", "incomplete": why}


@pytest.fixture
def workers(start, monkeypatch):
    async def settled(*_, **__):
        return True

    monkeypatch.setattr("staysail_plugins.condor.master.settle", settled)
    workers = Workers()
    born = datetime.fromtimestamp(1000, UTC)
    daemons = [
        Scheduler(name="s1", total_held_jobs=3, daemon_start_time=born),
        Negotiator(name="s1"),
        Master(name="s1"),
    ]
    view = types.SimpleNamespace(subsystems=["SCHEDD", "STARTD"], pid=lambda _: None)
    control = Control(CondorSettings(), view, workers)
    job = JobAd(12 << 32, Ad({"cmd": ("Cmd", '"x"'), "rank": ("Rank", "Memory")}), EMPTY)
    table = types.SimpleNamespace(job={job.number: job}.get)
    mirror = types.SimpleNamespace(table=table, require=lambda: None, age=None, checked=None)
    for daemon in daemons:
        daemon._control = control
        daemon._local = True
    ref = staysail.Ref("condor.scheduler", {"name": "s1"})
    others = Submitter(name="kim", schedd_name="s1", scheduler_ref=ref), Collector(name="s1")
    submissions = Submission(name="s1#1"), Submission(name="cut")
    start(*daemons, *others, *submissions, JobServer(mirror, control, None, name="s1"), name=NAME)
    return workers


def test_objects_and_schemas_have_their_old_names(peer, workers):
    wanted = {"_package_name": GRID, "_class_name": "scheduler"}
    (scheduler,) = peer.query(NAME, _schema_id=wanted, _where=["eq", "Name", ["quote", "s1"]])
    old = {"TotalHeldJobs": 3, "DaemonStartTime": 10**12, "MonitorSelfCPUUsage": None}
    assert old.items() <= scheduler["_values"].items()
    (submitter,) = peer.query(NAME, _schema_id={"_class_name": "submitter"})
    assert submitter["_values"]["schedulerRef"] == scheduler["_object_id"]
    (schema,) = peer.query(NAME, "SCHEMA", _schema_id=wanted)
    methods = {
        m["_name"]: [f"{a['_name']}/{a['_dir']}" for a in m["_arguments"]]
        for m in schema["_methods"]
    }
    assert methods["SubmitJob"] == ["Ad/I", "Id/O"]
    assert methods["HoldJob"] == ["Id/I", "Reason/I"]
    assert methods["echo"] == ["sequence/IO", "body/IO"]


def test_methods_have_their_old_arguments_outputs_and_codes(peer, workers):
    ad = {"Owner": "kim", "Cmd": "/bin/true", "Iwd": "/", "Leave": "true", "Environment": "A=1"}
    marked = ad | {"!!descriptors": {"Leave": EXPRESSION}}
    assert peer.call(NAME, SCHEDULER, "SubmitJob", Ad=marked) == {"Id": "s1#12.0"}
    task = workers.tasks[-1]
    assert (task["expressions"], task["literals"]["Environment"]) == ({"Leave": "true"}, "A=1")
    assert peer.call(NAME, "s1", "HoldJob", Id="12.0", Reason="why") == {}
    assert workers.tasks[-1]["reason"] == "why"
    assert peer.call(NAME, "s1", "GetLimits") == {"Limits": {"db": {"CURRENT": 1, "MAX": 2}}}
    assert peer.call(NAME, SCHEDULER, "echo", sequence=1, body="x") == {"sequence": 1, "body": "x"}
    assert peer.call(NAME, "s1", "Stop", Subsystem="SCHEDD") == {}
    found = {"Cmd": "x", "Rank": "Memory", "!!descriptors": {"Rank": EXPRESSION}}
    assert peer.call(NAME, "s1", "GetJobAd", Id="12.0") == {"JobAd": found}
    stats = {"Priority": 0.5, "IsAccountingGroup": "false"}
    stats["!!descriptors"] = {"IsAccountingGroup": EXPRESSION}
    assert peer.call(NAME, "s1", "GetStats", Name="kim@example.org") == {"Ad": stats}
    job = {"Cmd": 'a"b', "Rank": 1.5, "Nice": "false", "!!descriptors": {"Nice": EXPRESSION}}
    summaries = peer.call(NAME, "s1#1", "GetJobSummaries")
    assert summaries == {"Jobs": [job | {"ProcId": 0}, job | {"ProcId": 1}]}
    for name, method, arguments, code in [
        (SCHEDULER, "SubmitJob", {"Ad": {"Cmd": "x"}}, 65540),
        (SCHEDULER, "HoldJob", {"Id": "x", "Reason": "r"}, 65536),
        (SCHEDULER, "RemoveJob", {"Id": "9.9", "Reason": "r"}, 65537),
        (SCHEDULER, "SetJobAttribute", {"Id": "1.0", "Name": "Submission", "Value": "1"}, 65537),
        (SCHEDULER, "SetJobAttribute", {"Id": "1.0", "Name": "true", "Value": "1"}, 65538),
        (SCHEDULER, "SetJobAttribute", {"Id": "1.0", "Name": "a-b", "Value": "1"}, 65539),
        ("s1", "Start", {"Subsystem": "NOTHING"}, 65537),
        ("s1", "Stop", {"Subsystem": "NOTHING"}, 65537),
        ("s1", "Start", {"Subsystem": "STARTD"}, 65538),
        ("s1", "GetJobAd", {"Id": "9.9"}, 65536),
        ("s1", "FetchJobData", {"Id": "9.9", "File": "out", "Start": 0, "End": 5}, 65536),
        ("s1", "FetchJobData", {"Id": "12.0", "File": "out", "Start": 5, "End": 1}, 65546),
        (f"{GRID}:scheduler:other", "echo", {}, 1),
        (f"{GRID}:collector:s1", "echo", {}, 2),
    ]:
        assert peer.call(NAME, name, method, **arguments)["error_code"] == code, method


def test_a_list_of_jobs_that_may_be_cut_short_is_an_error(peer, workers):
    error = peer.call(NAME, "cut", "GetJobSummaries")
    assert (error["error_code"], "cannot read history.1" in error["error_text"]) == (7, True)


def test_echo_needs_an_operator_and_is_audited(qpidd, peer, workers):
    audits = peer.bind(TOPIC, "agent.ind.event.staysail.audit.#")
    with contextlib.closing(Peer(qpidd, "guest")) as stranger:
        assert stranger.call(NAME, SCHEDULER, "echo", sequence=1, body="x")["error_code"] == 6
    audit = peer.receive(audits).body[0]["_values"]
    assert (audit["caller"], audit["member"], audit["code"]) == ("guest", "echo", "forbidden")
    for name, outcome, code in (
        (SCHEDULER, "done", ""),
        (f"{GRID}:collector:s1", "refused", "no-such-method"),
    ):
        peer.call(NAME, name, "echo", sequence=1, body="x")
        audit = peer.receive(audits).body[0]["_values"]
        assert (audit["caller"], audit["outcome"], audit["code"]) == ("ops", outcome, code)
