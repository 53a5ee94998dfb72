"""Our agent, as their consoles see it. Stock proton reads everything that it sends."""

import contextlib
import struct
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import staysail
from support.acme import JobFailed, Queue
from support.qmf_peers import DIRECT, TOPIC, Peer, read_old_maps, str8
from support.waiting import PATIENCE

NAME, QUEUE = "acme.com:worker:one", {"_package_name": "acme", "_class_name": "queue"}
MOMENT = datetime(2020, 1, 1, tzinfo=UTC)


class Box(staysail.Managed, schema="acme.store.box"):
    shelf: int = staysail.key()
    label: str = staysail.key()
    note: str = ""
    extra: Any = None
    queue: Queue | None = None

    @staysail.method
    def shift(self, at: datetime, by: timedelta, queue: Queue, data: bytes) -> list[Any]:
        return [at + by, queue.name, data]


def test_it_beats_and_answers_the_locates_that_it_matches(peer, start):
    beats = peer.bind(TOPIC, "agent.ind.heartbeat.#")
    start(labels={"site": "ams"})
    start(name="plain@host")
    beat = peer.receive(beats)
    assert beat.subject == "agent.ind.heartbeat.acme_com.worker.one"
    assert beat.properties["x-amqp-0-10.app-id"] == "qmf2"
    assert (beat.properties["qmf.agent"], beat.ttl) == (NAME, 10)
    wanted = {"_vendor": "acme.com", "_product": "worker", "_instance": "one", "_name": NAME}
    assert (wanted | {"_heartbeat_interval": 5, "_epoch": 1}).items() <= beat.body[
        "_values"
    ].items()
    for where, name in [
        (["eq", "site", ["quote", "ams"]], NAME),
        (["not", ["exists", "site"]], "staysail:agent:plain@host"),
    ]:
        (reply,) = peer.ask(
            "console.request.agent_locate", "_agent_locate_request", where, exchange=TOPIC
        )
        assert reply.body["_values"]["_name"] == name


def test_queries_filter_and_come_in_partial_replies(peer, start):
    start(*(Queue(name=f"q{n}", jobs=n, token="hunter2") for n in range(250)))
    replies = peer.ask(NAME, "_query_request", {"_what": "OBJECT", "_schema_id": QUEUE})
    assert [(len(r.body), "partial" in r.properties) for r in replies] == [
        (100, True),
        (100, True),
        (50, False),
    ]
    first = replies[0].body[0]
    values = {"name": "q0", "limit": 100, "mode": "SAFE", "owner": None, "handled": 0, "depth": 0}
    assert (first["_values"], first["_delete_ts"]) == (values, 0)
    where = ["and", ["gt", "depth", ["quote", 246]], ["re_match", "name", ["quote", "q.*[79]$"]]]
    found = peer.query(NAME, _schema_id={"_class_name": "queue"}, _where=where)
    assert [item["_values"]["name"] for item in found] == ["q247", "q249"]
    ids = peer.query(NAME, "OBJECT_ID", _schema_id=QUEUE, _where=["eq", "name", ["quote", "q7"]])
    assert [item["_values"]["depth"] for item in peer.query(NAME, _object_id=ids[0])] == [7]
    assert peer.query(NAME, _schema_id={"_class_name": "nothing"}) == []


def test_a_result_that_lost_a_part_ends_in_an_exception(peer, start):
    start(*(Queue(name="overflow" if n == 150 else f"q{n}") for n in range(250)))
    first, last = peer.ask(NAME, "_query_request", {"_what": "OBJECT", "_schema_id": QUEUE})
    assert (len(first.body), last.properties["qmf.opcode"]) == (100, "_exception")
    assert "turned away part of the result" in last.body["_values"]["error_text"]


def test_schemas_go_out_as_maps_and_in_binary(peer, start):
    start(Queue(name="inbox"))
    (schema_id,) = [i for i in peer.query(NAME, "SCHEMA_ID") if i["_class_name"] == "queue"]
    (schema,) = peer.query(NAME, "SCHEMA", _schema_id=schema_id)
    types = {each["_name"]: each["_type"] for each in schema["_properties"]}
    assert (types["name"], types["depth"], "token" in types) == ("TYPE_STRING", "TYPE_INT", False)
    purge = [(a["_name"], a["_dir"]) for a in schema["_methods"][0]["_arguments"]]
    assert purge == [("older_than", "I"), ("result", "O")]

    key = peer.bind("amq.direct", "reply-1")
    identity = str8("acme") + str8("queue") + schema_id["_hash"].bytes
    peer.send(DIRECT, NAME, b"AM2S\xfe\0\0\x09" + identity, {}, reply_to="amq.direct/reply-1")
    reply = peer.receive(key)
    head = b"AM2s\xfe\0\0\x09\x01" + identity + struct.pack(">HHH", 4, 2, 3)
    assert (reply.properties["qmf.agent"], reply.inferred) == (NAME, True)
    assert bytes(reply.body).startswith(head)
    maps = read_old_maps(bytes(reply.body)[len(head) :])
    assert maps[0] == {"name": "name", "type": 7, "access": 1, "index": 1, "optional": 0}
    assert maps[6:8] == [
        {"name": "purge", "argCount": 2, "desc": "Drop old jobs."},
        {"name": "older_than", "type": 13, "dir": "I"},
    ]


def test_changes_deletions_and_events_are_indicated(peer, start):
    data, events = (peer.bind(TOPIC, f"agent.ind.{kind}.acme.#") for kind in ("data", "event"))
    agent = start(queue := Queue(name="inbox"))
    queue.limit = 5
    changed = peer.receive(data, lambda message: message.body[0]["_values"]["limit"] == 5)
    assert changed.subject == "agent.ind.data.acme.queue.acme_com.worker.one"
    agent.remove(queue)
    gone = peer.receive(data, lambda message: message.body[0]["_delete_ts"]).body[0]
    assert [gone[n] for n in ("_object_id", "_create_ts")] == [
        changed.body[0][n] for n in ("_object_id", "_create_ts")
    ]
    agent.emit(JobFailed(job="7.0"))
    event = peer.receive(events)
    assert event.subject == "agent.ind.event.acme.job_failed.error.acme_com.worker.one"
    assert (event.properties["qmf.content"], event.body[0]["_severity"]) == ("_event", 3)
    assert event.body[0]["_values"] == {"job": "7.0"}
    assert event.body[0]["_schema_id"] in peer.query(NAME, "SCHEMA_ID")


def test_long_text_goes_as_binary_and_is_whole(peer, start):
    note, edge = "é" * 200_000, "x" * 65_535
    start(Box(shelf=1, label="a", note=note, extra={"k" * 300: [edge, edge + "x", 2**64 - 1]}))
    (box,) = peer.query(NAME, _schema_id={"_package_name": "acme.store", "_class_name": "box"})
    assert box["_values"]["note"] == note.encode()
    assert box["_values"]["extra"] == {"k" * 255: [edge, edge.encode() + b"x", 2**64 - 1]}


def test_calls_take_their_types_from_the_schema(peer, start):
    start(queue := Queue(name="a,b:%"), Box(shelf=-1, label="é,", queue=queue))
    (box,) = peer.query(NAME, _schema_id={"_class_name": "box"})
    at = int(MOMENT.timestamp()) * 10**9
    arguments = {"at": at, "by": 10**9, "queue": box["_values"]["queue"], "data": b"\xff"}
    outputs = peer.call(NAME, box["_object_id"]["_object_name"], "shift", **arguments)
    assert outputs == {"result": [at + 10**9, "a,b:%", b"\xff"]}


def test_only_operators_may_call_and_each_call_is_audited(qpidd, peer, start):
    audits = peer.bind(TOPIC, "agent.ind.event.staysail.audit.#")
    start(queue := Queue(name="inbox"))
    start(open_queue := Queue(name="inbox"), name="a:b:anonymous", url=qpidd.url)
    for user in ("guest", ""):
        with contextlib.closing(Peer(qpidd, user)) as stranger:
            assert stranger.call(NAME, "acme:queue:inbox", "purge", older_than=1)["error_code"] == 6
        audit = peer.receive(audits).body[0]["_values"]
        assert (audit["caller"], audit["code"], audit["via"]) == (user, "forbidden", "qmf2")
    assert peer.call("a:b:anonymous", "inbox", "purge", older_than=1)["error_code"] == 6
    assert queue.purges == open_queue.purges == []
    assert peer.call(NAME, "inbox", "purge", older_than=1) == {"result": 1}


def test_bad_requests_get_exceptions_and_harm_nothing(peer, start):
    agent = start(Queue(name="inbox"))
    for name, method, arguments, code in [
        ("acme:queue:nothing", "purge", {"older_than": 1}, 1),
        ("what", "nothing", {}, 1),
        ("acme:queue:inbox", "nothing", {}, 2),
        ("acme:queue:inbox", "purge", {"older_than": "soon"}, 4),
        ("acme:queue:inbox", "log_in", {"password": "hunter2"}, 7),
    ]:
        error = peer.call(NAME, name, method, **arguments)
        assert (error["error_code"], "hunter2" in error["error_text"]) == (code, False)
    deep = []
    for _ in range(40):
        deep = [deep]
    for opcode, body, words in [
        ("_subscribe_request", {}, "not implemented"),
        ("_query_request", [], "not a map"),
        ("_query_request", {"_what": "OBJECT"}, "needs a _schema_id"),
        ("_query_request", {"_what": "OBJECT", "_schema_id": 5}, "wrong type"),
        (
            "_query_request",
            {"_what": "OBJECT", "_schema_id": QUEUE, "_where": ["gt", "a", 1]},
            "quote",
        ),
        ("_query_request", {"_what": "OBJECT", "_where": deep}, "nested more than 24"),
        ("_method_request", {"_arguments": {}}, "no _method_name"),
    ]:
        (reply,) = peer.ask(NAME, opcode, body)
        assert words in reply.body["_values"]["error_text"]
    peer.request(NAME, "_query_request", {"_what": "SCHEMA_ID"}, reply_to="no.such.node/key")
    peer.request(NAME, "_query_request", {"_what": "x" * 3_000_000})
    peer.send(DIRECT, NAME, b"AM2S\0", {}, reply_to="amq.direct/x")
    assert len(peer.query(NAME, _schema_id=QUEUE)) == 1
    assert agent.flush(PATIENCE)
    (health,) = peer.query(NAME, _schema_id={"_package_name": "staysail", "_class_name": "agent"})
    assert health["_values"]["reconnects"] == 0


class Keyed(staysail.Managed, schema="keyed"):
    flag: bool = staysail.key()
    data: bytes = staysail.key()
    uuid: UUID = staysail.key()
    at: datetime = staysail.key()
    word: str = staysail.key()


def test_an_object_of_any_key_is_found_by_its_id(peer, start):
    parts = {"data": b"\xff,", "uuid": UUID(int=5), "at": MOMENT}
    start(*(Keyed(flag=False, word=word, **parts) for word in ("%", "", "%2C", ",")))
    ids = peer.query(NAME, "OBJECT_ID", _schema_id={"_class_name": "keyed"})
    found = [item["_values"]["word"] for each in ids for item in peer.query(NAME, _object_id=each)]
    assert found == ["%", "", "%2C", ","]
