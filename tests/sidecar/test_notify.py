"""sd_notify, from the command to the sidecar and from the sidecar to its manager."""

import socket
import subprocess
import sys

from support.brokers import short_folder
from support.sidecars import COMMAND, EXITED, Sidecar
from support.waiting import PATIENCE

#: Sends each line of its input.
NOTIFIER = """
import os, socket, sys
address = os.environ["NOTIFY_SOCKET"]
print(address, os.environ["WATCHDOG_USEC"], os.environ["WATCHDOG_PID"] == str(os.getpid()), "up")
for line in sys.stdin:
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(line.encode(), "\\0" + address[1:])
"""


def test_readiness_status_and_watchdogs(hub_site, tmp_path):
    config = tmp_path / "side.toml"
    config.write_text('[command]\nnotify = true\nwatchdog = "1h"\nwatchdog_signal = "USR1"\n')
    path = str(hub_site.enter_context(short_folder()) / "notify")
    manager = hub_site.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(path)
    manager.settimeout(PATIENCE)
    side = Sidecar(
        hub_site,
        *("--config", config, "--restart", "on-failure", sys.executable, "-uc", NOTIFIER),
        env={"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "60000000"},
        stdin=subprocess.PIPE,
        bufsize=0,
    )

    def heard_until(wanted):
        heard = ""
        while wanted not in heard:
            heard += manager.recv(4096).decode()
        return heard

    side.await_text("3600000000 True up")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as stranger:
        stranger.sendto(b"READY=1", "\0" + side.output.split()[0][1:])
    side.process.stdin.write(b"STATUS=warming up\n")
    heard = heard_until("warming up")
    assert "WATCHDOG=1" in heard and "READY" not in heard
    assert [(c["state"], c["status"]) for c in side.objects(COMMAND)] == [
        ("starting", "warming up")
    ]

    side.process.stdin.write(b"READY=1\n")
    heard_until("READY=1")
    side.process.stdin.write(b"WATCHDOG_USEC=50000\n")

    assert "no WATCHDOG=1 for 0.05 s" in side.event("staysail.finding_raised")["summary"]
    exited = side.event(EXITED)
    assert (exited["signal"], exited["stopped_by"]) == ("SIGUSR1", "watchdog")
    heard_until("waiting")
    side.signal()
    heard_until("STOPPING=1")
