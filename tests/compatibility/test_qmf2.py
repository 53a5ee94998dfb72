"""What an agent of the first release sent over QMFv2 is still read, and still sent."""

import contextlib
from pathlib import Path

import proton
import pytest

import staysail
from staysail.console import State, connect
from support.acme import JobFailed, Queue
from support.qmf_peers import TOPIC, OldAgent, Peer, Qpidd, each
from support.waiting import PATIENCE, eventually, take

SAMPLES = Path(__file__).parent / "samples/qmf2-v1"
NAME, KEY = "acme.com:worker:one", {"name": "a,b"}


def sample(name):
    """Its headers and its body."""
    message = proton.Message()
    message.decode((SAMPLES / f"{name}.amqp").read_bytes())
    return message.properties, each(
        message.body, lambda v: bytes(v) if type(v) is memoryview else v
    )


class Replayer(OldAgent):
    """Answers each request with a sample, and claims the version that it is given."""

    def __init__(self, qpidd, version=1):
        super().__init__(qpidd, "legacy")
        self.agent, self._version = NAME, version

    def _send(self, exchange, key, headers, body, number=None):
        self._peer.send(exchange, key, body, headers, correlation_id=number)

    def serve(self, request):
        match request.body:
            case {"_what": "SCHEMA_ID"}:
                headers, body = sample("classes")
            case {"_what": "SCHEMA", "_schema_id": {"_class_name": word}}:
                headers, body = sample(f"schema-{word}")
            case {"_what": "OBJECT"}:
                headers, body = sample("objects")
            case {"_arguments": arguments}:
                self.calls.append(request.body)
                headers, body = sample("result" if arguments else "exception")
            case _:
                headers, body = sample("heartbeat")
                body["_values"]["_staysail"]["v"] = self._version
        self._send(*request.reply_to.split("/", 1), headers, body, request.correlation_id)


@pytest.fixture(scope="module")
def qpidd():
    with Qpidd() as process:
        yield process


def test_our_console_works_with_an_agent_of_version_1(qpidd):
    with Replayer(qpidd) as old, connect(qpidd.url) as console:
        (info,) = eventually(lambda: [each for each in console.agents() if each.schemas])
        assert (info.name, info.state, info.epoch) == (NAME, State.ALIVE, 1)
        assert (info.host, info.labels) == ("example", {"site": "ams"})
        ((schema, _),) = console.schemas("acme.queue", timeout=PATIENCE).items
        assert [(f.name, f.role) for f in schema.fields[::5]] == [
            ("name", "key"),
            ("handled", "counter"),
        ]
        (record,) = console.get("acme.queue", timeout=PATIENCE).items
        values = KEY | {"limit": 100, "mode": "SAFE", "owner": None, "handled": 0, "depth": 3}
        assert (record.key, record.values) == (KEY, values)

        assert console.call(NAME, "acme.queue", "purge", {"older_than": 1}, key=KEY) == 1
        assert old.calls[0]["_object_id"]["_object_name"] == "acme:queue:a%2Cb"
        assert set(old.calls[0]["_staysail"]) == {"stream", "deadline", "via"}
        with pytest.raises(staysail.RefusedError, match="needs older_than") as refusal:
            console.call(NAME, "acme.queue", "purge", key=KEY)
        assert refusal.value.code == "bad-argument"

        with console.events() as stream:
            old.outbox.append(("agent.ind.event.acme", *sample("event")))
            (event,) = take(stream, 1)
        assert (event.schema, event.severity) == ("acme.job_failed", "error")
        assert event.values == {"job": "7.0"}


def test_an_agent_of_another_version_is_incompatible(qpidd):
    with Replayer(qpidd, version=2), connect(qpidd.url) as console:
        (info,) = eventually(console.agents)
        assert (info.name, info.state) == (NAME, State.INCOMPATIBLE)


def paths(value, path=()):
    if isinstance(value, dict):
        return {path}.union(*(paths(entry, (*path, name)) for name, entry in value.items()))
    return {path}.union(*(paths(one, path) for one in value)) if type(value) is list else {path}


def test_our_agent_still_sends_every_field(qpidd):
    def ask(opcode, body):
        return peer.ask(NAME, opcode, body)[0]

    options = {"name": NAME, "operators": ["ops"], "labels": {"site": "ams"}}
    with (
        contextlib.closing(Peer(qpidd, "ops")) as peer,
        staysail.start(qpidd.login("daemon"), **options) as agent,
    ):
        events, queue = peer.bind(TOPIC, "agent.ind.event.acme.#"), {"_class_name": "queue"}
        agent.add(Queue(**KEY))
        agent.emit(JobFailed(job="7.0"))
        assert agent.flush(PATIENCE)
        call = {"_object_id": sample("objects")[1][0]["_object_id"], "_method_name": "purge"}
        sent = {
            "event": peer.receive(events),
            "heartbeat": ask("_agent_locate_request", []),
            "schema-queue": ask("_query_request", {"_what": "SCHEMA", "_schema_id": queue}),
            "objects": ask("_query_request", {"_what": "OBJECT", "_schema_id": queue}),
            "result": ask("_method_request", call | {"_arguments": {"older_than": 1}}),
            "exception": ask("_method_request", call),
        }
    for name, message in sent.items():
        # The backlog is left out while it is 0.
        wanted = paths(list(sample(name))) - {("_values", "_staysail", "backlog")}
        assert wanted <= paths([message.properties, message.body]), name
