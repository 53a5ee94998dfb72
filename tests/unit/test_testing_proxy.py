"""Each fault does what its name says, and ends with its block."""

import contextlib
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import trio

import staysail
import staysail.console
from staysail.testing import Proxy
from support.acme import Tick
from support.waiting import PATIENCE, eventually

SASL = b"AMQP\x03\x01\x00\x00"


class Line(contextlib.ExitStack):
    """A proxy, with the test at both ends."""

    def __init__(self):
        super().__init__()
        self.server = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.server.settimeout(PATIENCE)
        self.proxy = self.enter_context(Proxy(f"amqp://127.0.0.1:{self.server.getsockname()[1]}"))
        self.accept()  # the proxy's own

    def dial(self):
        address = self.proxy.host, self.proxy.port
        return self.enter_context(socket.create_connection(address, PATIENCE))

    def accept(self):
        broker = self.enter_context(self.server.accept()[0])
        broker.settimeout(PATIENCE)
        return broker

    def connect(self):
        return self.dial(), self.accept()


@pytest.fixture
def line():
    with Line() as made:
        yield made


def read(sock, size):
    data = b""
    while len(data) < size and (chunk := sock.recv(size - len(data))):
        data += chunk
    return data


def carries(one, other):
    one.sendall(b"ping")
    other.sendall(b"pong")
    return (read(other, 4), read(one, 4)) == (b"ping", b"pong")


def silent(sock):
    sock.settimeout(0.1)
    try:
        sock.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        return True
    finally:
        sock.settimeout(PATIENCE)
    return False


def refuses(proxy):
    with socket.socket() as sock:
        return sock.connect_ex((proxy.host, proxy.port)) != 0


def test_bytes_and_a_close_pass_in_order(line):
    client, broker = line.connect()
    client.sendall(b"last words")
    client.shutdown(socket.SHUT_WR)
    assert read(broker, 100) == b"last words"
    broker.sendall(b"reply")
    broker.close()
    assert (read(client, 100), line.proxy.connections) == (b"reply", 1)


def test_refusing_and_hanging_up_spare_open_connections(line):
    pair = line.connect()
    with line.proxy.refused(), pytest.raises(ConnectionRefusedError):
        assert carries(*pair)
        line.dial()
    with line.proxy.accept_then_close():
        assert line.dial().recv(1) == b""
        assert carries(*pair)
    assert carries(*line.connect())


@pytest.mark.parametrize(
    ("fault", "error"), [("reset", ConnectionResetError), ("severed", ConnectionRefusedError)]
)
def test_a_cut_resets_open_connections(line, fault, error):
    client, broker = line.connect()
    with getattr(line.proxy, fault)():
        with pytest.raises(ConnectionResetError):
            client.recv(1)
        assert broker.recv(1) == b""
        with pytest.raises(error):
            line.dial().recv(1)
    assert carries(*line.connect())


def test_a_silent_drop_hides_bytes_and_closes_and_spares_an_idle_connection(line):
    (client, broker), idle = line.connect(), line.connect()
    with line.proxy.silent_drop():
        client.sendall(b"lost")
        assert silent(broker)
        broker.sendall(b"lost")
        broker.close()
        assert silent(client)
    with pytest.raises(ConnectionResetError):
        client.recv(1)
    assert carries(*idle)


@pytest.mark.parametrize("count", [0, 3])
def test_a_stall_stops_new_connections_at_the_exact_byte(line, count):
    older = line.connect()
    with line.proxy.stalled(after_bytes=count):
        client, broker = line.connect()
        broker.sendall(b"abcdef")
        early = read(client, count)
        assert silent(client)
        assert carries(*older)
    assert early + read(client, 6 - count) == b"abcdef"


def test_slowness_combines_and_loses_nothing(line):
    client, broker = line.connect()
    with line.proxy.latency(0.1), line.proxy.latency(0.1), line.proxy.trickle(100):
        began = time.monotonic()
        client.sendall(bytes(range(21)))
        assert read(broker, 21) == bytes(range(21))
        assert time.monotonic() - began >= 0.39
    with line.proxy.latency(3600):
        client.sendall(b"held")
        assert silent(broker)
    assert read(broker, 4) == b"held"


def test_garbage_follows_its_seed(line):
    def noise(seed):
        client, broker = line.connect()
        with line.proxy.garbage(seed=seed):
            broker.sendall(b"genuine")
            heard = read(client, 600)
        with pytest.raises(ConnectionResetError):
            read(client, 10**9)
        assert b"genuine" not in heard
        return heard

    assert noise(1) == noise(1) != noise(2)


def test_a_peer_that_stops_reading_fills_the_senders_buffers(line):
    client, broker = line.connect()
    with line.proxy.not_reading():
        client.setblocking(False)
        sent = 0
        with pytest.raises(BlockingIOError):
            while sent < 10**9:
                sent += client.send(bytes(65536))
        client.settimeout(PATIENCE)
        broker.sendall(b"pong")
        assert read(client, 4) == b"pong"
        assert silent(broker)
    assert len(read(broker, sent)) == sent


def test_flapping_goes_both_ways_and_ends_whole(line):
    with line.proxy.flapping(seed=1):
        for state in (True, False, True):
            eventually(lambda state=state: refuses(line.proxy) is state)
    assert not refuses(line.proxy)


async def test_a_fault_ends_when_its_async_block_is_cancelled(line):
    with trio.CancelScope() as scope:
        async with line.proxy.severed():
            assert refuses(line.proxy)
            scope.cancel()
            await trio.sleep_forever()
    assert carries(*line.connect())


@pytest.mark.parametrize("scheme", ["amqp", "amqps", "qmf2", "qmf2s"])
def test_the_url_keeps_the_scheme_the_login_and_the_virtual_host(line, scheme):
    with Proxy(f"{scheme}://a%40b:p%2Fw@127.0.0.1:{line.proxy.port}/v%2Fh") as proxy:
        assert proxy.url == f"{scheme}://a%40b:p%2Fw@127.0.0.1:{proxy.port}/v%2Fh"
    with pytest.raises(RuntimeError, match="not running"), proxy.reset():
        pass


def test_bad_arguments_are_named(line):
    for call, words in [
        (lambda: line.proxy.latency(float("nan")), "seconds"),
        (lambda: line.proxy.trickle(0), "bytes_per_second"),
        (lambda: line.proxy.stalled(after_bytes=-1), "after_bytes"),
        (lambda: line.proxy.wait_for("closing", 1), "connecting, authenticating, open"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_it_refuses_while_its_broker_is_dead_and_accepts_while_it_is_frozen(
    staysail_hub, staysail_proxy
):
    address = staysail_proxy.host, staysail_proxy.port
    with staysail_hub.frozen(), socket.create_connection(address) as client:
        client.sendall(SASL)
        assert silent(client)
    staysail_hub.kill()
    eventually(lambda: refuses(staysail_proxy))
    staysail_hub.start()
    eventually(lambda: not refuses(staysail_proxy))


def test_each_moment_is_seen_when_it_comes_and_not_before(staysail_proxy):
    proxy, moments = staysail_proxy, ["connecting", "authenticating", "open"]
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as agents:
        waits = [pool.submit(proxy.wait_for, moment, PATIENCE) for moment in moments]
        eventually(lambda: len(proxy._counted._waiters) == 3)
        with socket.create_connection((proxy.host, proxy.port)):
            assert waits[0].result()
        assert not waits[1].done()
        with proxy.stalled(after_bytes=8):
            agents.enter_context(staysail.start())
            assert waits[1].result()
            assert not proxy.wait_for("open", 0.1)
        assert waits[2].result()
        assert not proxy.wait_for("open", 0.1)


async def test_the_fixtures_serve_a_trio_test(staysail_hub, staysail_proxy):
    async with (
        staysail.open_agent() as agent,
        staysail.console.open_console(staysail_hub.url) as console,
        console.events(schema=Tick) as events,
    ):
        async with staysail_proxy.severed():
            agent.emit(Tick(n=7))
            assert not await agent.aflush(0.1)
        assert (await events.receive(PATIENCE)).to(Tick) == Tick(n=7)


def test_a_frozen_hub_dies_with_a_parent_that_is_killed():
    program = """
from staysail.testing import Hub
with Hub() as hub, hub.frozen():
    print(hub.pid, hub.path.parent, flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as parent:
        pid, folder = parent.stdout.readline().split()
        hub = psutil.Process(int(pid))
        parent.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        eventually(lambda: hub.status() == psutil.STATUS_ZOMBIE)
    shutil.rmtree(folder)
