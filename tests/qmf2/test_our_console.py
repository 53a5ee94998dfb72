"""Our console and command, against their agents and our own."""

import contextlib
import re
import time
import urllib.request
from datetime import UTC, datetime

import pytest

import staysail
from staysail.console import Gap, State, connect
from support.acme import JobFailed, Queue
from support.command import Command
from support.qmf_peers import OldAgent
from support.waiting import PATIENCE, eventually, take, until

ALARM = {"_package_name": "com.example", "_class_name": "alarm", "_type": "_event"}


@pytest.fixture(scope="module")
def fleet(_shared):
    with contextlib.ExitStack() as held:
        agents = {n: held.enter_context(OldAgent(_shared, n)) for n in ("broker", "lib", "legacy")}
        console = held.enter_context(connect(_shared.login("ops")))
        eventually(lambda: sum(bool(info.schemas) for info in console.agents()) == 3)
        yield agents, console


@pytest.mark.parametrize("flavour", ["broker", "lib", "legacy"])
def test_each_implementation_can_be_read_and_called(fleet, flavour):
    old, console = fleet[0][flavour], fleet[1]
    (info,) = console.agents(old.agent)
    assert (info.state, info.epoch) == (State.ALIVE, 3)
    assert info.labels == ({"rack": "7"} if flavour == "lib" else {})
    ((schema, _),) = console.schemas(old.schema).items
    kinds = {field.name: (field.type.kind, field.unit) for field in schema.fields}
    assert (kinds["depth"], kinds["vhostRef"]) == (("int", "message"), ("str", ""))
    assert len(console.get(old.schema).items) == 25
    found = console.get(old.schema, where="depth>22 and name~'q*'").items
    assert [(r.values["name"], r.values["vhostRef"]) for r in found] == [
        ("q23", "vhost:/"),
        ("q24", "vhost:/"),
    ]

    def call(method, arguments=None, **key):
        return console.call(old.agent, old.schema, method, arguments, key=key)

    assert call("echo", {"sequence": 7}, name="q9") == {"sequence": 7}
    assert old.calls[-1]["_object_id"] == {"_object_name": "queue:q9", "_agent_epoch": 3}
    with pytest.raises(staysail.FailedError, match="boom") as failure:
        call("fail", _object_name="queue:q1")
    assert failure.value.code == ("exception" if flavour == "lib" else "qmf-65537")
    with pytest.raises(staysail.RefusedError, match="25 objects"):
        call("echo")
    with pytest.raises(staysail.RefusedError, match="no object"):
        call("echo", name="nothing")


def test_a_call_is_never_sent_twice(fleet, monkeypatch):
    old, console = fleet[0]["lib"], fleet[1]
    monkeypatch.setattr("staysail.console._session._RESEND", 0.05)
    while not any(call["_method_name"] == "hang" for call in old.calls):
        with pytest.raises((staysail.OutcomeUnknownError, staysail.RefusedError)) as caught:
            console.call(old.agent, old.schema, "hang", key={"name": "q1"}, timeout=0.7)
    console.get(old.schema)
    assert caught.type is staysail.OutcomeUnknownError
    assert [call["_method_name"] for call in old.calls].count("hang") == 1


def test_events_arrive_and_a_malformed_one_is_a_gap(fleet):
    old, console = fleet[0]["lib"], fleet[1]
    event = {"_schema_id": ALARM, "_values": {"text": "hé"}, "_timestamp": 10**18, "_severity": 0}
    for _ in range(2):  # a later feed begins where the count has got to
        with console.events(agent=old.agent) as stream:
            old.emit([event, {"_values": 5}, event | {"_severity": 1734831948}])
            first, gap, last = take(stream, 3)
        assert (first.agent, first.schema, first.values) == (
            old.agent,
            "com.example.alarm",
            {"text": "hé"},
        )
        assert (first.severity, last.severity, first.time_ns) == ("critical", "info", 10**18)
        assert (type(gap), gap.count) == (Gap, 1)


def test_a_watch_polls(fleet):
    old, console = fleet[0]["lib"], fleet[1]
    with console.watch(old.schema, key={"name": "q0"}, interval=0.05) as stream:
        assert stream.receive(PATIENCE).values["depth"] == 0
        old.depth = 100
        until(stream, lambda record: record.values["depth"] == 100)
    old.depth = 0


def test_the_commands_work_or_say_what_qmf_cannot_do(fleet, qpidd, held):
    lib, broker = fleet[0]["lib"], fleet[0]["broker"]

    def run(*arguments):
        return held.enter_context(Command(*arguments, "--broker", qpidd.url))

    commands = [
        (run("agents"), 0, broker.agent),
        (run("schema", "org.apache.qpid.*"), 0, "org.apache.qpid.broker.exchange"),
        (run("get", broker.schema, "--where", "depth=24"), 0, "q24"),
        (run("call", lib.agent, lib.schema, "echo", "--key", "name=q1", "sequence=41"), 0, "41"),
        (run("set", lib.agent, lib.schema, "--key", "name=q1", "depth=1"), 1, "QMFv2 cannot write"),
        (run("events", "--from-start"), 1, "QMFv2 has no replay"),
    ]
    for command, status, text in commands:
        command.ends(status, text)


def test_web_shows_their_objects_and_events(fleet, qpidd, held, tmp_path):
    old = fleet[0]["legacy"]
    web = held.enter_context(Command("web", "--listen", "127.0.0.1:0", "--broker", qpidd.url))
    url = eventually(lambda: re.search(r"http://127.0.0.1:\d+", web.so_far))[0]

    def page(path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + path) as reply:
            return reply.read().decode()

    eventually(lambda: re.search(r"legacy_queue_depth.*q24.* 24", page("/metrics")))
    old.emit([{"_schema_id": ALARM, "_values": {"text": "smoke"}, "_timestamp": time.time_ns()}])
    eventually(lambda: "smoke" in page("/events"))
    assert "Traceback" not in web.so_far


def test_a_result_of_our_agent_that_lost_a_part_is_a_failure(fleet, start):
    console, queues = fleet[1], [Queue(name=f"q{n}") for n in range(250)]
    start(*queues, name="long")
    eventually(lambda: [i for i in console.agents("long") if "acme.queue" in i.schemas])
    assert len(console.get("acme.queue", agent="long", timeout=PATIENCE).items) == 250
    queues[150].owner = "overflow"
    found = console.get("acme.queue", agent="long", timeout=PATIENCE)
    assert not found.items
    assert "dropped part of the result" in str(found.failures["long"])


def test_their_result_is_not_trusted_if_our_queue_may_have_been_full(fleet, monkeypatch):
    old, console = fleet[0]["lib"], fleet[1]
    monkeypatch.setattr("staysail_plugins.qmf2.asking.SURE_BYTES", 3000)
    found = console.get(old.schema)
    assert not found.items
    assert "may have dropped some" in str(found.failures[old.agent])


class Stamped(staysail.Event, schema="acme.stamped"):
    at: datetime


def test_between_our_own_the_names_types_and_outcomes_are_kept(fleet, start):
    console = fleet[1]
    agent = start(queue := Queue(name="inbox", jobs=3), name="worker@host", labels={"site": "ams"})
    eventually(
        lambda: [i for i in console.agents(labels={"site": "ams"}) if "acme.queue" in i.schemas]
    )
    (record,) = console.get("acme.queue", agent="worker@host", key={"name": "inbox"}).items
    assert (record.key, record.values["depth"]) == ({"name": "inbox"}, 3)
    ((schema, _),) = console.schemas("acme.queue").items
    assert schema.methods == Queue.__staysail__.schema.methods
    with console.events(agent="worker@host", schema="acme.*") as stream:
        agent.emit(JobFailed(job="7.0"))
        agent.emit(Stamped(at=(now := datetime.now(UTC))))
        failed, stamped = take(stream, 2)
        assert failed.to(JobFailed) == JobFailed(job="7.0")
        assert stamped.values["at"] in (now, round(now.timestamp() * 10**6) * 1000)
    assert console.call("worker@host", "acme.queue", "purge", {"older_than": 2}) == 1
    assert queue.purges == [2.0]
    with pytest.raises(staysail.RefusedError, match="needs older_than"):
        console.call("worker@host", "acme.queue", "purge")
    agent.close()
    eventually(lambda: console.agents("worker@host")[0].state is State.STOPPED)
