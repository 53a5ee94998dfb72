"""Broker URLs and passwords, in a real daemon and the real command."""

import os
import re
import secrets
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

import staysail.console
from staysail.testing._processes import ProcessGroup
from support.daemons import Daemon
from support.site import await_state
from support.waiting import PATIENCE, eventually

# Its middle reads the same however it is quoted or escaped.
MARK = "Zq7kXw2"
PASSWORD = f"p@ß:{MARK}/#, ?%41"
COMMAND = [sys.executable, "-m", "staysail"]
LOG_EVERYTHING = "import logging; logging.basicConfig(level=logging.DEBUG)"


def run(*command, **variables):
    env = os.environ | variables
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)


def stored():
    files = Path(os.environ["XDG_STATE_HOME"]).rglob("*")
    return b"".join(path.read_bytes() for path in files if path.is_file()).decode(errors="replace")


def test_an_encoded_user_password_and_virtual_host_reach_the_broker(rabbitmq):
    user, vhost = f"ops@{secrets.token_hex(4)}:é/x", f"site/é {secrets.token_hex(4)}"
    rabbitmq.add_vhost(vhost)
    rabbitmq.add_user(user, PASSWORD, vhost=vhost)
    url = rabbitmq.url(user, PASSWORD, vhost)

    with Daemon(url, before=LOG_EVERYTHING) as daemon:
        assert daemon.do(f"result = agent.flush({PATIENCE})")
        with staysail.console.connect(rabbitmq.url(vhost=vhost)) as console:
            assert await_state(console, "worker", "alive").user == user
        shown = run(*COMMAND, "get", "staysail.agent", "--json", "--broker", url)
        assert daemon.end() == 0

        assert shown.returncode == 0 and quote(vhost, safe="") in shown.stdout, shown
        assert MARK not in shown.stdout + shown.stderr + daemon.stderr + stored()


def test_an_ipv6_literal_reaches_the_broker(tmp_path, request):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as error:
        pytest.skip(f"this machine has no IPv6 loopback: {error}")
    group, log = ProcessGroup(), tmp_path / "hub.log"
    request.addfinalizer(group.kill)
    group.spawn([*COMMAND, "hub", "--listen", "[::1]:0"], env=os.environ, log=log)
    (url,) = eventually(lambda: re.findall(r"(amqp://\[::1\]:\d+)\n", log.read_text()))

    with Daemon(url) as daemon, staysail.console.connect(url) as console:
        assert await_state(console, "worker", "alive").pid == daemon.process.pid
        assert daemon.end() == 0


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"http://ops:{MARK}@127.0.0.1", "scheme 'http'"),
        (f"amqp://ops:{MARK}/x@127.0.0.1", "percent-encode"),
        (f"amqp://ops:{MARK}@::1", "brackets"),
        (f"amqp://ops:{MARK}%ff@127.0.0.1", "UTF-8"),
    ],
)
def test_a_bad_url_ends_a_daemon_and_the_command_with_its_cause_alone(url, cause):
    daemon = run(sys.executable, "-c", "import staysail; staysail.start()", STAYSAIL_BROKER=url)
    command = run(*COMMAND, "agents", "--broker", url)

    assert "ConfigError: STAYSAIL_BROKER" in daemon.stderr
    assert command.returncode == 2 and "Traceback" not in command.stderr
    for done in (daemon, command):
        assert cause in done.stderr
        assert MARK not in done.stdout + done.stderr


def test_a_mistyped_command_does_not_repeat_the_password(hub):
    url = f"amqp://ops:{MARK}@127.0.0.1:{hub.port}"
    slips = [
        ["agents", f"--brokr={url}"],
        ["schema", "acme.queue", url],
        ["--broker", url, "agnts"],
        [url, "agents"],
        ["hub", "--listen", url],
        ["hub", "--broker", url],
    ]

    results = [run(*COMMAND, *slip) for slip in slips]

    assert [done.returncode for done in results] == [2] * len(slips)
    assert [done.stderr for done in results if MARK in done.stdout + done.stderr] == []


def test_a_failed_login_and_a_crash_leave_the_password_nowhere(rabbitmq):
    url = rabbitmq.url("guest", PASSWORD)

    with Daemon(url, before=LOG_EVERYTHING) as daemon:
        command = run(*COMMAND, "agents", "--broker", url)
        eventually(lambda: "wrong password" in daemon.stderr)
        eventually(lambda: "wrong password" in run(*COMMAND, "status").stdout)
        status = run(*COMMAND, "status", "--json")
        assert daemon.end("raise RuntimeError(agent, vars(agent))") == 1

        for text in (daemon.stderr, command.stdout + command.stderr, status.stdout, stored()):
            assert "wrong password" in text
            assert MARK not in text
