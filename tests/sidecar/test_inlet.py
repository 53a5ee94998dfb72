"""The sidecar's socket, and ``staysail emit``."""

import json
import os
import socket
import stat
import threading

import pytest
import trio

import staysail
from staysail._sidecar import inlet_requests
from staysail._sidecar.inlet import MAX_LINE_BYTES, default_socket, serve_inlet
from support.acme import Queue
from support.brokers import short_folder
from support.command import Command
from support.daemons import Daemon
from support.site import await_schema
from support.waiting import PATIENCE, eventually, take


@pytest.fixture
def agent(hub_site):
    agent, ready, handles = hub_site.agent("side"), threading.Event(), []

    async def serve():
        async with trio.open_nursery() as nursery:
            await nursery.start(serve_inlet, agent, default_socket(), 0o600)
            handles.append((trio.lowlevel.current_trio_token(), nursery.cancel_scope.cancel))
            ready.set()

    (thread := threading.Thread(target=trio.run, args=[serve])).start()
    assert ready.wait(PATIENCE)
    yield agent
    handles[0][0].run_sync_soon(handles[0][1])
    thread.join()


def send(*lines, end=b"\n"):
    """The replies to these lines, which are written in one go."""
    data = end.join(e if isinstance(e, bytes) else json.dumps(e).encode() for e in lines)
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(PATIENCE)
        link.connect(default_socket())

        def write():
            link.sendall(data)
            link.shutdown(socket.SHUT_WR)

        (writer := threading.Thread(target=write)).start()
        with link.makefile("rb") as replies:
            found = [json.loads(line) for line in replies]
        writer.join()
        return found


def events(site, count):
    with site.console().events(schema="acme.*", from_start=True) as stream:
        return take(stream, count)


def test_events_are_acknowledged_in_order_and_arrive(agent, hub_site):
    lines = [{"event": "acme.tick", "id": n, "values": {"n": n}} for n in range(3000)]
    assert send(*lines) == [{"v": 1, "ok": True, "id": n, "synced": True} for n in range(3000)]
    assert [event.values["n"] for event in events(hub_site, 3000)] == list(range(3000))
    assert stat.S_IMODE(os.stat(default_socket()).st_mode) == 0o600


def test_an_acknowledged_event_outlives_the_sidecar_and_its_ring(hub_site):
    serve = (
        "import trio; from staysail._sidecar.inlet import *; result = agent._run.service.journal"
        ".ring.path; print(json.dumps(result), flush=True);"
        "trio.run(serve_inlet, agent, default_socket(), 0o600)"
    )
    with Daemon(sync_interval=3600) as sidecar:
        ring = sidecar.do(serve)
        eventually(lambda: socket_answers(default_socket()))
        assert send({"event": "acme.last_words"})[0]["synced"]
    os.unlink(ring)
    hub_site.agent()
    assert events(hub_site, 1)[0].schema == "acme.last_words"


def socket_answers(path):
    with socket.socket(socket.AF_UNIX) as link:
        return link.connect_ex(path) == 0


def test_objects_are_merged_grow_and_are_deleted(agent, hub_site):
    console = hub_site.console()

    def update(**more):
        (reply,) = send({"object": "acme.backup", "key": {"host": "db1"}, **more})
        assert reply == {"v": 1, "ok": True}
        agent.flush(PATIENCE)
        await_schema(console, "acme.backup")
        return [record.values for record in console.get("acme.backup", where="files>1").items]

    (first,) = update(values={"files": 2, "state": "running"})
    (second,) = update(values={"files": 10})
    (third,) = update(values={"disks": ["a"]})
    assert (second["files"], second["state"]) == (10, "running")
    assert (third["files"], third["disks"]) == (10, ["a"])
    assert first["updated"] < second["updated"] < third["updated"]
    assert update(delete=True) == []


def test_a_bad_line_is_refused_with_its_cause_and_the_next_is_served(agent, hub_site):
    agent.add(Queue(name="inbox"))
    cases = [
        (b"{oops", "bad-request", "not JSON"),
        (b'{"event": "\xff"}', "bad-request", "not UTF-8"),
        (b"[" * 100_000, "bad-request", "nested too deeply"),
        (b"[]", "bad-request", "one JSON object"),
        (b"x" * (3 * MAX_LINE_BYTES), "limit", "at most 1,048,576 bytes"),
        ({"event": "acme.x", "value": {}}, "bad-request", "try 'values'"),
        ({"event": "acme.x", "severity": ["loud"]}, "bad-request", "not a severity"),
        ({"event": "acme x"}, "bad-request", "joined by dots"),
        ({"event": "acme\0"}, "bad-request", "cannot be a schema name"),
        ({"object": "\ud800"}, "bad-request", "cannot be a schema name"),
        ({"event": "acme.x", "values": {"a-b": 1}}, "bad-request", "must be an identifier"),
        ({"event": "acme.x", "values": {"n": 2**70}}, "bad-request", "64 bits"),
        ({"event": "acme.x", "v": 2}, "incompatible", "version 1"),
        ({"event": "acme.x", "v": True}, "bad-request", "v must be a whole number"),
        ({"event": "acme.x", "id": 1.5}, "bad-request", "id must be text or"),
        ({"object": "acme.x", "values": {"k": 1}, "delete": True}, "bad-request", "no values"),
        ({"object": "acme.x", "key": {"k": [1]}}, "bad-request", "a key holds"),
        ({"object": "acme.x", "values": {"updated": 1}}, "bad-request", "set by the sidecar"),
        ({"object": "staysail.agent", "values": {"link": "up"}}, "reserved", "sidecar's own"),
        ({"event": "Staysail.audit"}, "reserved", "sidecar's own"),
        ({"event": "process.exited"}, "reserved", "sidecar's own"),
        ({"object": "acme.queue", "key": {"name": "inbox"}, "delete": True}, "reserved", "own"),
    ]
    good = b'\xef\xbb\xbf{"event": "acme.fine", "values": {"from": "\xc3\xa9"}}'
    *refusals, last = send(*(line for line, _, _ in cases), b"", good, end=b"\r\n")
    for reply, (_, code, cause) in zip(refusals, cases, strict=True):
        assert (reply["ok"], reply["error"]["code"]) == (False, code), reply
        assert cause in reply["error"]["message"]
    assert last["ok"]
    (event,) = events(hub_site, 1)
    assert (event.seq, event.values) == (1, {"from": "é"})


@pytest.mark.parametrize("limit", ["MAX_CLASSES", "MAX_OBJECTS"])
def test_what_clients_can_make_is_bounded(agent, monkeypatch, limit):
    monkeypatch.setattr(inlet_requests, limit, 2)
    replies = send(*({"object": f"acme.kind{n % 3}"} for n in range(4)))
    assert [reply.get("error", {}).get("code") for reply in replies] == [None, None, "limit", None]


def test_a_client_that_does_not_wait_for_replies_loses_nothing(agent, hub_site):
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(default_socket())
        link.sendall(b'{"event": "acme.x"}\n' * 2000)
    assert events(hub_site, 2000)[-1].seq == 2000


def test_a_second_sidecar_is_turned_away(agent):
    with pytest.raises(staysail.ConfigError, match="a sidecar is already running"):
        trio.run(serve_inlet, agent, default_socket(), 0o600)


def test_the_command_types_values_without_changing_any(agent, hub_site):
    words = ["n=7", "ok=true", "zip=007", "version=1.10", "who=null", 'job:="7.0"', "ids:=[1]"]
    with Command("emit", "acme.done", "--severity", "error", *words) as command:
        command.ends(0)
    (event,) = events(hub_site, 1)
    typed = {"n": 7, "ok": True, "zip": "007", "version": "1.10", "who": "null", "job": "7.0"}
    assert (event.severity, event.values) == ("error", typed | {"ids": [1]})


def test_the_commands_status_tells_what_happened(agent, tmp_path):
    lines = '{"event": "acme.x"}\n\n{"event": "staysail.x"}\n'
    with (
        Command("emit", "-", stdin=lines) as refused,
        Command("emit", "acme.x", "a-b=1") as bad,
        Command("emit", "acme.x", "a=1", "a:=2") as twice,
        Command("emit", "acme.x", "--socket", "/nonexistent/s") as absent,
        Command("emit", "acme.thing", "--key", "n=1", "size=2", "--json") as updated,
        socket.socket(socket.AF_UNIX) as frozen,
    ):
        frozen.bind(path := f"{default_socket()}2")
        frozen.listen()
        with Command("emit", "acme.x", "--socket", path, "--timeout", "0.1") as unanswered:
            unanswered.ends(4, "did not acknowledge")
        refused.ends(1, "line 3: staysail.x is the sidecar's own")
        bad.ends(2, "must be an identifier")
        twice.ends(2, "a is given twice")
        absent.ends(3, "no sidecar answers")
        assert updated.ends(0).records == [{"v": 1, "ok": True}]


@pytest.mark.parametrize("answer", [b'{"v": 2, "ok": true}', b"[]"])
def test_an_answer_that_the_command_cannot_read_is_no_acknowledgement(answer):
    with short_folder() as folder, socket.socket(socket.AF_UNIX) as other:
        other.settimeout(PATIENCE)
        other.bind(path := str(folder / "other.sock"))
        other.listen()
        with Command("emit", "acme.x", "--socket", path) as command, other.accept()[0] as link:
            assert json.loads(link.recv(4096))["v"] == 1
            link.sendall(answer + b"\n")
            command.ends(4, "is not in version 1 of the sidecar's protocol")
