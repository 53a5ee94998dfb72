"""The sidecar's file, with flags and environment on top, and reloading it."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from staysail import ConfigError, RefusedError
from staysail._sidecar.config import Sources, load
from support.command import Command
from support.sidecars import STARTED, STAYSAIL, Sidecar
from support.waiting import eventually

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
PLAIN = 'name = "café"\nheartbeat = "30s"\n[command]\nrun = "sleep 5"\nstop_timeout = 30\n'


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # loading changes the folder, and this changes it back

    def load_text(text, flags=(), command=(), **environment):
        (tmp_path / "side.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load(Sources(f"{tmp_path}/side.toml", dict(flags), dict(command), environment, "/x"))

    return load_text


@pytest.mark.parametrize(
    "data",
    [
        *(PLAIN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.replace("\n", "\r").encode(),
        "# café\n".encode("cp1252") + PLAIN.encode(),
        PLAIN.replace('"30s"', "30").replace("t = 30", 't = "30s"').encode(),
    ],
    ids=range(9),
)
def test_a_file_as_people_save_it(loaded, data):
    config = loaded(data)

    assert (config.agent.name, config.agent.link.heartbeat) == ("café", 30)
    assert (config.command.argv, config.command.stop_timeout) == (["sleep", "5"], 30)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hartbeat = 5", "hartbeat: there is no such key; try 'heartbeat'"),
        ("heartbeat = 'soon'", "heartbeat: expected seconds"),
        ("\n\npassword = s3cret", "line 3: Invalid value; text needs quotes"),
        ("password = \u201cs3cret\u201d", "line 1: Invalid value; the line has curly quotes"),
        ("password = 's3cret", "line 1: "),
        ("password = ['s3cret']", "password: expected text"),
        ("broker = 'http://me:s3cret@host'", "broker: "),
        ("name = 'café'".encode("cp1252"), "name: the text is not UTF-8"),
        ("restart = 'always'", "restart: this key belongs under [command]"),
        ("[command]\nrun = 'x'\npassword = 's3cret'", "command.password: this key belongs at"),
        ("[command]\nrun = 'x'\nrestart = 'allways'", "command.restart: 'allways' is not a choi"),
        ("[command]\nrun = 'x'\nstop_signal = 'TREM'", "command.stop_signal: 'TREM' is not a s"),
        ("[command]\nrun = 'x -p s3cret | y'", "command: run is not given to a shell"),
        ("[command]\nrun = []", "command: run needs a program"),
        ("[command]\nnotify = true", "command.run: this key is needed"),
        ("[[daemon]]\nname = 'x'\npidfile = 'y'", "daemon[0].pidfile: there is no such key; try"),
        ("command = 'x'\n[[daemon]]\nname = 'x'\npid = 1", "command.name: a [[daemon]] is also"),
        ("[plugins.proces]", "plugins.proces: no plugin 'proces' is installed; try 'process'"),
        ("plugins = ['absent:Plugin']", "plugins.absent:Plugin: it cannot be loaded"),
        ("socket_mode = 440", "socket_mode: expected a mode"),
        ("relay = 5", "relay: expected a list"),
        ("goodbye_on_sigterm = false", "goodbye_on_sigterm: the sidecar always says goodbye"),
        ("version = 2", "version: this Staysail reads version 1"),
    ],
)
def test_an_error_gives_the_key_and_the_cause_and_no_secret(loaded, text, expected):
    with pytest.raises(ConfigError) as caught:
        loaded(text)

    assert f"side.toml: {expected}" in str(caught.value)
    assert "s3cret" not in str(caught.value)


def test_flags_beat_the_environment_which_beats_the_file(loaded, tmp_path):
    text = """
        name = "file"
        workers = 1
        broker = "amqp://me@127.0.0.1"
        password = "old"
        state_dir = "state"
        relay = ["../other"]
        socket_mode = 660
        [command]
        run = "a"
        restart = "always"
        """
    variables = {"STAYSAIL_NAME": "env", "STAYSAIL_WORKERS": "2", "STAYSAIL_PASSWORD_FILE": "pw"}

    config = loaded(text, {"name": "{program}-flag"}, {"run": ("b",)}, **variables)

    assert (config.agent.name, config.agent.workers, config.socket_mode) == ("b-flag", 2, 0o660)
    assert config.agent.link.credentials[:2] == (None, "/x/pw")
    assert config.agent.state_dir == f"{tmp_path}/state"
    assert config.relay == (f"{tmp_path.parent}/other",)
    assert (config.command.argv, config.command.cwd) == (["b"], "/x")
    assert config.command.restart == "always"
    with pytest.raises(ConfigError, match=r"^STAYSAIL_WORKERS: expected"):
        loaded(text, STAYSAIL_WORKERS="many")


def test_true_and_false_are_not_a_sockets_path(loaded):
    found = [loaded("", {"socket": word}).socket for word in ("true", "false", "s")]
    assert found == [True, False, "/x/s"]


def test_check_starts_nothing(tmp_path):
    (tmp_path / "bad.toml").write_text("nmae = 'x'")
    arguments = "sidecar", "--check", "--config"
    with (
        Command(*arguments, EXAMPLES / "sidecar.toml", "--json", "touch", tmp_path / "ran") as good,
        Command(*arguments, tmp_path / "bad.toml") as bad,
    ):
        assert good.ends(0).records[0]["daemons"] == ["cron"]
        bad.ends(2, "nmae: there is no such key; try 'name'")
    assert not (tmp_path / "ran").exists()


def test_the_manual_has_every_key_and_valid_examples(loaded):
    page = (ROOT / "docs/sidecar.md").read_text()
    configs = [loaded(text) for text in re.findall(r"```toml\n(.*?)```", page, re.DOTALL)]

    assert [key for key in configs[0].command.__struct_fields__ if f"`{key}`" not in page] == []


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    text = (EXAMPLES / "staysail-sidecar.service").read_text()
    unit = tmp_path / "staysail-sidecar.service"
    unit.write_text(text.replace("/usr/local/bin/staysail", STAYSAIL))

    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr


def test_a_reload_applies_a_good_file_and_survives_a_bad_one(hub_site, tmp_path):
    config, command = tmp_path / "side.toml", "command = 'env --ignore-signal=HUP sleep 999'\n"
    (tmp_path / "me.pid").write_text(str(os.getpid()))
    config.write_text(f"{command}daemon = [{{name = 'old', pid_file = 'me.pid'}}]")
    hub_site.broker.url = hub_site.broker.anonymous_url
    side = Sidecar(hub_site, "--config", config)
    pid = side.event(STARTED)["pid"]
    eventually(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")

    def watched():
        return {each["name"]: each["pid"] for each in side.objects("process.daemon")}

    config.write_text("operators = ['*']\nworkers = ")
    side.signal(signal.SIGHUP)

    assert "side.toml: line 2" in side.event("staysail.finding_raised")["summary"]
    eventually(lambda: watched() == {"env": pid, "old": os.getpid()})
    with pytest.raises(RefusedError):
        side.call("start")

    daemon = "daemon = [{name = 'new', pid_file = 'me.pid'}]"
    config.write_text(f"operators = ['*']\nworkers = 2\n{command}{daemon}")
    side.signal(signal.SIGHUP)

    assert side.event("staysail.reloaded")["needs_restart"] == ["workers"]
    assert [each["code"] for each in side.objects("staysail.finding")] == ["restart-needed"]
    eventually(lambda: watched() == {"env": pid, "new": os.getpid()})
    assert side.call("start") == pid


def test_a_second_sidecar_finds_a_socket_of_its_own(hub_site, tmp_path):
    first = Sidecar(hub_site, "sh", "-c", "echo $STAYSAIL_SOCKET; exec sleep 999")
    first.await_text("sidecar.sock")
    second = Sidecar(hub_site, "printenv", "STAYSAIL_SOCKET", name="second")
    firm = Sidecar(hub_site, "--socket", first.output.strip(), "true", name="third")

    assert (second.status, firm.status) == (0, 2)
    assert second.output.count(f"/sidecar-{second.process.pid}.sock\n") == 2  # ours and its own
    assert "already running" in firm.output
