"""The stand-in's process, and QMFv2 peers on stock proton that follow the old implementations."""

import collections
import contextlib
import itertools
import os
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from uuid import UUID

import proton
from proton.reactor import Filter
from proton.utils import BlockingConnection

from staysail.testing._places import reserve_port
from support.waiting import PATIENCE

TOPIC, DIRECT = "qmf.default.topic", "qmf.default.direct"
PROGRAM = [sys.executable, str(Path(__file__).with_name("qmf_broker.py"))]


class Qpidd(contextlib.ExitStack):
    def __init__(self, *arguments):
        super().__init__()
        self.port = self.enter_context(reserve_port()).getsockname()[1]
        self._arguments, self._process = arguments, None
        self._log = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.url = f"qmf2://127.0.0.1:{self.port}"
        self.callback(self.kill)
        self.start()

    def login(self, user):
        return self.url.replace("//", f"//{user}:{user[::-1]}@")

    @property
    def faults(self):
        said = os.pread(self._log.fileno(), 1 << 20, 0).decode().splitlines()
        return [line for line in said if not line.isdigit() and "socket.send()" not in line]

    def start(self):
        size = os.fstat(self._log.fileno()).st_size
        command = [*PROGRAM, str(self.port), *map(str, self._arguments)]
        self._process = subprocess.Popen(command, stdout=self._log, stderr=self._log)
        while os.fstat(self._log.fileno()).st_size == size:
            assert self._process.poll() is None
            time.sleep(0.01)

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOWAIT)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


def each(value, change):
    if isinstance(value, dict):
        return {name: each(entry, change) for name, entry in value.items()}
    return [each(member, change) for member in value] if isinstance(value, list) else change(value)


def as_binary(value):
    """As a C++ peer's text arrives."""
    return each(value, lambda v: v.encode() if isinstance(v, str) else v)


class Peer:
    """One connection. What it receives is kept by the key that it was bound to."""

    def __init__(self, qpidd, user=""):
        login = {"user": user, "password": user[::-1], "allow_insecure_mechs": True} if user else {}
        self.user, self.inbox = user, collections.defaultdict(collections.deque)
        self._connection = BlockingConnection(
            f"127.0.0.1:{qpidd.port}",
            timeout=PATIENCE,
            allowed_mechs="PLAIN" if user else "ANONYMOUS",
            **login,
        )
        self._senders, self._receivers, self._numbers = {}, {}, itertools.count(1)
        self.reply_key = f"direct-console.{os.urandom(4).hex()}"
        self.bind(TOPIC, self.reply_key)

    def close(self):
        with contextlib.suppress(proton.ProtonException):
            self._connection.close()

    def bind(self, exchange, key, link=""):
        name = f"apache.org:legacy-amqp-{exchange.rpartition('.')[2]}-binding:string"
        binding = Filter({proton.symbol("key"): proton.Described(proton.symbol(name), key)})
        self._receivers[key] = self._connection.create_receiver(
            exchange, credit=100, name=link or f"in-{next(self._numbers)}", options=binding
        )
        return key

    def poll(self, timeout):
        fetchers = {key: receiver.fetcher for key, receiver in self._receivers.items()}
        with contextlib.suppress(proton.Timeout):
            self._connection.wait(lambda: any(f.has_message for f in fetchers.values()), timeout)
        for key, fetcher in fetchers.items():
            while fetcher.has_message:
                message = fetcher.pop()
                # Proton's binaries are views that die with the message.
                message.body = each(
                    message.body, lambda v: bytes(v) if type(v) is memoryview else v
                )
                self.inbox[key].append(message)

    def receive(self, key=None, wanted=lambda _: True):
        inbox, give_up = self.inbox[key or self.reply_key], time.monotonic() + PATIENCE
        while True:
            while inbox:
                if wanted(message := inbox.popleft()):
                    return message
            assert time.monotonic() < give_up, "nothing arrived"
            self.poll(1)

    def send(self, exchange, subject, body, headers, **fields):
        if exchange not in self._senders:
            self._senders[exchange] = self._connection.create_sender(exchange)
        fields = {"user_id": self.user.encode(), "inferred": type(body) is bytes, **fields}
        message = proton.Message(body=body, subject=subject, properties=headers, **fields)
        self._senders[exchange].send(message)

    def request(self, agent, opcode, body, exchange=DIRECT, **fields):
        """As the C++ console sends it, but with no application id, as from the Python one."""
        number = str(next(self._numbers))
        fields = {"reply_to": f"{TOPIC}/{self.reply_key}", "correlation_id": number, **fields}
        self.send(exchange, agent, as_binary(body), as_binary({"qmf.opcode": opcode}), **fields)
        return number

    def ask(self, agent, opcode, body, **fields):
        number, replies = self.request(agent, opcode, body, **fields), []
        while not replies or "partial" in replies[-1].properties:
            replies.append(self.receive(wanted=lambda reply: reply.correlation_id == number))
        return replies

    def query(self, agent, what="OBJECT", **parts):
        replies = self.ask(agent, "_query_request", {"_what": what, **parts})
        assert {reply.properties["qmf.opcode"] for reply in replies} == {"_query_response"}
        return [item for reply in replies for item in reply.body]

    def call(self, agent, name, method, **arguments):
        """The outputs, or the exception's values."""
        body = {"_object_id": {"_object_name": name}, "_method_name": method}
        (reply,) = self.ask(agent, "_method_request", body | {"_arguments": arguments})
        return reply.body[
            "_values" if reply.properties["qmf.opcode"] == "_exception" else "_arguments"
        ]


def str8(word):
    return bytes([len(word)]) + word.encode()


def old_map(**entries):
    body = b"".join(
        str8(name) + (struct.pack(">Bi", 0x21, v) if type(v) is int else b"\x95\x00" + str8(v))
        for name, v in entries.items()
    )
    return struct.pack(">II", len(body) + 4, len(entries)) + body


def read_old_maps(data):
    maps = []
    while data:
        size, count = struct.unpack_from(">II", data)
        body, data, found = data[8 : 4 + size], data[4 + size :], {}
        for _ in range(count):
            name, code, body = (
                body[1 : 1 + body[0]].decode(),
                body[1 + body[0]],
                body[2 + body[0] :],
            )
            end = {0x21: 4, 0x95: 2 + int.from_bytes(body[:2])}[code]
            found[name] = int.from_bytes(body[:4]) if code == 0x21 else body[2:end].decode()
            body = body[end:]
        assert not body
        maps.append(found)
    return maps


class OldAgent(threading.Thread):
    """``flavour`` is broker, lib or legacy. Its class has 25 objects, and ignores predicates."""

    def __init__(self, qpidd, flavour):
        super().__init__(daemon=True)
        self._qpidd, self.flavour = qpidd, flavour
        self.agent = "apache.org:qpidd:one" if flavour == "broker" else f"example.com:{flavour}:one"
        package = "org.apache.qpid.broker" if flavour == "broker" else f"com.example.{flavour}"
        self.schema = f"{package}.queue"
        self.id = {"_package_name": package, "_class_name": "queue", "_type": "_data"}
        self.id["_hash"] = UUID(int=7)
        self.calls, self.depth, self.outbox = [], 0, collections.deque()
        self._ready, self._ending = threading.Event(), threading.Event()

    def __enter__(self):
        self.start()
        assert self._ready.wait(PATIENCE)
        return self

    def __exit__(self, *_):
        self._ending.set()
        self.join()

    def run(self):
        with contextlib.closing(Peer(self._qpidd)) as self._peer:
            self._peer.bind(TOPIC, "console.#")
            self._peer.bind(
                *((TOPIC, "direct-agent.route.1") if self.is_lib else (DIRECT, self.agent))
            )
            self._ready.set()
            while not self._ending.is_set():
                self._peer.poll(0.05)
                for inbox in list(self._peer.inbox.values()):
                    while inbox:
                        self.serve(inbox.popleft())
                while self.outbox:
                    self._send(TOPIC, *self.outbox.popleft())

    @property
    def is_lib(self):
        return self.flavour == "lib"

    def _send(self, exchange, key, opcode, body, more=None, number=None):
        headers = as_binary({"qmf.opcode": opcode, "qmf.agent": self.agent, **(more or {})})
        self._peer.send(exchange, key, as_binary(body), headers, correlation_id=number)

    def reply(self, request, opcode, body, **more):
        self._send(*request.reply_to.split("/", 1), opcode, body, more, request.correlation_id)

    def fail(self, request, words, code):
        values = {"error_text": words} | ({} if self.is_lib else {"error_code": proton.uint(code)})
        self.reply(request, "_exception", {"_values": values})

    def emit(self, body):
        key = "agent.ind.event.com_example.alarm"
        self.outbox.append((key, "_data_indication", body, {"qmf.content": "_event"}))

    def serve(self, request):
        body, headers = request.body, request.properties or {}
        if type(body) is bytes:
            if "x-amqp-0-10.app-id" not in headers and body.endswith(self.id["_hash"].bytes):
                reply = b"AM2s" + body[4:8] + b"\x01" + body[8:] + self.binary_schema()
                self._peer.send(*request.reply_to.split("/", 1), reply, {})
        elif headers.get("x-amqp-0-10.app-id") == "qmf2":
            getattr(self, headers["qmf.opcode"].lstrip("_"))(request, body)

    def agent_locate_request(self, request, _):
        info = dict(zip(("_vendor", "_product", "_instance"), self.agent.split(":"), strict=True))
        info |= {"_name": self.agent, "_epoch": proton.uint(3), "_heartbeat_interval": 60}
        if self.is_lib:
            info |= {
                "qmf.agent_capability": 1,
                "_direct_subject": "direct-agent.route.1",
                "rack": 7,
            }
        self.reply(request, "_agent_locate_response", {"_values": info})

    def binary_schema(self):
        return struct.pack(">HHH", 2, 1, 3) + b"".join(
            [
                old_map(name="name", type=6, access=1, index=1, optional=0),
                old_map(name="vhostRef", type=10, access=1, index=1, optional=0),
                old_map(name="depth", type=4, unit="message"),
                old_map(name="echo", argCount=1, desc="Says it back"),
                old_map(name="sequence", type=3, dir="IO"),
                old_map(name="fail", argCount=0),
                old_map(name="hang", argCount=0),
            ]
        )

    def query_request(self, request, query):
        if query["_what"] == "SCHEMA_ID" and self.flavour != "broker":
            self.reply(request, "_query_response", [self.id])
        elif query["_what"] == "SCHEMA" and self.is_lib:
            sequence = {"_name": "sequence", "_type": "TYPE_INT", "_dir": "IO"}
            schema = {
                "_schema_id": self.id,
                "_properties": [
                    {"_name": "name", "_type": "TYPE_STRING", "_index": True, "_access": "RC"},
                    {"_name": "vhostRef", "_type": "TYPE_MAP", "_subtype": "reference"},
                    {"_name": "depth", "_type": "TYPE_INT", "_access": "RW", "_unit": "message"},
                ],
                "_methods": [{"_name": "echo", "_arguments": [sequence]}]
                + [{"_name": name, "_arguments": []} for name in ("fail", "hang")],
            }
            self.reply(request, "_query_response", [schema])
        elif query["_what"] == "OBJECT":
            found = [
                {
                    "_schema_id": self.id,
                    "_object_id": {"_object_name": f"queue:q{n}", "_agent_epoch": 3},
                    "_values": {
                        "name": f"q{n}",
                        "depth": n + self.depth,
                        "vhostRef": {"_object_name": "vhost:/"},
                    },
                }
                for n in range(25 if query["_schema_id"]["_class_name"] == "queue" else 0)
            ]
            for start in range(0, len(found), 8):
                self.reply(request, "_query_response", found[start : start + 8], partial=None)
            self.reply(request, "_query_response", [])
        else:
            self.fail(request, "not supported", 1)

    def method_request(self, request, call):
        self.calls.append(call)
        if call["_method_name"] == "echo":
            self.reply(request, "_method_response", {"_arguments": call["_arguments"]})
        elif call["_method_name"] == "fail":
            self.fail(request, "boom", 65537)
