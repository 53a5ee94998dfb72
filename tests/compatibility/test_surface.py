"""Names that users have written into their code, scripts and units, and that must keep working.

A line in ``surface/`` may be added, or gain an optional parameter or a choice. Nothing in it may be
removed or renamed.
"""

from pathlib import Path

import pytest

from staysail._runtime.options import agent_settings, disabled
from staysail._sidecar.config import Sources, load
from staysail.testing import _fixtures
from support.command import Command
from support.surface import command_lines, python_lines

PINNED = Path(__file__).with_name("surface")

#: For each variable: a value, the setting that it reaches, and what it becomes there.
VARIABLES = {
    "BROKER": ("amqps://kim@127.0.0.1:1", lambda s: s.link.brokers[0].user, "kim"),
    "PASSWORD": ("sesame", lambda s: s.link.credentials.password.reveal(), "sesame"),
    "PASSWORD_FILE": ("/a", lambda s: s.link.credentials.password_file, "/a"),
    "CA_FILE": ("/b", lambda s: s.link.credentials.ca_file, "/b"),
    "CERT_FILE": ("/c", lambda s: s.link.credentials.cert_file, "/c"),
    "KEY_FILE": ("/d", lambda s: s.link.credentials.key_file, "/d"),
    "TLS_VERIFY": ("0", lambda s: s.link.credentials.tls_verify, False),
    "HEARTBEAT": ("1.5s", lambda s: s.link.heartbeat, 1.5),
    "CONNECT_TIMEOUT": ("2m", lambda s: s.link.connect_timeout, 120),
    "NAME": ("w@1", lambda s: s.name, "w@1"),
    "LABELS": ("site=ams,rack=7", lambda s: s.labels, {"site": "ams", "rack": "7"}),
    "STATE_DIR": ("/e", lambda s: s.state_dir, "/e"),
    "OPERATORS": ("ops,kim=a.b.c", lambda s: s.operators.allow("kim", "a.b", "c"), True),
    "PUBLISH_INTERVAL": ("250ms", lambda s: s.publish_interval, 0.25),
    "WORKERS": ("9", lambda s: s.workers, 9),
    "GOODBYE_ON_SIGTERM": ("true", lambda s: s.goodbye_on_sigterm, True),
    "RING_BYTES": ("1MiB", lambda s: s.ring_bytes, 2**20),
    "JOURNAL_BYTES": ("2MB", lambda s: s.journal_bytes, 2_000_000),
    "JOURNAL_AGE": ("2d", lambda s: s.journal_age, 172_800),
    "SYNC_INTERVAL": ("3", lambda s: s.sync_interval, 3),
    "PLUGINS": ("process,condor", lambda s: list(s.plugins), ["process", "condor"]),
    "DISABLED": ("1", lambda _: disabled(), True),
}


@pytest.mark.parametrize(("name", "lines"), [("python", python_lines), ("command", command_lines)])
def test_the_surface_is_as_pinned(name, lines):
    pinned, today = (PINNED / f"{name}.txt").read_text().splitlines(), list(lines())
    gone = [f"- {line}" for line in pinned if line not in today]
    new = [f"+ {line}" for line in today if line not in pinned]
    assert not gone + new, "\n".join([f"this differs from surface/{name}.txt:", *gone, *new])


def test_the_pytest_fixtures_keep_their_names():
    names = [name for name in vars(_fixtures) if name.startswith("staysail")]
    assert sorted(names) == ["staysail_agent", "staysail_hub", "staysail_proxy"]


def test_each_variable_of_an_agent_reaches_its_setting(monkeypatch):
    for name, (text, _, _) in VARIABLES.items():
        monkeypatch.setenv(f"STAYSAIL_{name}", text)
    settings = agent_settings(None, {})
    found = {name: read(settings) for name, (_, read, _) in VARIABLES.items()}
    assert found == {name: wanted for name, (_, _, wanted) in VARIABLES.items()}


def test_each_variable_of_the_sidecar_reaches_its_setting(tmp_path):
    given = {"STAYSAIL_SOCKET": "/a", "STAYSAIL_SOCKET_MODE": "660", "STAYSAIL_RELAY": "/b,/c"}
    config = load(Sources(None, {}, {}, given, str(tmp_path)))
    assert (config.socket, config.socket_mode, config.relay) == ("/a", 0o660, ("/b", "/c"))


def test_each_variable_of_a_command_is_read(tmp_path):
    """Each is given a value that stops its command at once."""
    absent = str(tmp_path / "absent")
    cases = [
        ("CONFIG", absent, ("sidecar", "--check"), 2, absent),
        ("SOCKET", absent, ("emit", "acme.tick"), 3, absent),
        ("WEB_TOKEN", "x", ("web", "--listen", "0"), 2, "STAYSAIL_WEB_TOKEN"),
    ]
    for name, text, words, status, said in cases:
        with Command(*words, env={f"STAYSAIL_{name}": text}) as command:
            command.ends(status, said)
