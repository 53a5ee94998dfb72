"""The wire protocol is what docs/protocol.md says, and no message harms an agent or a console."""

import contextlib
import logging
import os
import re
import secrets
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import msgpack
import pytest
from hypothesis import strategies as st

import staysail
from staysail._errors import ProtocolError
from staysail._protocol import messages
from support.acme import Queue, Tick
from support.mutations import fuzz, heartbeat, mutate, reports_of, requests_to
from support.plain_client import PlainClient
from support.site import await_state, health
from support.waiting import PATIENCE, eventually, take, until

ROOT = Path(__file__).parents[2]
MIB = 1024 * 1024


def tcp_url(broker):
    """Stock proton cannot use the hub's Unix socket."""
    return broker.url if broker.kind == "rabbitmq" else broker.anonymous_url


def test_the_page_names_every_message_field_and_refusal():
    page = (ROOT / "docs" / "protocol.md").read_text()
    runtime = "".join(path.read_text() for path in ROOT.glob("agent/staysail/_runtime/*.py"))
    names = {*messages._TYPES, *(name for record in messages._RECORDS for name in record._fields)}
    names |= set(re.findall(r'(?:RefusedError\(\s*|code=)"([a-z-]+)"', runtime))

    assert {name for name in names if f"`{name}`" not in page} == set()


def test_a_console_manages_an_agent_that_was_written_from_the_page(site):
    url, operator = tcp_url(site.broker), "guest" if site.broker.kind == "rabbitmq" else "*"
    process = site.enter_context(
        subprocess.Popen(
            [sys.executable, "-m", "support.foreign_agent", url, "lamps", operator],
            env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        )
    )
    site.callback(process.kill)
    console, lamp, hall = site.console(), "foreign.lamp", {"room": "hall"}

    assert await_state(console, "lamps", "alive").schemas == ("foreign.changed", lamp)
    assert [m.name for m in console.schemas(lamp).items[0].schema.methods][:1] == ["dim"]
    assert [r.key["room"] for r in console.get(lamp).items] == ["hall", "attic", "cellar"]
    (found,) = console.get(lamp, where="watts>50 and not room~'a*'").items
    assert found.values == {"room": "cellar", "watts": 100}
    assert console.call("lamps", lamp, "samples", key=hall) == [
        datetime(1970, 1, 2, 0, 0, 0, 5, UTC),
        timedelta(seconds=-1.5),
        UUID(bytes=bytes(range(16))),
        staysail.Ref(lamp, hall),
        b"later",
    ]
    with pytest.raises(staysail.RefusedError, match="ambiguous-object"):
        console.call("lamps", lamp, "dim", {"by": 1})

    assert [console.call("lamps", lamp, "dim", {"by": 5}, key=hall) for _ in "12"] == [35, 30]
    with (
        console.events(from_start=True) as history,
        console.events() as news,
        console.watch(lamp, key=hall) as changes,
    ):
        until(changes, lambda record: record.values["watts"] == 30)
        console.set("lamps", lamp, {"watts": 7}, key=hall)
        until(changes, lambda record: record.values["watts"] == 7)
        assert [(e.seq, e.values["watts"]) for e in take(history, 3)] == [(1, 35), (2, 30), (3, 7)]
        assert [(e.seq, e.schema, e.severity) for e in take(news, 1)] == [
            (3, "foreign.changed", "notice")
        ]

    console.call("lamps", lamp, "retire", key=hall)
    await_state(console, "lamps", "stopped")
    assert process.wait(PATIENCE) == 0
    assert console.status.dropped == {}


class Wire:
    """A real agent, and a plain client that plays a console to it."""

    def __init__(self, site):
        self.agent = site.agent(operators=["*"])
        self.inbox = self.agent.add(Queue(name="inbox"))
        self.client = client = site.enter_context(PlainClient(tcp_url(site.broker)))
        self.console = secrets.token_hex(8)
        client.listen(client.own(f"reply.{self.console}"))
        client.send(client.own("locate.all"), {"v": 1, "type": "locate", "reply": self.console})
        self.beat = client.expect(type="heartbeat", agent="worker")
        self.key = f"staysail.call.{self.beat['stream']}.{site.broker.user}"

    def request(self, kind, **fields):
        head = {"v": 1, "type": kind, "reply": self.console, "id": secrets.token_hex(4)}
        return head | {"stream": self.beat["stream"]} | fields

    def purge(self, **changes):
        fields = {"agent": "worker", "deadline": self.beat["clock"] + 600, "schema": "acme.queue"}
        fields |= {"method": "purge", "arguments": {"older_than": 1}}
        return self.request("call", **fields | changes)

    def ask(self, request):
        self.client.send(self.key, request)
        return self.client.expect(request=request["id"])

    def health(self):
        return self.ask(self.request("query", schema="staysail.agent"))["rows"][0]["values"]


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def spoilt(sound, number_field):
    """Bad forms of a sound message, by the reason that each is counted under."""
    packed = msgpack.packb(sound)
    return {
        "malformed": [
            b"\xc1",
            packed[:-1],
            packed + b"\x00",
            b"\xdd\xff\xff\xff\xff",  # claims four thousand million members
            msgpack.packb([sound]),
            "an AMQP string",
            sound | {"v": "1"},
            sound | {"stream": "a.#"},
            sound | {number_field: "soon"},
            sound | {number_field: float("nan")},
            sound | {"more": {1: 2}},
            sound | {"more": msgpack.ExtType(1, b"short")},
            {name: value for name, value in sound.items() if name != number_field},
        ],
        "oversized": [sound | {"more": bytes(2 * MIB)}, sound | {"more": bytes(3 * MIB)}],
        "too_deep": [sound | {"more": nested(32)}, b"\x91" * 100_000 + b"\x00"],
        "unknown_type": [sound | {"type": "gossip"}, sound | {"type": ["call"]}],
        "incompatible": [sound | {"v": 2, "type": "call"}],
    }


def test_an_agent_drops_and_counts_bad_messages_and_stays_connected(site):
    wire = Wire(site)
    bad = spoilt(wire.purge(), "deadline") | {"unexpected": [heartbeat("other")]}

    for bodies in bad.values():
        for body in bodies:
            assert wire.client.send(wire.key, body)

    counts = {f"{reason}_message": len(bodies) for reason, bodies in bad.items()}
    eventually(lambda: wire.health()["losses"] == counts)
    assert (wire.health()["reconnects"], wire.health()["last_error"]) == (0, "")
    assert wire.inbox.purges == []
    # At the limit of nesting, in a field that it does not know.
    assert wire.ask(wire.purge(more=nested(31)))["result"] == 1


def test_a_console_drops_and_counts_bad_messages_and_stays_connected(site):
    console = site.console()
    client = site.enter_context(PlainClient(tcp_url(site.broker)))
    key = client.own("beat.w")
    bad = spoilt(heartbeat("spoilt"), "clock")
    bad["unexpected"] = [{"v": 1, "type": "locate", "reply": "c"}]

    for bodies in bad.values():
        for body in bodies:
            assert client.send(key, body)
    about = {"stream": "later", "agent": "later", "first": 1, "last": 0, "sent": 0, "started": 0}
    client.send(key, heartbeat("later", more=nested(31), streams=[about | {"more": 1}]))
    client.send(key, {"v": 2, "type": "heartbeat", "agent": "next", "stream": "s", "clock": "new"})

    assert "version 2" in await_state(console, "next", "incompatible").problem
    assert [(a.name, a.state) for a in console.agents()] == [
        ("later", "alive"),
        ("next", "incompatible"),
    ]
    assert console.status.dropped == {reason: len(bodies) for reason, bodies in bad.items()}
    assert console.status.last_error == ""
    with pytest.raises(staysail.RefusedError, match="upgrade this console"):
        console.call("next", "acme.queue", "purge")


def test_a_call_that_is_sent_twice_runs_once_and_gets_the_same_answer(site):
    wire = Wire(site)
    call = wire.purge()

    first = wire.ask(call)
    assert wire.ask(wire.purge())["result"] == 2

    assert (first["outcome"], first["result"]) == ("done", 1)
    assert wire.ask(call) == first
    assert len(wire.inbox.purges) == 2


def test_a_call_that_is_repeated_while_it_runs_does_not_start_again(site):
    wire = Wire(site)
    site.callback(wire.inbox.release.set)
    call = wire.purge(method="block", arguments={})
    wire.client.send(wire.key, call)
    assert wire.inbox.entered.wait(PATIENCE)
    wire.inbox.entered.clear()

    wire.client.send(wire.key, call)
    wire.ask(wire.purge())  # it has read the repeat by now
    wire.inbox.release.set()

    assert wire.client.expect(request=call["id"])["outcome"] == "done"
    assert not wire.inbox.entered.is_set()


def test_a_call_that_is_late_or_meant_for_another_run_does_not_run(site):
    wire = Wire(site)
    cases = [
        ("expired", wire.purge(deadline=wire.beat["clock"])),
        ("bad-deadline", wire.purge(deadline=time.time())),
        ("restarted", wire.purge(stream="earlier")),
        ("restarted", wire.purge(agent="other")),
        ("restarted", wire.request("query", schema="acme.queue", stream="earlier")),
    ]

    for code, request in cases:
        answer = wire.ask(request)
        assert (answer["outcome"], answer["code"]) == ("refused", code)
    wire.client.send(wire.key, wire.purge(deadline=-3600))

    eventually(lambda: wire.health()["losses"] == {"ignored_request": 1})
    assert wire.inbox.purges == []


def test_decoding_a_mutated_message_raises_nothing_but_a_protocol_error():
    sound = [*requests_to("s"), *reports_of("a").values()]
    decoded = {type(messages.decode(msgpack.packb(message))) for message in sound}
    assert decoded == set(messages._TYPES.values())

    @fuzz(50)
    def _(data):
        for message in sound:
            with contextlib.suppress(ProtocolError):
                messages.decode(mutate(data, message))


def test_mutated_requests_do_not_harm_an_agent(hub_site, caplog):
    wire = Wire(hub_site)
    wire.agent.emit(Tick(n=1))

    @fuzz(60)
    def _(data):
        for request in requests_to(wire.beat["stream"]):
            wire.client.send(wire.key, mutate(data, request | {"id": secrets.token_hex(4)}))

    console = hub_site.console()
    assert console.call("worker", Queue, "purge", {"older_than": 1}) > 1
    assert health(console)["reconnects"] == 0
    wire.agent.close()
    assert [record.message for record in caplog.records if record.levelno >= logging.ERROR] == []


def test_mutated_reports_do_not_harm_a_console(hub_site):
    agent = hub_site.agent()
    console = hub_site.console()
    client = hub_site.enter_context(PlainClient(tcp_url(hub_site.broker)))
    client.listen(client.own("call.*"))
    events = hub_site.enter_context(console.events(from_start=True, patience=0.1))
    changes = hub_site.enter_context(console.watch(Queue, where="limit>0", interval=0.05))
    console.agents()
    keys = {"heartbeat": "beat.w", "batch": "event.w", "update": "data.acme-queue"}
    replies = {"describe": "schemas", "query": "page", "replay": "batch", "locate": "heartbeat"}
    names, answered = [], set()

    def draw_replies(data):
        """Ahead of the requests, because what is drawn must not depend on when they come."""
        drawn = {}
        for asked, kind in replies.items():
            reply = reports_of("STREAM")[data.draw(st.sampled_from([kind] * 4 + ["answer"]))]
            reply |= {"request": "REQUEST"}
            drawn[asked] = mutate(data, reply), msgpack.packb(reply)
        return drawn

    def answer(request, drawn):
        blanks = {"STREAM": request.get("stream", names[-1]), "REQUEST": request.get("id", "1")}
        for body in drawn[request["type"]]:
            for blank, value in blanks.items():
                body = body.replace(msgpack.packb(blank), msgpack.packb(value))
            client.send(f"staysail.reply.{request['reply']}.{hub_site.broker.user}", body)
        answered.add(request["type"])

    def drain(stream):
        with contextlib.suppress(TimeoutError):
            while True:
                stream.receive(0)

    @fuzz(60)
    def _(data):
        names.append(f"a{len(names)}")
        for name in (names[-1], names[len(names) // 2], names[0]):
            for kind, word in keys.items():
                client.send(client.own(word), mutate(data, reports_of(name)[kind]))
        drawn = draw_replies(data)
        with contextlib.suppress(TimeoutError):
            for _ in range(10):
                answer(msgpack.unpackb(client.receive_bytes(0.005)[1]), drawn)
        for stream in (events, changes):
            drain(stream)
        console.agents()

    agent.emit(Tick(n=-7))
    agent.add(Queue(name="last"))
    until(events, lambda item: item.agent == "worker")
    until(changes, lambda item: getattr(item, "key", None) == {"name": "last"})
    assert {"describe", "query"} <= answered
    assert console.status.last_error == ""
