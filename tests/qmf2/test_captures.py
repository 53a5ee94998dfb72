"""Messages that the real implementations sent, if STAYSAIL_TEST_QMF2_CAPTURES names their folder.

Each is a JSON file with a message, or with a ``request`` and its ``replies``. A map whose one key
is such as ``$binary`` or ``$ulong`` gives a value's AMQP type.
"""

import json
import os
from pathlib import Path
from uuid import UUID

import proton
import pytest

import staysail
from staysail.console import connect
from staysail_plugins.condor.model import MasterFields
from support.qmf_peers import DIRECT, TOPIC, OldAgent
from support.waiting import PATIENCE, eventually

FOLDER = os.environ.get("STAYSAIL_TEST_QMF2_CAPTURES", "")
pytestmark = pytest.mark.skipif(not FOLDER, reason="STAYSAIL_TEST_QMF2_CAPTURES is not set")
_TAGS = {"$binary": str.encode, "$binary_hex": bytes.fromhex, "$UUID": UUID}


def capture(name):
    def typed(found):
        tag = next(iter(found), "")
        return (_TAGS.get(tag) or getattr(proton, tag[1:]))(found[tag]) if tag[:1] == "$" else found

    return json.loads(Path(FOLDER, f"{name}.json").read_text(), object_hook=typed)


class Replayer(OldAgent):
    """Answers with captured replies, to whoever asks."""

    def __init__(self, qpidd, flavour, heartbeat, answers):
        super().__init__(qpidd, flavour)
        self.beat, self.answers = capture(heartbeat), answers
        info = self.beat["body"]["_values"]
        info["_heartbeat_interval"] = 60
        info.pop("_direct_subject", None)
        self.agent, self.flavour = info["_name"].decode(), "replayer"

    def serve(self, request):
        body = request.body
        if type(body) is bytes:
            return
        if body == []:
            replies = [self.beat]
        else:
            word = body.get("_schema_id", {}).get("_class_name")
            name = self.answers.get(
                (body.get("_what"), word) if "_what" in body else body["_method_name"]
            )
            empty = {"body": [], "application_properties": {"qmf.opcode": "_query_response"}}
            replies = capture(name)["replies"] if name else [empty]
        for reply in replies:
            place = request.reply_to.split("/", 1)
            parts = reply["body"], reply["application_properties"]
            self._peer.send(*place, *parts, correlation_id=request.correlation_id)


def test_our_console_reads_libqmf2(qpidd, peer):
    answers = {
        ("SCHEMA_ID", None): "libqmf2_query_schema_id",
        ("SCHEMA", "control"): "libqmf2_query_schema_control",
        ("SCHEMA", "event"): "libqmf2_query_schema_event",
        ("OBJECT", "control"): "libqmf2_query_object",
        "echo": "libqmf2_method_echo",
        "fail": "libqmf2_method_fail",
        "stop": "libqmf2_method_bad_argument",
    }
    control = "com.profitron.gizmo.control"
    with Replayer(qpidd, "lib", "libqmf2_heartbeat", answers) as old, connect(qpidd.url) as console:
        eventually(lambda: [info for info in console.agents(old.agent) if info.schemas])
        (record,) = console.get(control).items
        assert record.values == {
            "methodCount": 0,
            "state": "OPERATIONAL",
            "_object_name": "singleton",
        }
        assert "sequence" in console.call(old.agent, control, "echo")
        with pytest.raises(staysail.FailedError, match="boom"):
            console.call(old.agent, control, "fail")
        with pytest.raises(staysail.RefusedError, match="zzz"):
            console.call(old.agent, control, "stop")
        with console.events() as stream:
            for name, field in (("libqmf2", "text"), ("broker", "disp")):
                sent = capture(f"{name}_indication_event")
                peer.send(
                    TOPIC,
                    sent["subject"],
                    sent["body"],
                    sent["application_properties"],
                    user_id=b"",
                )
                assert stream.receive(PATIENCE).values[field] in ("hi", "created")
        assert not console.status.dropped


def test_our_console_reads_qpidd_even_with_no_schema(qpidd, monkeypatch):
    monkeypatch.setattr("staysail_plugins.qmf2.remote._SCHEMA_SECONDS", 0.1)
    (first, *_) = capture("broker_query_object")["replies"][0]["body"]
    word = first["_schema_id"]["_class_name"].decode()
    answers = {("OBJECT", word): "broker_query_object", "echo": "broker_method_echo"}
    schema, key = f"org.apache.qpid.broker.{word}", first["_object_id"]["_object_name"].decode()
    with (
        Replayer(qpidd, "broker", "broker_heartbeat", answers) as old,
        connect(qpidd.url) as console,
    ):
        eventually(lambda: [info for info in console.agents(old.agent) if info.schemas])
        record = console.get(schema).items[0]
        assert (record.key, record.values.keys() > first["_values"].keys()) == (
            {"_object_name": key},
            True,
        )
        assert console.call(old.agent, schema, "echo", key=record.key) == {
            "body": "héllo",
            "sequence": 7,
        }


def test_our_agent_answers_both_old_consoles(peer, start):
    class Master(MasterFields, schema="condor.master"):
        @staysail.method
        def start(self, subsystem: str) -> str:
            return subsystem

    start(Master(name="m1"), name="lab.example:master:one", operators=["*"])
    names = [path.stem for path in sorted(Path(FOLDER).glob("*console_sent_*.json"))]
    assert names
    for name in names:
        sent = capture(name)
        key = peer.bind(*sent["reply_to"].split("/", 1))
        fields = {part: sent[part] for part in ("reply_to", "correlation_id")}
        exchange = TOPIC if "locate" in name else DIRECT
        peer.send(exchange, sent["subject"], sent["body"], sent["application_properties"], **fields)
        reply = peer.receive(
            key, lambda got, sent=sent: got.correlation_id == sent["correlation_id"]
        )
        if type(sent["body"]) is bytes:
            assert reply.body.startswith(b"AM2s" + sent["body"][4:8] + b"\x01" + sent["body"][8:])
        else:
            assert reply.properties["qmf.opcode"].endswith("_response"), (name, reply.body)
            assert reply.body or "schema" in name, name
