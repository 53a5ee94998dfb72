"""The real HTCondor classes under their old names. Only the daemons behind them are made up."""

import types
from datetime import UTC, datetime
from typing import Any

import pytest

import staysail
from staysail_plugins.condor.control import Control
from staysail_plugins.condor.model import Collector, Submitter
from staysail_plugins.condor.negotiator import Negotiator
from staysail_plugins.condor.scheduler import Scheduler
from staysail_plugins.condor.settings import CondorSettings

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
        return {"submit.submit": "12.0", "negotiator.limits": {"db": {"current": 1, "max": 2}}}.get(
            task
        )


class Submission(staysail.Managed, schema="condor.submission"):
    name: str = staysail.key()

    @staysail.method
    def get_job_summaries(self, after: str = "", text: bool = False) -> dict[str, Any]:
        ad = {"ProcId": "1" if after else "0", "Cmd": '"a\\"b"', "Rank": "1.5", "Nice": "false"}
        return {"jobs": [{"ad": ad}], "next": None if after else "1.0"}


@pytest.fixture
def workers(start):
    workers = Workers()
    born = datetime.fromtimestamp(1000, UTC)
    daemons = [
        Scheduler(name="s1", total_held_jobs=3, daemon_start_time=born),
        Negotiator(name="s1"),
    ]
    for daemon in daemons:
        daemon._control = Control(CondorSettings(), types.SimpleNamespace(), workers)
        daemon._local = True
    ref = staysail.Ref("condor.scheduler", {"name": "s1"})
    others = Submitter(name="kim", schedd_name="s1", scheduler_ref=ref), Collector(name="s1")
    start(*daemons, *others, Submission(name="s1#1"), name=NAME)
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
        (f"{GRID}:scheduler:other", "echo", {}, 1),
        (f"{GRID}:collector:s1", "echo", {}, 2),
    ]:
        assert peer.call(NAME, name, method, **arguments)["error_code"] == code, method
