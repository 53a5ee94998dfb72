"""The examples on the sidecar's three pages, run as they are written against a real hub."""

import http.server
import json
import os
import re
import shlex
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from staysail._sidecar.inlet import default_socket
from support.sidecars import STARTED, STAYSAIL, Sidecar
from support.waiting import PATIENCE, eventually, take

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def _as_a_user(hub_site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(STAYSAIL).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("STAYSAIL_BROKER", hub_site.broker.url)


def run(line):
    done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout


def in_background(site, line):
    staysail, subcommand, *arguments, ampersand = shlex.split(line)
    assert (staysail, subcommand, ampersand) == ("staysail", "sidecar", "&")
    return Sidecar(site, *arguments, name=arguments[arguments.index("--name") + 1])


def test_running_a_daemon(hub_site):
    Path("nginx").write_text("#!/bin/sh\nexec sleep 999\n")
    Path("nginx").chmod(0o700)
    start, get, restart = blocks("sidecar.md", "sh")[0].splitlines()

    side = in_background(hub_site, start)

    assert str(side.event(STARTED)["pid"]) in run(get)
    said = run(restart)
    assert str(side.event(STARTED)["pid"]) in said


def test_checking_a_file(monkeypatch):
    monkeypatch.delenv("STAYSAIL_BROKER")
    (relay,), (rest,) = blocks("socket.md", "toml"), blocks("sidecar.md", "toml")
    Path("sidecar.toml").write_text(relay + rest)

    said = run(blocks("sidecar.md", "sh")[1])

    assert "is valid" in said and "command: shop" in said and "daemons: cron" in said


class Healthy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200 if self.path == "/health" else 404)
        self.end_headers()


def test_watching_a_daemon(hub_site, tmp_path):
    server = hub_site.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Healthy))
    threading.Thread(target=server.serve_forever, args=[0.05]).start()
    hub_site.callback(server.shutdown)
    (config,) = blocks("watching.md", "toml")
    config = config.replace(":8080/", f":{server.server_port}/")
    Path("watch.toml").write_text(re.sub(r'"/(run|var/log/nginx)/', '"', config))
    Path("nginx.pid").write_text(str(os.getpid()))
    Path("error.log").touch()
    start, get, tail = blocks("watching.md", "sh")[0].splitlines()
    line = "2026/01/01 [alert] 7#7: worker process 81 exited on signal 11"

    side = in_background(hub_site, start)
    eventually(
        lambda: any(
            [*each["probes"].values(), *each["logs"].values()] == ["ok", "ok"]
            for each in side.objects("process.daemon")
        )
    )
    Path("error.log").write_text(f"{line}\n")

    assert str(os.getpid()) in run(get)
    assert line in run(tail)
    match = side.record("process.log_match")
    assert (match.severity, match.values["groups"]) == ("error", {"pid": "81", "signal": "11"})


def test_sending_events_and_objects(hub_site):
    side = Sidecar(hub_site, "sh", "-c", "echo up; exec sleep 999")
    side.await_text("up")
    done, update, delete, piped = blocks("socket.md", "sh")[0].splitlines()

    run(done), run(update)
    assert [each["state"] for each in side.objects("acme.backup")] == ["running"]
    run(delete), run(piped)
    assert side.objects("acme.backup") == []
    with side.console.events(schema="acme.*", from_start=True) as events:
        assert [(each.schema, each.severity, each.values) for each in take(events, 2)] == [
            ("acme.backup_done", "notice", {"files": 120, "host": "db1"}),
            ("acme.backup_due", "info", {}),
        ]

    dialogue = [line[2:] for line in blocks("socket.md", "text")[0].splitlines()]
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as replies:
        link.settimeout(PATIENCE)
        link.connect(default_socket())
        for request, reply in zip(dialogue[::2], dialogue[1::2], strict=True):
            link.sendall(f"{request}\n".encode())
            assert json.loads(replies.readline()) == json.loads(reply)


def test_the_pods_command_and_variables_are_valid(monkeypatch):
    pod = (ROOT / "examples/pod.yaml").read_text()
    for name, value in re.findall(r'name: (STAYSAIL_\w+), value: "?([^" ]+)', pod):
        monkeypatch.setenv(name, value)
    staysail, subcommand, *rest = re.search(r"command: \[(.*)\]", pod)[1].split(", ")

    facts = json.loads(run(shlex.join([staysail, subcommand, "--check", "--json", *rest])))

    assert (facts["name"], facts["command"]) == ("shop", "shop")
