"""A sidecar that watches 20 daemons.

They are found by pid, pid file and name in turn, at the default interval. Each has a log that is
followed and gets a line a second, and a probe: TCP or file age. CPU is the whole sidecar's.
"""

import contextlib
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

import staysail.console
from benchmarks import Figure
from staysail.testing import Hub
from support.brokers import short_folder
from support.waiting import eventually, until

DAEMONS = 20
SECONDS = 30
PERIOD = 5


def _table(number: int, pid: int, folder: Path, port: int) -> str:
    (pid_file := folder / f"{number}.pid").write_text(f"{pid}\n")
    (log := folder / f"{number}.log").touch()
    found_by = (
        f"pid = {pid}",
        f'pid_file = "{pid_file}"',
        f'process = "{folder.name[-8:]}{number}"',
    )
    probes = (f'tcp = "127.0.0.1:{port}"', f'file = "{log}"\nmax_age = "1h"')
    return f"""
[[daemon]]
name = "d{number}"
{found_by[number % 3]}
[[daemon.probe]]
name = "p"
{probes[number % 2]}
[[daemon.log]]
path = "{log}"
pattern = [{{name = "error", regex = 'ERROR (?P<what>.*)'}}]
"""


def _start(stack: contextlib.ExitStack, *argv: object) -> subprocess.Popen:
    process = stack.enter_context(subprocess.Popen([str(word) for word in argv]))
    stack.callback(process.kill)
    return process


def run() -> Iterator[Figure]:
    with short_folder() as folder, Hub() as hub, contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
        daemons, tables = [], []
        for number in range(DAEMONS):
            (program := folder / f"{folder.name[-8:]}{number}").symlink_to(shutil.which("sleep"))
            daemons.append(_start(stack, program, 600))
            tables.append(_table(number, daemons[-1].pid, folder, listener.getsockname()[1]))
        (config := folder / "watch.toml").write_text("".join(tables))
        command = ("-m", "staysail", "sidecar", "--config", config, "--broker", hub.url)
        sidecar = _start(stack, sys.executable, *command)
        stack.callback(sidecar.wait, 10)
        stack.callback(sidecar.terminate)
        console = stack.enter_context(staysail.console.connect(hub.url))
        eventually(lambda: any("process.daemon" in each.schemas for each in console.agents()))
        eventually(lambda: len(console.get("process.daemon", where="probes.p=ok").items) == DAEMONS)

        measured = psutil.Process(sidecar.pid)
        before, began = sum(measured.cpu_times()[:4]), time.monotonic()
        for _ in range(SECONDS):
            for log in folder.glob("*.log"):
                with log.open("a") as file:
                    file.write("INFO all is well\n")
            time.sleep(1)
        share = (sum(measured.cpu_times()[:4]) - before) / (time.monotonic() - began)
        yield Figure("CPU", share * 100, "% core", at_most=1)
        yield Figure("resident memory", measured.memory_info().rss / 10**6, "MB", at_most=60)

        delays = []
        with console.events(schema="staysail.finding_raised") as events:
            # The second is frozen just after the sample that found the first: the worst moment.
            for daemon in daemons[:2]:
                began = time.monotonic()
                daemon.send_signal(signal.SIGSTOP)
                until(events, lambda event: event.values["code"] == "stuck-daemon")
                delays.append(time.monotonic() - began)
        yield Figure("frozen daemon reported, at worst", max(delays) / PERIOD, "periods", at_most=2)
