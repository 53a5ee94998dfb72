"""An agent and a console that reconnect over and over, failing in each way on the way round."""

import contextlib
import socket
import ssl
import threading

import trustme

from staysail._amqp import sasl
from staysail._amqp.codec import Symbol, Ubyte
from staysail.testing import Hub, Proxy
from staysail.testing._places import reserve_port, short_folder
from support.daemons import Daemon
from support.waiting import PATIENCE

#: Words from the error that each broker in the list should cause.
CAUSES = ("login failed", "certificate was not accepted", "TLS failed", "connection refused")

_BEFORE = f"""
import collections, gc, logging, psutil, staysail.console, time
from staysail._protocol import backoff
from staysail._runtime.link import Link
from support.waiting import eventually
logging.disable(logging.WARNING)
backoff.CAP = 0.001
# Trio would keep up to 1,000 spent deadlines, in whose rise and fall a small leak could hide.
sys.modules['trio._core._run'].DEADLINE_HEAP_MIN_PRUNE_THRESHOLD = 0
causes, attempt = collections.Counter(), Link._attempt
async def counted(link, session):
    error = await attempt(link, session)
    causes.update(cause for cause in {CAUSES} if cause in str(error))
    return error
Link._attempt = counted
"""
_MEASURE = """
def sample():
    time.sleep(0.03)
    gc.collect()
    me = psutil.Process()
    memory = me.memory_info()
    # Less what is shared: the ring's pages are touched one by one, up to its fixed size.
    return me.num_fds(), me.num_threads(), len(gc.get_objects()), memory.rss - memory.shared
eventually(lambda: console.status.connected)
# The least of several, because a look-up's thread or a sync's descriptor lives for a moment.
least = map(min, zip(*(sample() for _ in range(5))))
result = dict(zip(["descriptors", "threads", "objects", "rss"], least))
"""


def _refuse_login(sock):
    sock.recv(8)
    sock.sendall(sasl._HEADER + sasl._frame(sasl._MECHANISMS, [(Symbol("PLAIN"),)]))
    sock.recv(4096)
    sock.sendall(sasl._frame(sasl._OUTCOME, [Ubyte(1)]))


@contextlib.contextmanager
def _turning_away(authority=None):
    """The port of a server that refuses every login, and at once, where RabbitMQ takes 3 s."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if authority:
        authority.issue_cert("localhost").configure_cert(context)

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as sock, contextlib.suppress(OSError):
                    sock.settimeout(PATIENCE)
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    with context.wrap_socket(sock, server_side=True) if authority else sock as peer:
                        _refuse_login(peer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield server.getsockname()[1]
        finally:
            server.shutdown(socket.SHUT_RDWR)
            thread.join()


class Churn(contextlib.ExitStack):
    """Between two reconnects, two logins, two TLS handshakes and one connect fail."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            hold, trusted = stack.enter_context, trustme.CA()
            self._proxy = hold(Proxy(hold(Hub()).url))
            folder = hold(short_folder())
            trusted.cert_pem.write_to_path(ca_file := str(folder / "ca.pem"))
            plain = hold(_turning_away())
            servers = [
                ("amqp", plain),
                ("amqps", hold(_turning_away(trusted))),
                ("amqps", hold(_turning_away(trustme.CA()))),
                ("amqps", plain),
                ("amqp", hold(reserve_port()).getsockname()[1]),
            ]
            urls = [f"{scheme}://kim:wrong@localhost:{port}" for scheme, port in servers]
            urls = ",".join([self._proxy.url, *urls])
            self._daemon = hold(Daemon(urls, before=_BEFORE, ca_file=ca_file, state_dir=folder))
            self._daemon.do(f"console = staysail.console.connect({urls!r}, ca_file={ca_file!r})")
            self._come_back()
            self.push(stack.pop_all())
        return self

    def _come_back(self):
        self._daemon.do(f"assert agent.emit(Tick(n=0)) and agent.flush({PATIENCE})")

    def reconnect(self, times):
        for _ in range(times):
            with self._proxy.reset():
                pass
            self._come_back()

    def usage(self):
        return self._daemon.do(_MEASURE)

    def counts(self):
        """The agent's reconnects, and the failures of both by cause."""
        return self._daemon.do("result = {'reconnects': agent._health.reconnects, **causes}")
