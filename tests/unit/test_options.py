"""Options come from arguments, then the environment, and a bad one is named at once."""

import os
import socket
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

import staysail
import staysail.console
from staysail._runtime.options import AgentOptions, agent_settings

SECRET = "Zq7kXw2"


def flat(broker=None, **given):
    settings = agent_settings(broker, given)
    found = settings._asdict() | settings.link._asdict() | settings.link.credentials._asdict()
    found["password"] = found["password"] and found["password"].reveal()
    found["broker"] = [str(each) for each in found["brokers"]]
    users = ("ann", "ops", "")
    found["operators"] = [u for u in users if settings.operators.allow(u, "acme.queue", "purge")]
    return found


# The option, its variable's text, what that means, and an argument.
CASES = [
    (
        "broker",
        "amqp://u@a, amqps://u@b/v",
        ["amqp://u@a:5672", "amqps://u@b:5671/v"],
        ["amqp://u@c:1"],
    ),
    ("name", "worker@{host}", f"worker@{socket.gethostname()}", "other"),
    ("labels", "site=ams, rack=7", {"site": "ams", "rack": "7"}, {}),
    ("state_dir", "/a", "/a", "/b"),
    ("operators", "ops, ann=acme.queue.drain", ["ops"], []),
    ("password", " a b ", " a b ", "c"),
    ("password_file", "/a", "/a", "/b"),
    ("ca_file", "/a", "/a", "/b"),
    ("cert_file", "/a", "/a", "/b"),
    ("key_file", "/a", "/a", "/b"),
    ("tls_verify", "No", False, True),
    ("heartbeat", "1m30s", 90, 2),
    ("connect_timeout", "250ms", 0.25, 2.5),
    ("publish_interval", "0.5", 0.5, 2),
    ("workers", "8", 8, 1),
    ("plugins", "a, b", {"a": {}, "b": {}}, {"c": {"n": 1}}),
    ("goodbye_on_sigterm", "1", True, False),
    ("ring_bytes", "1MiB", 2**20, 2**16),
    ("journal_bytes", "2 GB", 2 * 10**9, 10**6),
    ("journal_age", "2d", 172800, 60),
    ("sync_interval", "5s", 5, 1),
]


def test_the_cases_cover_every_option():
    assert {case[0] for case in CASES} ^ AgentOptions.__optional_keys__ == {"broker", "dispatcher"}


@pytest.mark.parametrize(
    ("option", "text", "meaning", "argument"), CASES, ids=[c[0] for c in CASES]
)
def test_an_argument_beats_the_environment(monkeypatch, option, text, meaning, argument):
    monkeypatch.setenv("STAYSAIL_BROKER", "amqp://u@broker")
    monkeypatch.setenv("STAYSAIL_CERT_FILE", "/client.pem")
    monkeypatch.setenv(f"STAYSAIL_{option.upper()}", text)

    assert flat()[option] == flat(**{option: None})[option] == meaning
    assert flat(**{option: argument})[option] == argument


def test_the_defaults_are_safe_and_an_empty_variable_is_not_set(monkeypatch):
    defaults = flat()
    for option, *_ in CASES:
        monkeypatch.setenv(f"STAYSAIL_{option.upper()}", "")

    assert all(flat()[option] == defaults[option] for option, *_ in CASES)
    assert defaults["broker"] == [f"amqp+unix://{os.environ['XDG_RUNTIME_DIR']}/staysail/hub.sock"]
    assert (defaults["operators"], defaults["tls_verify"]) == ([], True)


def test_a_relative_path_is_fixed_before_a_daemon_changes_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    assert flat(state_dir=Path("state"))["state_dir"] == str(tmp_path / "state")


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("broker", "http://host", "scheme 'http'"),
        ("broker", [], "empty"),
        ("broker", 5672, "give text"),
        ("name", "two words", "letters, digits"),
        ("name", "{hostname}", "{host} and {program}"),
        ("labels", "site", "site=ams"),
        ("labels", {"rack": 7}, "label 'rack'"),
        ("operators", "ops=", "expected users"),
        ("operators", [None], "expected users"),
        ("operators", True, "expected users"),
        ("state_dir", 7, "expected"),
        ("password", b"bytes", "expected text"),
        ("tls_verify", "maybe", "true or false"),
        ("heartbeat", "soon", "seconds from 0.05"),
        ("heartbeat", "nan", "seconds from 0.05"),
        ("heartbeat", 0, "seconds from 0.05"),
        ("heartbeat", True, "seconds from 0.05"),
        ("workers", "0", "from 1 to 256"),
        ("ring_bytes", "1 furlong", "bytes from 16,384"),
        ("ring_bytes", "9" * 400, "bytes from 16,384"),
        ("dispatcher", 1, "executor.submit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_value_is_named_with_where_it_came_from(monkeypatch, option, value, words):
    with pytest.raises(staysail.ConfigError, match=f"^{option}: ") as caught:
        staysail.start(**{option: value})
    assert words in str(caught.value)

    if isinstance(value, str):
        monkeypatch.setenv(variable := f"STAYSAIL_{option.upper()}", value)
        with pytest.raises(staysail.ConfigError, match=f"^{variable}: "):
            staysail.start()


@pytest.mark.parametrize("begin", [staysail.start, staysail.console.connect])
@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        (None, {"hartbeat": 1}, "try 'heartbeat'"),
        (None, {"key_file": "key.pem"}, "needs cert_file"),
        ("amqps://127.0.0.1:1", {"cert_file": "client.pem"}, "amqps://USER@host"),
        ("amqp://127.0.0.1:1", {"password": SECRET}, "amqp://USER@host"),
        (f"amqp://u:{SECRET}/x@127.0.0.1:1", {}, "percent-encode"),
        (f"amqp://u:{SECRET}", {}, "port"),
        (f"amqp://u:{SECRET}%ff@127.0.0.1:1", {}, "UTF-8"),
        (f"amqp://u:{SECRET}@127.0.0.1:1".encode(), {}, "give text"),
        (None, {"password": [SECRET]}, "expected text"),
    ],
)
def test_options_that_cannot_work_are_refused_without_the_password(begin, url, options, words):
    with pytest.raises(staysail.ConfigError, match=words) as caught:
        begin(url, **options)

    assert SECRET not in repr(caught.value) + "".join(traceback.format_exception(caught.value))


def test_settings_do_not_show_a_password():
    settings = agent_settings(f"amqp://u:{SECRET}@broker", {"password": SECRET})

    assert SECRET not in repr(settings)


def test_a_disabled_switch_that_cannot_be_read_is_named(monkeypatch):
    monkeypatch.setenv("STAYSAIL_DISABLED", "perhaps")

    with pytest.raises(staysail.ConfigError, match="STAYSAIL_DISABLED"):
        staysail.start()


_DISABLED = """
import asyncio, os, signal, sys
import staysail
from support.acme import Queue, Tick

def use(agent):
    inbox = agent.add(Queue(name="inbox"))
    inbox.handled.inc()
    inbox.limit = 5
    assert (inbox.handled.value, inbox.limit, agent.name) == (1, 5, "")
    assert agent.emit(Tick(n=1)) is False
    assert agent.flush() is True
    agent.remove(inbox)
    assert len(os.listdir("/proc/self/task")) == 1
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

async def main():
    sys.addaudithook(watch)
    with staysail.start("no URL", state_dir="state", workers=0, goodbye_on_sigterm=True) as agent:
        use(agent)
    async with staysail.open_agent(state_dir="state") as agent:
        use(agent)
        assert await agent.aflush() is True

def watch(event, args):
    if event.startswith(("open", "socket.", "mmap.", "os.mkdir", "_thread.start")):
        print(event, args)

loop = asyncio.new_event_loop()
loop.run_until_complete(main())
loop.close()
"""


def test_disabled_wins_and_gives_an_agent_with_no_thread_file_or_socket(tmp_path):
    variables = {"STAYSAIL_DISABLED": "1", "STAYSAIL_HEARTBEAT": "bad"}
    result = subprocess.run(
        [sys.executable, "-c", _DISABLED],
        env=os.environ | variables | {"PYTHONPATH": str(Path(__file__).parents[1])},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert list(tmp_path.iterdir()) == []
