"""What users of the sidecar and the process plugin rely on. Names may be added, and no more."""

import json
import re
import socket
from pathlib import Path

import msgspec
import pytest

from staysail import ConfigError
from staysail._sidecar.config import Sources, load
from staysail.settings import read
from staysail_plugins.process.settings import Settings
from support.command import Command
from support.sidecars import Sidecar
from support.surface import described
from support.waiting import PATIENCE, take

ROOT = Path(__file__).parents[2]
CONFIG = Path(__file__).parent / "samples/sidecar-config-v1"
SOCKET = Path(__file__).parent / "samples/sidecar-socket-v1"
SCHEMAS = Path(__file__).with_name("sidecar_schemas.txt")

#: Of findings, of methods' failures, and of refusals on the socket.
CODES = {
    "agent/staysail/_sidecar": """
        bad-config crash-loop failed-relay restart-needed stuck-daemon unkillable-process
        bad-argument cannot-start ending not-permitted not-running overruled private
        bad-request dropped incompatible limit reserved
    """,
    "plugins/staysail_plugins/process": "down-daemon stuck-daemon unreadable-log bad-argument",
}


@pytest.mark.parametrize("folder", CODES)
def test_the_codes_are_kept(folder):
    source = "".join(path.read_text() for path in (ROOT / folder).glob("*.py"))
    raised = re.findall(r'(?:raise_finding\(|Error\(|_CODE =)\s*"([a-z-]+)"', source)
    assert set(CODES[folder].split()) - set(raised) == set()


def test_the_schemas_are_kept(hub_site):
    side = Sidecar(hub_site, "sleep", "999")
    side.objects("process.daemon")  # the last to be published

    lines = {line for info in side.console.schemas().items for line in described(info.schema)}

    assert [line for line in SCHEMAS.read_text().splitlines() if line and line not in lines] == []


def test_the_socket_answers_version_1_as_it_did(hub_site):
    side = Sidecar(hub_site, "sh", "-c", "echo $STAYSAIL_SOCKET; exec sleep 999")
    side.await_text(".sock\n")
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as answers:
        link.settimeout(PATIENCE)
        link.connect(re.search(r"(?m)^/.*\.sock$", side.output)[0])
        link.sendall((SOCKET / "requests.jsonl").read_bytes())
        link.shutdown(socket.SHUT_WR)
        replies = list(map(json.loads, answers))

    kept = list(map(json.loads, (SOCKET / "replies.jsonl").read_text().splitlines()))
    for reply in (*replies, *kept):
        assert reply["ok"] or reply["error"].pop("message")  # whose wording may change
    assert [{key: new[key] for key in old} for old, new in zip(kept, replies, strict=True)] == kept
    codes = [reply["error"]["code"] for reply in replies if not reply["ok"]]
    assert codes == ["reserved", "bad-request", "incompatible"]
    with side.console.events(schema="acme.*", from_start=True) as events:
        done, due = take(events, 2)
    assert (done.schema, done.severity) == ("acme.backup_done", "notice")
    assert done.values == {
        "files": 120, "host": "café", "share": 0.5, "full": True, "disks": ["a", "b"],
        "sizes": {"a": 1}, "note": None,
    }  # fmt: skip
    assert (due.schema, due.severity, due.values) == ("acme.backup_due", "info", {})
    (backup,) = side.objects("acme.backup")
    assert backup.pop("updated") >= due.time
    assert backup == {"host": "db1", "shard": 2, "state": "running", "files": 120}


@pytest.fixture
def loaded(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # loading changes the folder, and this changes it back
    return lambda path: load(Sources(str(path), {}, {}, {}, "/"))


def plain(section):
    """Its values, with those that are None or empty left out."""
    if isinstance(section, tuple):
        return list(map(plain, section))
    if isinstance(section, msgspec.Struct):
        values = msgspec.structs.asdict(section)
        return {key: plain(value) for key, value in values.items() if value not in (None, ())}
    return section


def test_the_top_level_keys_of_version_1(loaded):
    config = loaded(CONFIG / "sidecar.toml")
    agent, link = config.agent, config.agent.link

    assert (agent.name, agent.labels) == ("shop-side", {"site": "ams", "rack": "7"})
    assert [(each.user, each.host, each.port) for each in link.brokers] == [
        ("shop", "one.example.org", 5671),
        ("shop", "two.example.org", 5700),
    ]
    files = [f"{CONFIG}/{name}" for name in ("broker.password", "ca.pem", "shop.pem", "shop.key")]
    assert list(link.credentials) == [None, *files, True]
    assert (link.heartbeat, link.connect_timeout) == (7, 11)
    assert (agent.publish_interval, agent.workers) == (0.5, 3)
    asked = [("ops", "stop"), ("kim", "restart"), ("kim", "stop")]
    allowed = [agent.operators.allow(user, "staysail.command", method) for user, method in asked]
    assert allowed == [True, True, False]
    assert (agent.state_dir, agent.ring_bytes) == (f"{CONFIG}/state", 1_048_576)
    assert (agent.journal_bytes, agent.journal_age, agent.sync_interval) == (64_000_000, 7200, 2.5)
    assert (config.socket, config.socket_mode) == (f"{CONFIG}/run/side.sock", 0o660)
    assert config.relay == (f"{CONFIG}/theirs", "/var/lib/acme/staysail")


def test_the_command_of_version_1(loaded):
    command = loaded(CONFIG / "sidecar.toml").command
    kept = {
        "name": "shop", "cwd": "/srv/shop", "env": {"MODE": "live", "PORT": 8080},
        "pass_env": ["STAYSAIL_BROKER"], "stop_signal": "QUIT", "stop_timeout": 20,
        "restart": "on-failure", "restart_delay": 2, "restart_max_delay": 90, "last_lines": 50,
        "notify": True, "watchdog": 15, "watchdog_signal": 6,
        "interval": 3, "stuck_after": 45, "start_grace": 60,
        "probe": [{"tcp": "127.0.0.1:8080", "tls_verify": True, "failures": 1}],
        "log": [{"path": "shop.log", "rate": 100, "burst": 1000}],
    }  # fmt: skip

    assert command.argv == ["shop", "--greeting", "good day"]
    assert {key: plain(command)[key] for key in kept} == kept


def test_the_daemons_of_version_1(loaded):
    daemons = read(Settings, loaded(CONFIG / "sidecar.toml").plugins["process"]).daemon
    probe = {"tls_verify": True, "failures": 1}
    daemon = {"interval": 5, "stuck_after": 30, "start_grace": 10, "down_after": 5}

    assert plain(daemons) == [
        {
            "name": "nginx", "pid_file": "/run/nginx.pid",
            "interval": 4, "stuck_after": 40, "start_grace": 12, "down_after": 9,
            "probe": [
                {
                    "name": "health", "http": "https://127.0.0.1:8443/health", "ca_file": "ca.pem",
                    "tls_verify": False, "interval": 10, "timeout": 2, "failures": 3,
                },
                probe | {"command": ["nginx", "-t"]},
                probe | {"file": "/run/nginx.beat", "max_age": 300},
            ],
            "log": [
                {
                    "name": "errors", "path": "/var/log/nginx/error.log", "rate": 10, "burst": 20,
                    "pattern": [
                        {"name": "died", "regex": r"signal (?P<signal>\d+)", "severity": "error"}
                    ],
                }
            ],
        },
        daemon | {"name": "cron", "process": "crond"},
        daemon | {"name": "init", "pid": 1},
    ]  # fmt: skip


def test_the_short_forms_and_the_defaults_of_version_1(loaded):
    config = loaded(CONFIG / "short.toml")
    command = config.command

    assert config.agent.name == f"shop-sidecar@{socket.gethostname()}"
    assert config.agent.link.credentials.password.reveal() == "placeholder"
    assert (config.socket, config.socket_mode, config.relay) == (False, 0o600, ("/a", "/b"))
    assert config.plugins == {"process": {"daemon": [{"name": "init", "pid": 1}]}}
    assert (command.argv, command.name, command.cwd) == (["/bin/shop", "-v"], "shop", str(CONFIG))
    assert (command.stop_signal, command.stop_timeout, command.last_lines) == ("TERM", 8, 20)
    assert (command.restart, command.restart_delay, command.restart_max_delay) == ("never", 1, 60)


def test_a_later_file_is_refused_for_its_version_and_not_for_its_keys(loaded, tmp_path):
    (later := tmp_path / "later.toml").write_text("novelty = true\nversion = 1000")
    with pytest.raises(ConfigError, match=r"version: this Staysail reads .* needs a later release"):
        loaded(later)


def test_the_keys_of_check_are_kept():
    with Command("sidecar", "--check", "--json", "--config", CONFIG / "sidecar.toml") as command:
        (facts,) = command.ends(0).records
    assert (facts["name"], facts["command"], facts["plugins"]) == ("shop-side", "shop", ["process"])
    assert facts["daemons"] == ["nginx", "cron", "init"]
    assert [url.partition(".")[0] for url in facts["brokers"]] == [
        "amqps://shop@one",
        "amqps://shop@two",
    ]
