"""Exit with the server under SIGSTOP: Staysail beside stock proton, OpenTelemetry and Sentry.

Each program sends one event to a working server, emits more once that is frozen, and exits. They
wait side by side, but each is given a second to itself first, so that a quick exit is undisturbed.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks import Figure
from support.brokers import short_folder
from support.rabbitmq import RabbitMQ, Unavailable

CAP = 40.0
EVENTS = 100
_PROGRAM = Path(__file__).with_name("_peer_program.py")
_PACKAGES = {
    "ours": "staysail",
    "proton": "python-qpid-proton",
    "opentelemetry": "opentelemetry-sdk",
    "sentry": "sentry-sdk",
}
_COLLECTOR = """
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Collector(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        print(self.path, flush=True)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()
    def log_message(self, *_): pass

server = ThreadingHTTPServer(("127.0.0.1", 0), Collector)
print(server.server_port, flush=True)
server.serve_forever()
"""


@contextlib.contextmanager
def _python(*arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    # No proxy and no settings of the user's, so that nothing can leave loopback.
    env = {name: text for name, text in os.environ.items() if name.startswith(("XDG_", "PATH"))}
    command, pipe = [sys.executable, "-P", *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(
        command, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _line(process: subprocess.Popen[bytes], say: object = None) -> str:
    if say is not None:
        process.stdin.write(f"{say}\n".encode())
    if select.select([process.stdout], [], [], CAP)[0] and (line := process.stdout.readline()):
        return line.decode().strip()
    raise RuntimeError(f"no answer from {process.args[2:]}")


def _exit_seconds(process: subprocess.Popen[bytes]) -> float:
    began = float(_line(process, "exit"))
    if not select.select([process.stdout], [], [], CAP)[0]:  # the pipe closes as it dies
        return CAP
    seconds = time.monotonic() - began
    if process.wait():
        raise RuntimeError(f"{process.args[2:]} exited with status {process.returncode}")
    return seconds


def _exits(node: RabbitMQ, *, frozen: bool) -> dict[str, float]:
    with contextlib.ExitStack() as held:
        pool = held.enter_context(ThreadPoolExecutor(len(_PACKAGES)))
        collector = held.enter_context(_python("-c", _COLLECTOR))
        http = f"http://127.0.0.1:{_line(collector)}"
        urls = {"ours": node.url(), "proton": node.url(), "opentelemetry": http, "sentry": http}
        peers = {name: held.enter_context(_python(_PROGRAM, name, urls[name])) for name in urls}
        for peer in peers.values():
            _line(peer)
        if (paths := {_line(collector), _line(collector)}) != {"/v1/logs", "/api/1/envelope/"}:
            raise RuntimeError(f"the collector heard only {paths}")
        if frozen:
            held.enter_context(node.frozen())
            collector.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, collector.pid, os.WSTOPPED | os.WNOWAIT)
        exits = {}
        for name, peer in peers.items():
            _line(peer, EVENTS)
            exits[name] = pool.submit(_exit_seconds, peer)
            wait([exits[name]], 1)
        return {name: future.result() for name, future in exits.items()}


def run() -> Iterator[Figure]:
    try:
        titles = {name: f"{package} {version(package)}" for name, package in _PACKAGES.items()}
    except PackageNotFoundError as error:
        raise Unavailable(f"{error}; install the extra `bench`") from None
    with short_folder() as folder, RabbitMQ(folder) as node:
        healthy, frozen = _exits(node, frozen=False), _exits(node, frozen=True)
    for name, title in titles.items():
        yield Figure(f"{title}, healthy", healthy[name], "s")
        unit = "s, hung" if frozen[name] >= CAP else "s"
        yield Figure(f"{title}, frozen", frozen[name], unit, at_most=1 if name == "ours" else None)
