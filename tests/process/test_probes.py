import contextlib
import functools
import os
import socket
import ssl

import pytest
import trio
import trustme

from staysail.settings import read
from staysail_plugins.process import ProcessPlugin, procfs
from staysail_plugins.process.probes import Probe
from staysail_plugins.process.settings import ProbeSettings
from support.waiting import PATIENCE


async def check(timeout=PATIENCE, **settings):
    return await Probe(read(ProbeSettings, settings), ProcessPlugin({}).offload).check(timeout)


@contextlib.asynccontextmanager
async def server(answer, context=None):
    requests = []

    async def serve(stream):
        with contextlib.suppress(trio.BrokenResourceError):
            stream = trio.SSLStream(stream, context, server_side=True) if context else stream
            requests.append(bytes(await stream.receive_some()))
            await (trio.sleep_forever() if answer is None else stream.send_all(answer))

    async with trio.open_nursery() as nursery:
        (listener,) = await nursery.start(
            functools.partial(trio.serve_tcp, serve, 0, host="127.0.0.1")
        )
        yield listener.socket.getsockname()[1], requests
        nursery.cancel_scope.cancel()


def gone(pid):
    try:
        return procfs.status(pid).dead
    except OSError:
        return True


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        (["true"], None),
        (["test", "$HOME; x", "=", "$HOME; x"], None),
        ("echo a; echo no --token=x >&2; exit 3", "exit status 3: no --token=***"),
        ("yes | head -c 1000000; exit 1", "exit status 1: y"),
        ("kill -PIPE $$", "killed by SIGPIPE"),
        ('test -z "$STAYSAIL_PASSWORD$NOTIFY_SOCKET"', None),
    ],
)
async def test_a_command(command, failure, monkeypatch):
    monkeypatch.setenv("STAYSAIL_PASSWORD", "sesame")
    assert await check(command=command) == failure


async def test_a_missing_program_is_named():
    assert "/no/such: " in await check(command=["/no/such"])


async def test_a_command_is_killed_with_its_tree(scene, tmp_path):
    (pids := tmp_path / "pids").touch()
    note = f"echo $! >> {pids}"
    script = f"(sleep 600 & {note}); setsid sleep 600 & {note}; echo $$ >> {pids}; wait"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(functools.partial(check, command=script))
        await scene.until(lambda: len(pids.read_text().split()) == 3)
        nursery.cancel_scope.cancel()
    await scene.until(lambda: all(map(gone, pids.read_text().split())))


async def test_a_command_that_hangs_leaves_no_zombie_or_descriptor(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    command = f"test ! -e {fifo} || cat {fifo}"
    probe = Probe(read(ProbeSettings, {"command": command}), ProcessPlugin({}).offload)
    children, descriptors = procfs.children(os.getpid()), len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        assert await probe.check(0.03) == "no answer in 0.03 s"
    fifo.unlink()
    assert await probe.check(PATIENCE) is None
    assert set(procfs.children(os.getpid())) <= set(children)
    assert len(os.listdir("/proc/self/fd")) <= descriptors


async def test_tcp():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        assert await check(tcp=f"127.0.0.1:{port}") == "Connection refused"
        listener.listen()
        assert await check(tcp=f"localhost:{port}") is None


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        (b"HTTP/1.1 200 OK\r\n\r\n", None),
        (b"HTTP/1.0 302 Found\r\nLocation: /x\r\n\r\n", None),
        (b"HTTP/1.1 103 Early\r\nA: b\r\n\r\nHTTP/1.1 503 No\r\n\r\n", "HTTP status 503"),
        (b"HTTP/1.1 100 Go\r\n\r\n" * 2000, "the answer is not HTTP"),
        (b"SSH-2.0-x\r\n", "the answer is not HTTP"),
        (b"", "closed with no answer"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_http(answer, failure):
    async with server(answer) as (port, requests):
        assert await check(http=f"http://kim:a%40b@127.0.0.1:{port}/é?a=1") == failure
    assert requests[0].startswith(b"GET /%C3%A9?a=1 HTTP/1.1\r\nHost: 127.0.0.1:")
    assert b"Authorization: Basic a2ltOmFAYg==\r\n" in requests[0]


async def test_a_server_that_never_answers():
    async with server(None) as (port, _):
        assert await check(0.1, http=f"http://127.0.0.1:{port}") == "no answer in 0.1 s"


async def test_https_checks_the_certificate(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    async with server(b"HTTP/1.1 204 \r\n\r\n", context) as (port, _):
        url = f"https://127.0.0.1:{port}/"
        assert await check(http=url, ca_file=ca_file) is None
        assert await check(http=url, tls_verify=False) is None
        assert "certificate verify failed" in await check(http=url)
        assert "no certificate can be read" in await check(http=url, ca_file=__file__)


async def test_an_old_file_raises_the_finding_and_a_fresh_one_clears_it(scene, tmp_path):
    beat = tmp_path / "beat"
    probe = {"name": "beat", "file": str(beat), "max_age": "1h", "timeout": 30}
    async with scene.watching(pid=scene.start().pid, probe=[probe]):
        await scene.finding(saying="No such file")
        (old := tmp_path / "old").touch()
        os.utime(old, (0, 0))
        old.rename(beat)
        await scene.finding(saying="over 3600 s")
        beat.touch()
        await scene.daemon(probes={"beat": "ok"})
        await scene.until(lambda: not scene.findings())
    assert len(scene.events("staysail.finding_raised")) == 1


async def test_the_grace_of_a_starting_daemon_ends_when_it_first_passes(scene, tmp_path):
    ready = tmp_path / "ready"
    probe = {"name": "p", "command": ["test", "-e", str(ready)], "timeout": 30}
    async with scene.watching(pid=scene.start().pid, probe=[probe], start_grace="1h"):
        await scene.daemon(probes={"p": "exit status 1"})
        ready.touch()
        await scene.daemon(probes={"p": "ok"})
        assert scene.agent.events() == []
        ready.unlink()
        await scene.finding()


async def test_only_failures_in_a_row_count(scene, tmp_path):
    # Runs 3 and 6 pass, so the ninth is the first to be a third failure. The tenth never ends.
    runs = tmp_path / "runs"
    script = f"echo >> {runs}; n=$(wc -l < {runs}); "
    script += "case $n in 3|6) ;; 10) sleep 600;; *) exit $n;; esac"
    probe = {"name": "p", "command": script, "failures": 3, "timeout": 600}
    async with scene.watching(pid=scene.start().pid, probe=[probe]):
        await scene.finding()
    (raised,) = scene.events("staysail.finding_raised")
    assert raised["summary"].endswith("exit status 9")
