"""What the hub promises beyond what RabbitMQ does: its sockets, its rules and its limits."""

import contextlib
import itertools
import os
import random
import resource
import signal
import socket
import stat
import struct
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from staysail._amqp import codec, sasl
from staysail._amqp.engine import Engine, Outcome
from staysail._amqp.url import Broker, hub_path, hub_url
from staysail._errors import ConfigError, LinkError
from staysail._hub import Limits, open_hub, server
from staysail._hub.topics import Topics
from staysail._protocol import keys
from support.brokers import short_folder

DENIED = "amqp:unauthorized-access"
MIB = 2**20


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.005)


async def dial(url):
    broker = Broker(url)
    if broker.path:
        return await trio.open_unix_socket(broker.path)
    return await trio.open_tcp_stream(broker.host, broker.port)


async def hung_up(stream):
    with trio.fail_after(30), contextlib.suppress(trio.BrokenResourceError):
        async for _ in stream:
            pass


class Wire:
    """A client that sends what it is told to, and reads only while it is waiting for something."""

    def __init__(self, stream, user):
        self.stream, self.user = stream, user
        self.engine = Engine(self, container="wire", idle=0, max_message_bytes=8 * MIB)
        self.closed, self.detached, self.outcomes, self.inboxes = None, {}, {}, {}
        self.numbers = itertools.count()
        self.engine.open()
        self.requests, self.replies = (
            self.engine.attach("m", "/management", sender=sender, settled=True, paired=True)
            for sender in (True, False)
        )
        self.replies.flow(10**6)
        self.relay = self.attach("", sender=True)

    def attach(self, address, *, sender, settled=False):
        return self.engine.attach(str(next(self.numbers)), address, sender=sender, settled=settled)

    async def flush(self):
        while data := self.engine.output():
            await self.stream.send_all(data)

    async def until(self, condition):
        with trio.fail_after(30):
            await self.flush()
            while not condition():
                if not (data := await self.stream.receive_some()):
                    raise LinkError("hung up")
                self.engine.feed(data)
                await self.flush()

    async def manage(self, verb, path, body=None):
        await self.until(lambda: self.requests.credit)
        self.requests.send(codec.value_message(codec.Envelope(path, value=body, subject=verb)))
        await self.until(lambda: self.inboxes.get(self.replies))
        response = codec.read_message(self.inboxes[self.replies].pop()[1], values=True)
        self.answer = response.value
        return int(response.subject)

    def queue(self, word):
        return f"/queues/{keys.queue_name(word, self.user)}"

    async def bind(self, queue, key, exchange="amq.topic"):
        body = {"source": exchange, "destination_queue": queue.split("/")[2], "binding_key": key}
        return await self.manage("POST", "/bindings", body)

    async def subscribe(self, word, key="staysail.event.*.#", *, credit=10**6, settled=True):
        assert await self.manage("PUT", self.queue(word), {"exclusive": True}) == 201
        assert await self.bind(self.queue(word), key) == 204
        return await self.read(self.queue(word), credit=credit, settled=settled)

    async def read(self, queue, *, credit=10**6, settled=True):
        link = self.attach(queue, sender=False, settled=settled)
        link.flow(credit)
        await self.until(lambda: link.attached or link in self.detached)
        return link

    async def send(self, address, body=b"", *, user=None, raw=None):
        """Returns the outcome, or the name of the error that the link was closed with."""
        if self.relay in self.detached:
            self.relay = self.attach("", sender=True)
        head = codec.head(address, self.user if user is None else user)
        await self.until(lambda: self.relay.credit)
        self.relay.send(raw or codec.with_data(head, body), token := next(self.numbers))
        await self.until(lambda: token in self.outcomes or self.relay in self.detached)
        return self.outcomes.get(token) or self.detached[self.relay].name

    async def emit(self, body=b"", **options):
        key = keys.key(keys.EVENT, "x", self.user)
        return await self.send(f"/exchanges/amq.topic/{key}", body, **options)

    def bodies(self, link):
        return [codec.read_message(message).data for _, message in self.inboxes.get(link, [])]

    def on_close(self, condition):
        self.closed = condition

    def on_detach(self, link, condition):
        self.detached[link] = condition

    def on_message(self, link, receipt, message):
        self.inboxes.setdefault(link, []).append((receipt, message))

    def on_outcome(self, link, token, outcome):
        self.outcomes[token] = outcome

    on_open = on_attach = on_session_end = lambda *_: None


@pytest.fixture
def folder():
    with short_folder() as path:
        yield path


@pytest.fixture
async def connect():
    async with contextlib.AsyncExitStack() as stack:

        async def connect(url):
            stream = await stack.enter_async_context(await dial(url))
            wire = Wire(stream, await sasl.log_in(stream, "", None, external="unix" in url))
            stack.callback(wire.engine.free)
            await wire.until(lambda: wire.relay.credit or wire.closed)
            return wire

        yield connect


@pytest.fixture
def serve(folder):
    """A hub in this process. Its first URL is the owner's, and its second is anonymous."""
    return lambda **limits: open_hub([str(folder / "hub"), "0"], limits=Limits(**limits))


# Listening


async def test_the_default_socket_is_private_and_is_removed(monkeypatch, connect):
    monkeypatch.setattr(os, "chmod", lambda *_: None)  # the modes must be right from the start
    path, umask = Path(hub_path()), os.umask(0)
    try:
        async with open_hub() as hub:
            assert hub.urls == [hub_url()]
            assert [stat.S_IMODE(p.stat().st_mode) for p in (path.parent, path)] == [0o700, 0o600]
            assert (await connect(hub_url())).user
    finally:
        os.umask(umask)
    assert list(path.parent.iterdir()) == []


async def test_a_default_folder_that_is_not_ours_is_refused(folder):
    default = Path(hub_path()).parent
    if os.geteuid() == 0:
        default.mkdir()
        os.chown(default, 12345, 12345)
    else:
        default.symlink_to(folder)
    with pytest.raises(ConfigError, match="not a folder of your own"):
        async with open_hub():
            pass


@pytest.mark.parametrize("address", ["0", ":0", "127.0.0.1:0", "localhost:0", "[::1]:0"])
async def test_a_port_is_on_loopback_and_anonymous(address, connect):
    if "[" in address:
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this host has no IPv6")
    async with open_hub([address]) as hub:
        for url in hub.urls:
            assert Broker(url).host in ("127.0.0.1", "::1")
            assert (await connect(url)).user == ""


@pytest.mark.parametrize("address", ["", "hub.sock", "65536", "::1:5", "a:b", "/" + "x" * 200])
async def test_a_bad_address_is_explained(address):
    with pytest.raises(ConfigError, match=r"give HOST:PORT|shorten"):
        async with open_hub([address]):
            pass


async def test_an_address_that_is_taken_is_left_alone(serve, folder, connect):
    (folder / "file").write_text("precious")
    async with serve() as hub:
        for address, advice in [
            (str(folder / "hub"), "already running"),
            (str(Broker(hub.urls[1]).port), "stop what is using it"),
            (str(folder / "file"), "not a socket"),
            (str(folder / "absent" / "hub"), "create its folder"),
        ]:
            with pytest.raises(ConfigError, match=advice):
                async with open_hub([str(folder / "first"), address]):
                    pass
        await connect(hub.urls[0])
    assert [path.name for path in folder.iterdir()] == ["file"]


async def test_an_error_in_the_block_comes_out_as_itself(serve):
    with pytest.raises(KeyError):
        async with serve():
            raise KeyError


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
async def test_a_stale_socket_is_replaced_and_a_signal_ends_the_hub_cleanly(hub, how, connect):
    hub.kill()
    assert hub.path.exists()
    hub.start()
    await (await connect(hub.url)).subscribe("q")
    assert hub.stop(how) == 0
    assert not hub.path.exists()


# Identity


async def test_another_user_on_the_socket_is_turned_away(serve, connect, monkeypatch):
    monkeypatch.setattr(server, "peer_uid", lambda sock: os.geteuid() + 1)
    async with serve() as hub:
        with pytest.raises((LinkError, trio.BrokenResourceError)):
            await connect(hub.urls[0])


async def test_a_false_user_id_is_refused_and_an_empty_one_passes(serve, connect):
    async with serve() as hub:
        owner, stranger = [await connect(url) for url in hub.urls]
        link = await owner.subscribe("q")
        assert await stranger.emit(b"forged", user=owner.user) == DENIED
        assert await owner.emit(b"forged", user="somebody") == DENIED
        assert await owner.emit(b"unsigned", user="") == Outcome.ACCEPTED
        await owner.until(lambda: owner.bodies(link))
        assert owner.bodies(link) == [b"unsigned"]


async def test_a_stranger_cannot_pose_as_the_owner_or_reach_what_is_the_owners(serve, connect):
    async with serve() as hub:
        owner, stranger = [await connect(url) for url in hub.urls]
        theirs, own, name = owner.queue("kept"), stranger.queue("q"), owner.user
        await owner.manage("PUT", theirs, {"durable": True})
        await stranger.subscribe("q")
        for key in ("#", "staysail.*.x.#", "staysail.call.*.#", f"staysail.reply.x.{name}"):
            assert await stranger.bind(own, key) == 403
        assert await stranger.bind(theirs, "staysail.event.*.#") == 403
        for verb, path in itertools.product(("PUT", "GET", "DELETE"), (theirs, owner.queue("new"))):
            assert await stranger.manage(verb, path, {"durable": True}) == 403
        assert stranger.detached[await stranger.read(theirs)].name == DENIED
        direct = stranger.attach(theirs, sender=True)
        await stranger.until(lambda: direct in stranger.detached)
        assert await stranger.send(theirs) == DENIED
        assert await stranger.send(f"/exchanges/amq.topic/staysail.beat.x.{name}") == DENIED
        assert await owner.manage("GET", theirs) == 200
        assert owner.answer["message_count"] == 0


async def test_a_wildcard_cannot_reach_the_calls_of_a_user_with_a_longer_name(serve, connect):
    async with serve() as hub:
        owner, stranger = [await connect(url) for url in hub.urls]
        await stranger.subscribe("q", "staysail.call.#._")
        assert await owner.send("/exchanges/amq.topic/staysail.call.x.a._") == Outcome.RELEASED
        assert await owner.send("/exchanges/amq.topic/staysail.call.x._") == Outcome.ACCEPTED


# Queues and routing


async def test_queues_are_declared_inspected_and_deleted(serve, connect):
    async with serve() as hub:
        first, second = await connect(hub.urls[0]), await connect(hub.urls[0])
        queue = first.queue("q")
        assert await first.manage("GET", queue) == 404
        assert await first.manage("PUT", queue, {"durable": True}) == 201
        assert await second.manage("PUT", queue, {"durable": True}) == 200
        assert await second.manage("PUT", queue, {"durable": False}) == 409
        link = await second.read(queue, credit=0)
        assert await first.send(queue, b"direct") == Outcome.ACCEPTED
        await first.manage("GET", queue)
        assert (first.answer["message_count"], first.answer["consumer_count"]) == (1, 1)
        assert await first.manage("DELETE", queue) == 200
        await second.until(lambda: link in second.detached)
        assert second.detached[link].name == "amqp:resource-deleted"
        assert hub.stats == (2, 0, 0, 0)


async def test_an_exclusive_queue_has_one_connection_and_ends_with_it(serve, connect):
    async with serve() as hub:
        first, second = await connect(hub.urls[0]), await connect(hub.urls[0])
        await first.subscribe("q", credit=0)
        assert second.detached[await second.read(first.queue("q"))].name == "amqp:resource-locked"
        await second.emit()
        await first.stream.aclose()
        await until(lambda: hub.stats == (1, 0, 0, 0))


async def test_what_a_dead_reader_had_not_settled_comes_back_in_order(serve, connect):
    async with serve(unsettled=3) as hub:
        first, second = await connect(hub.urls[0]), await connect(hub.urls[0])
        await first.manage("PUT", queue := first.queue("q"), {"durable": True})
        link = await first.read(queue, settled=False)
        for body in (b"0", b"1", b"2", b"3", b"4"):
            await first.send(queue, body)
        await first.manage("GET", queue)
        assert first.bodies(link) == [b"0", b"1", b"2"]
        link.settle(first.inboxes[link][1][0])
        await first.flush()
        await first.stream.aclose()
        await until(lambda: hub.stats.connections == 1)
        link = await second.read(queue)
        await second.until(lambda: len(second.bodies(link)) == 4)
        assert second.bodies(link) == [b"0", b"2", b"3", b"4"]


async def test_a_declared_topic_exchange_routes(serve, connect):
    async with serve() as hub:
        wire = await connect(hub.urls[1])
        address = "/exchanges/other/staysail.data.x._"
        assert await wire.send(address) == Outcome.REJECTED
        assert await wire.manage("PUT", "/exchanges/other", {"type": "fanout"}) == 400
        assert await wire.manage("PUT", "/exchanges/other", {"type": "topic"}) == 204
        assert await wire.send(address) == Outcome.RELEASED
        await wire.subscribe("q")
        await wire.bind(wire.queue("q"), "staysail.data.x._", "other")
        assert await wire.send(address) == Outcome.ACCEPTED


def matches(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(matches(pattern[1:], words[skip:]) for skip in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and matches(pattern[1:], words[1:])


_KEYS = st.lists(st.sampled_from(["a", "b", "", "*", "#"]), min_size=1, max_size=5).map(".".join)


@given(st.sets(_KEYS), st.sets(_KEYS), _KEYS)
def test_topics_match_as_amqp_defines(kept, removed, key):
    topics = Topics()
    for pattern in kept | removed:
        topics.add(pattern, pattern)
    for pattern in removed - kept:
        topics.remove(pattern, pattern)
    assert topics.match(key) == {p for p in kept if matches(p.split("."), key.split("."))}


def test_matching_does_not_backtrack():
    topics = Topics()
    topics.add("#.a." * 50 + "b", 1)
    assert topics.match("a." * 120 + "c") == set()


_STOCK_CLIENT = """
import sys, uuid
from proton import Message, symbol
from proton.reactor import AtMostOnce, LinkOption
from proton.utils import BlockingConnection, LinkDetached

class Paired(LinkOption):
    def apply(self, link):
        link.source.address = link.target.address = "/management"
        link.properties = {symbol("paired"): True}

connection = BlockingConnection(sys.argv[1], timeout=30, allowed_mechs="ANONYMOUS")
options = dict(name="pair", options=[AtMostOnce(), Paired()])
requests = connection.create_sender("/management", **options)
replies = connection.create_receiver("/management", **options)
binding = dict(source="amq.topic",
    destination_queue="staysail.q._", binding_key="staysail.data.x._")
for number, verb, path, body in [
    (uuid.uuid4(), "PUT", "/queues/staysail.q._", {"exclusive": True}),
    (7, "POST", "/bindings", binding),
]:
    requests.send(Message(id=number, subject=verb, address=path, reply_to="$me", body=body))
    reply = replies.receive()
    print(reply.subject, reply.correlation_id == number)

receiver = connection.create_receiver("/queues/staysail.q._")
sender = connection.create_sender("/exchanges/amq.topic/staysail.data.x._")
sender.send(Message(body={"a": "x" * 200_000}, properties={"b": 2}))
message = receiver.receive()
print(len(message.body["a"]), message.properties)
receiver.release()
print(receiver.receive().properties)
receiver.accept()
try:
    sender.send(Message(body="forged", user_id=b"ops"))
except LinkDetached as error:
    print(error.condition)
connection.close()
"""


def test_stock_proton_can_use_the_hub(hub):
    command = [sys.executable, "-c", _STOCK_CLIENT, hub.anonymous_url]
    result = subprocess.run(command, capture_output=True, text=True)
    expected = ["201 True", "204 True", "200000 {'b': 2}", "{'b': 2}", DENIED]
    assert result.stdout.splitlines() == expected, result.stderr


# Limits


@pytest.mark.parametrize("settled", [True, False])
async def test_a_frozen_subscriber_neither_stalls_the_others_nor_fills_the_hub(
    serve, connect, settled
):
    async with serve(queue_bytes=MIB) as hub:
        frozen, healthy = await connect(hub.urls[0]), await connect(hub.urls[0])
        late, link = await frozen.subscribe("a", settled=settled), await healthy.subscribe("b")
        sent = [b"%05d" % number * 10_000 for number in range(200)]
        for body in sent:
            assert await healthy.emit(body) == Outcome.ACCEPTED
            assert hub.stats.queued_bytes < 2.2 * MIB
        await healthy.until(lambda: len(healthy.inboxes[link]) == len(sent))
        assert healthy.bodies(link) == sent
        dropped = hub.stats.dropped_messages
        assert dropped > 100
        if settled:
            await frozen.until(lambda: len(frozen.inboxes.get(late, ())) == len(sent) - dropped)
            assert frozen.bodies(late)[-10:] == sent[-10:]


async def test_the_hub_process_does_not_grow_behind_a_frozen_subscriber(hub, connect):
    frozen, sender = await connect(hub.url), await connect(hub.url)
    queue = frozen.queue("q")
    await frozen.manage("PUT", queue, {"arguments": {"x-max-length-bytes": MIB}})
    await frozen.read(queue)
    before = psutil.Process(hub.pid).memory_info().rss
    for _ in range(400):
        await sender.send(queue, bytes(MIB // 4))
    assert psutil.Process(hub.pid).memory_info().rss - before < 20 * MIB


@pytest.mark.parametrize("settled", [True, False])
async def test_the_hub_process_does_not_grow_behind_a_shut_session_window(hub, connect, settled):
    shut, sender = await connect(hub.url), await connect(hub.url)
    output, wide, none = shut.engine.output, b"\x70\x7f\xff\xff\xff", b"\x70\x00\x00\x00\x00"
    shut.engine.output = lambda: output().replace(wide, none)
    await sender.manage("PUT", queue := sender.queue("q"), {"arguments": {"x-max-length-bytes": 1}})
    before = psutil.Process(hub.pid).memory_info().rss
    for _ in range(100):
        await sender.send(queue, bytes(MIB))
        link = await shut.read(queue, settled=settled)
        link.close()
        await shut.until(lambda link=link: link in shut.detached)
        assert psutil.Process(hub.pid).memory_info().rss - before < 30 * MIB
    assert link not in shut.inboxes


async def test_many_full_queues_share_one_limit_and_strangers_do_not_use_the_owners(serve, connect):
    async with serve(total_bytes=MIB) as hub:
        owner, stranger = [await connect(url) for url in hub.urls]
        await owner.manage("PUT", owner.queue("q"), {})
        await owner.send(owner.queue("q"), bytes(MIB // 2))
        for word in "abcdefgh":
            await stranger.subscribe(word, credit=0)
        for _ in range(100):
            await stranger.emit(bytes(20_000))
            assert hub.stats.queued_bytes < 1.6 * MIB
        await owner.manage("GET", owner.queue("q"))
        assert owner.answer["message_count"] == 1


async def test_each_limit_is_named_and_leaves_the_owner_room(serve, connect):
    async with serve(connections=1, queues=1, bindings=1, exchanges=0) as hub:
        for url in reversed(hub.urls):
            wire = await connect(url)
            await wire.subscribe("q")
            assert "limit of 1 connections" in str((await connect(url)).closed)
            assert await wire.manage("PUT", wire.queue("more"), {}) == 503
            assert "limit of 1 queues" in wire.answer
            assert await wire.bind(wire.queue("q"), "staysail.beat.*.#") == 503
            assert await wire.manage("PUT", "/exchanges/more", {"type": "topic"}) == 503


async def test_bad_messages_and_requests_are_refused_and_the_link_stays_up(serve, connect):
    async with serve(message_bytes=1000) as hub:
        wire = await connect(hub.urls[1])
        assert await wire.emit(bytes(200_000)) == Outcome.REJECTED
        assert await wire.emit(raw=b"not AMQP") == Outcome.REJECTED
        assert await wire.send("nowhere") == Outcome.REJECTED
        assert hub.stats.dropped_messages == 3
        for body in (None, [], {"durable": 1}, {"arguments": {"x-expires": -1}}, {"arguments": 1}):
            assert await wire.manage("PUT", wire.queue("q"), body) == 400
        assert await wire.manage("POST", "/bindings", {}) == 400
        assert await wire.manage("PATCH", "/") == 400
        assert await wire.emit() == Outcome.RELEASED
        assert wire.detached == {}


async def test_a_silent_client_is_cut_off_at_every_stage(serve):
    async with (
        serve(handshake=0.3, idle=0.3) as hub,
        await dial(hub.urls[1]) as mute,
        await dial(hub.urls[1]) as logged_in,
        await dial(hub.urls[1]) as opened,
    ):
        await sasl.log_in(logged_in, "", None, external=False)
        await sasl.log_in(opened, "", None, external=False)
        await opened.send_all(b"AMQP\x00\x01\x00\x00" + frame(0x10, ["quiet"]))
        for stream in (mute, logged_in, opened):
            await hung_up(stream)
        await until(lambda: hub.stats.connections == 0)


def frame(code, fields, payload=b""):
    body = codec.encode(codec.Described(code, fields)) + payload
    return struct.pack(">IBBH", len(body) + 8, 2, 0, 0) + body


async def test_a_client_that_reads_no_answers_is_cut_off(serve, connect):
    async with serve() as hub:
        wire = await connect(hub.urls[0])
        with trio.fail_after(30), pytest.raises(trio.BrokenResourceError):
            while True:
                wire.attach("/queues/absent" + "x" * 500, sender=False).close()
                await wire.flush()


async def test_damaged_conversations_harm_nobody_else(serve, connect, monkeypatch):
    async with serve() as hub:
        recording, output = bytearray(), Engine.output

        def record(engine):
            data = output(engine)
            if isinstance(engine._handler, Wire):
                recording.extend(data)
            return data

        with monkeypatch.context() as patch:
            patch.setattr(Engine, "output", record)
            wire = await connect(hub.urls[1])
            link = await wire.subscribe("q", settled=False)
            await wire.emit(b"hello")
            await wire.until(lambda: wire.bodies(link))
            link.settle(wire.inboxes[link][0][0])
            link.close()
            await wire.until(lambda: link in wire.detached)
            await wire.stream.aclose()
        frames, at = [], 8
        while at < len(recording):
            size = int.from_bytes(recording[at : at + 4])
            frames.append(bytes(recording[at : at + size]))
            at += size
        frames += [frame(0x17, []), frames[1], frame(0x18, [])]

        bystander, rng = await connect(hub.urls[0]), random.Random(1)
        for _ in range(int(os.environ.get("STAYSAIL_TEST_ROUNDS", 150))):
            script = [bytearray(each) for each in frames]
            for _ in range(rng.randrange(1, 4)):
                victim = rng.choice(script)
                if rng.random() < 0.5:
                    script.insert(rng.randrange(1, len(script)), victim.copy())
                else:
                    victim[rng.randrange(len(victim))] = rng.choice([0, 1, 2, 0x40, 0x41, 0xFF])
            async with await dial(hub.urls[1]) as stream:
                await sasl.log_in(stream, "", None, external=False)
                with contextlib.suppress(trio.BrokenResourceError):
                    for each in (b"AMQP\x00\x01\x00\x00", *script):
                        await stream.send_all(each)
                        await trio.sleep(0)
                    await stream.send_eof()
                await hung_up(stream)
        await until(lambda: hub.stats.connections == 1)
        await bystander.subscribe("q")
        assert await bystander.emit() == Outcome.ACCEPTED


async def test_the_hub_outlives_running_out_of_descriptors(hub, connect):
    early = await connect(hub.url)
    resource.prlimit(hub.pid, resource.RLIMIT_NOFILE, (32, 32))
    async with contextlib.AsyncExitStack() as crowd:
        for _ in range(50):
            await crowd.enter_async_context(await dial(hub.anonymous_url))
        await until(lambda: "too many open files" in hub.output())
        assert await early.emit() == Outcome.RELEASED
    assert await (await connect(hub.anonymous_url)).emit() == Outcome.RELEASED
