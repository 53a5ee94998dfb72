"""The client keeps the same promises on the hub and on RabbitMQ."""

import contextlib
import os
import secrets
import subprocess
import sys

import pytest
import trio
import trio.testing
import trustme

from staysail._amqp import codec
from staysail._amqp.client import MIN_IDLE
from staysail._amqp.engine import Outcome
from staysail._errors import LinkError
from staysail._protocol import keys
from staysail._protocol.packing import MAX_MESSAGE_BYTES
from staysail._runtime.link import Link
from staysail._runtime.options import link_settings


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.005)


class Client:
    """A Link, with a topic of its own and a record of all that happened to it."""

    def __init__(self, url, options):
        self.errors, self.bad, self.received = [], [], []
        self.word = secrets.token_hex(4)
        self.link = Link(
            link_settings(url, options),
            "test",
            on_bad_message=lambda error: self.bad.append(error.reason),
            on_change=lambda: self.link.state == "down" and self.errors.append(self.link.error),
        )

    async def session(self, connection, ready):
        self.connection = connection
        await self.publish(b"", word="nobody")
        ready()
        await trio.sleep_forever()

    @property
    def queue(self):
        return keys.queue_name(self.word, self.connection.user)

    @property
    def bodies(self):
        return [message.body for message in self.received]

    async def subscribe(self, max_bytes=2**24, **options):
        bindings = [keys.from_anyone(keys.EVENT, self.word)]
        return await self.connection.subscribe(
            self.queue, bindings, self.received.append, max_bytes=max_bytes, **options
        )

    async def publish(self, *bodies, word=None):
        connection, outcomes = self.connection, []
        key = keys.key(keys.EVENT, word or self.word, connection.user)
        for body in bodies:
            await connection.room()
            assert connection.publish(key, body, durable=True, on_outcome=outcomes.append)
        await connection.settled()
        return set(outcomes)

    async def until_unbound(self, word=None):
        with trio.fail_after(30):
            while await self.publish(b"", word=word) != {Outcome.RELEASED}:
                await trio.sleep(0.01)


@contextlib.asynccontextmanager
async def attempt(url, **options):
    client = Client(url, options)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(client.link.run, client.session)
        await until(lambda: client.link.state != "connecting")
        yield client
        nursery.cancel_scope.cancel()


@contextlib.asynccontextmanager
async def connect(url, **options):
    async with attempt(url, **options) as client:
        assert client.errors == []
        yield client


async def refusal(url, **options):
    async with attempt(url, **options) as client:
        return client.errors[0]


def numbered(count, size=0):
    return [b"%d" % number + b" " * size for number in range(count)]


async def test_messages_arrive_in_order_with_their_verified_sender(broker):
    async with connect(broker.url) as reader, connect(broker.anonymous_url) as stranger:
        await reader.subscribe()
        sent = [*numbered(1000), b"", os.urandom(MAX_MESSAGE_BYTES)]
        assert await reader.publish(*sent) == {Outcome.ACCEPTED}
        assert await stranger.publish(b"last", word=reader.word) == {Outcome.ACCEPTED}
        await until(lambda: len(reader.received) > len(sent))
        assert reader.bodies == [*sent, b"last"]
        assert [message.user for message in reader.received] == [broker.user] * len(sent) + [""]


async def test_a_message_for_nobody_is_released(broker):
    async with connect(broker.url) as client:
        assert await client.publish(b"hello") == {Outcome.RELEASED}


async def test_a_kept_queue_gives_the_next_reader_all_that_was_not_acknowledged(broker):
    async with connect(broker.url) as first, connect(broker.url) as second:
        second.word = first.word
        inbox = await first.subscribe(keep_for=30)
        await first.publish(*numbered(6))
        await until(lambda: len(first.received) == 6)
        for index in (0, 1, 1, 3):
            first.received[index].acknowledge()
        first.connection.unsubscribe(inbox)
        await first.publish(b"6")
        await second.subscribe(keep_for=30)
        await until(lambda: len(second.received) >= 4)
        assert second.bodies == [b"2", b"4", b"5", b"6"]


async def test_a_kept_queue_outlives_its_connection_and_drops_the_oldest(broker):
    sent = numbered(50, size=1000)
    async with connect(broker.url) as client:
        async with connect(broker.url) as gone:
            gone.word = client.word
            gone.connection.unsubscribe(await gone.subscribe(10_000, keep_for=30))
            await gone.publish(b"", word="nobody")
        assert await client.publish(*sent) == {Outcome.ACCEPTED}
        inbox = await client.subscribe(10_000, keep_for=30)
        await until(lambda: sent[-1] in client.bodies)
        assert 5 < inbox.waiting <= 10
        assert client.bodies == sent[-inbox.waiting :]


async def test_a_kept_queue_expires_when_nobody_uses_it(broker):
    async with connect(broker.url) as client:
        client.connection.unsubscribe(await client.subscribe(keep_for=0.5))
        await client.until_unbound()


async def test_a_paused_inbox_leaves_messages_on_the_broker(broker):
    async with connect(broker.url) as client:
        inbox = await client.subscribe(credit=4)
        inbox.pause(True)
        await client.publish(*numbered(20))
        await until(lambda: len(client.received) == 4)
        await client.publish(b"", word="nobody")
        assert len(client.received) == 4
        inbox.pause(False)
        await until(lambda: client.bodies == numbered(20))


@pytest.mark.parametrize("how", ["unsubscribe", "cancel", "disconnect"])
async def test_a_subscription_leaves_no_queue_behind(broker, how):
    async with connect(broker.url) as watcher:
        async with connect(broker.url) as client:
            if how == "cancel":
                with trio.CancelScope() as scope:

                    def bindings():
                        yield keys.from_anyone(keys.EVENT, client.word)
                        scope.cancel()
                        yield keys.from_anyone(keys.BEAT)

                    await client.connection.subscribe(client.queue, bindings(), id, max_bytes=99)
            else:
                inbox = await client.subscribe()
                if how == "unsubscribe":
                    client.connection.unsubscribe(inbox)
            if how != "disconnect":
                await client.until_unbound()
                assert client.errors == []
        await watcher.until_unbound(client.word)
    if broker.kind == "rabbitmq":
        await until(lambda: client.queue not in broker.node.queues())


@pytest.mark.parametrize("keep_for", [None, 30])
async def test_bad_messages_are_counted_and_the_link_stays_up(broker, keep_for, monkeypatch):
    async with connect(broker.url) as client:
        await client.subscribe(keep_for=keep_for)
        await client.publish(bytes(MAX_MESSAGE_BYTES * 3 // 2))
        with monkeypatch.context() as patch:
            text = codec.encode(codec.Described(0x77, "not binary"))
            patch.setattr(codec, "with_data", lambda head, body: head + text)
            await client.publish(b"")
        await client.publish(b"good")
        await until(lambda: client.received)
        assert (client.bad, client.bodies) == (["oversized", "malformed"], [b"good"])
        assert client.errors == []


async def test_a_missing_virtual_host_is_named(broker):
    error = await refusal(broker.anonymous_url + "/elsewhere", heartbeat=0.1)
    assert "virtual host 'elsewhere'" in str(error)
    assert error.lasting


async def test_a_frozen_broker_is_noticed_and_a_quiet_one_is_not_mistaken_for_it(broker):
    async with connect(broker.url, heartbeat=0.1) as quiet:
        with trio.move_on_after(MIN_IDLE * 1.2):
            await until(lambda: quiet.errors)
        assert quiet.errors == []
        with broker.frozen():
            await until(lambda: quiet.errors)
            assert "timed out" in str(await refusal(broker.url, connect_timeout=0.1))
        assert "frozen" in str(quiet.errors[0])
        await until(lambda: quiet.link.state == "up")
        assert quiet.link.reconnects == 1


async def test_a_killed_broker_fails_those_who_wait_and_is_found_again(hub):
    async with connect(hub.url) as client:
        with hub.frozen():
            old = client.connection
            old.publish(keys.key(keys.EVENT, "x", old.user), b"")
            hub.kill()
        with pytest.raises(LinkError):
            await old.settled()
        await until(lambda: "no hub is running" in str(client.link.error))
        hub.start()
        await until(lambda: client.link.state == "up")


async def test_the_next_broker_in_the_list_is_tried(hub):
    async with attempt([hub.url + ".absent", hub.url]) as client:
        await until(lambda: client.link.state == "up")
        assert str(client.link.broker) == hub.url


@pytest.mark.parametrize("busy", [False, True])
async def test_a_memory_alarm_is_noticed(rabbitmq, busy):
    async with connect(rabbitmq.url(), heartbeat=1) as client:
        await client.subscribe()
        with rabbitmq.memory_alarm(), pytest.raises(LinkError), trio.fail_after(30):
            if not busy:
                await trio.testing.wait_all_tasks_blocked(0.05)
            while True:
                await client.publish(*numbered(100))
        await until(lambda: client.errors)
        assert "memory or disk alarm" in str(client.errors[0])


async def test_a_deleted_queue_ends_the_connection_so_that_it_is_rebuilt(rabbitmq):
    async with connect(rabbitmq.url()) as client:
        await client.subscribe()
        rabbitmq.delete_queue(client.queue)
        await until(lambda: client.link.reconnects)
        assert client.queue in str(client.errors[0])


async def test_a_wrong_password_is_named_and_not_shown(rabbitmq):
    error = await refusal(rabbitmq.url(password="hunter2"))
    assert "wrong password" in str(error)
    assert "hunter2" not in str(error)
    assert error.lasting


async def test_a_missing_permission_is_named(rabbitmq):
    user = f"user-{secrets.token_hex(4)}"
    rabbitmq.add_user(user, "denied", topic=("^$", "^$"))
    error = await refusal(rabbitmq.url(user, "denied"))
    assert "permission denied" in str(error)
    assert error.lasting


async def test_tls_logs_in_with_a_password_file_or_a_certificate(rabbitmq, tmp_path):
    user = f"user-{secrets.token_hex(4)}"
    rabbitmq.add_user(user, "pässword")
    (tmp_path / "password").write_text("pässword\n", encoding="utf-8")
    cert_file, key_file = rabbitmq.client_certificate(user)
    for options in (
        {"ca_file": rabbitmq.ca_file, "password_file": tmp_path / "password"},
        {"ca_file": rabbitmq.ca_file, "cert_file": cert_file, "key_file": key_file},
        {"tls_verify": False, "password": "pässword"},
    ):
        async with connect(rabbitmq.url(user, None, tls=True), **options) as client:
            await client.subscribe()
            await client.publish(body := os.urandom(300_000))
            await until(lambda: client.received)
            assert (client.received[0].user, client.bodies) == (user, [body])


async def test_certificate_trouble_is_named(rabbitmq, tmp_path):
    url, stranger = rabbitmq.url(tls=True), trustme.CA()
    stranger.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    forged = stranger.issue_cert("client.invalid", common_name="guest")
    forged.private_key_and_cert_chain_pem.write_to_path(cert := tmp_path / "client.pem")
    for words, error in [
        ("its TLS certificate", await refusal(url, ca_file=ca)),
        ("CA file", await refusal(url, ca_file=tmp_path / "absent")),
        (
            "client certificate",
            await refusal(
                rabbitmq.url(password=None, tls=True), ca_file=rabbitmq.ca_file, cert_file=cert
            ),
        ),
        ("amqps://", await refusal(url.replace("amqps", "amqp"))),
    ]:
        assert words in str(error)
        assert error.lasting
    assert "TLS" in str(await refusal(rabbitmq.url().replace("amqp", "amqps"), tls_verify=False))


_CYCLES = """
import gc, sys
from staysail._amqp.engine import Engine

class End:
    def __init__(self):
        self.engine = Engine(self, container="end", idle=10, max_message_bytes=1000)
        self.engine.open()
    def on_attach(self, link):
        link.accept()
        if not link.is_sender:
            link.flow(10**6)
    def on_message(self, link, receipt, message):
        if message != b"keep":
            link.settle(receipt)
    def __getattr__(self, name):
        return lambda *args: None

def talk(a, b, rounds):
    for _ in range(rounds):
        b.engine.feed(a.engine.output())
        a.engine.feed(b.engine.output())

def connection(n):
    a, b = End(), End()
    links = [a.engine.attach(str(i), "x", sender=True, settled=bool(i)) for i in range(2)]
    talk(a, b, n % 2)
    for link in links:
        for message in (b"keep", b"m", bytes(70_000)):
            link.send(message)
    talk(a, b, n % 3)
    if n % 5 < 2:
        links[n % 5].close()
    if n % 7 < 3:
        a.engine.close()
    talk(a, b, n % 11 % 3)
    a.engine.free()
    b.engine.free()

a, b = End(), End()
steady = a.engine.attach("steady", "x", sender=True, settled=False)
talk(a, b, 1)

def traffic(n):
    link = a.engine.attach(f"link{n}", "x", sender=True, settled=False)
    talk(a, b, 1)
    link.send(b"keep")
    steady.send(b"m")
    talk(a, b, 1)
    link.close()
    talk(a, b, 2)

def resident():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * 4096

def run(count):
    for n in range(count):
        connection(n)
        traffic(n)
    return resident()

before = run(int(sys.argv[1]) // 10)
print(run(int(sys.argv[1])) - before)
a.engine.free(), b.engine.free()
"""


def test_connections_and_links_come_and_go_without_a_leak_or_a_crash():
    result = subprocess.run(
        [sys.executable, "-c", _CYCLES, "3000"],
        env=os.environ | {"PYTHONMALLOC": "malloc", "MALLOC_CHECK_": "3", "MALLOC_PERTURB_": "85"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert int(result.stdout) < 2**20
