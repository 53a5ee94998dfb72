"""A loopback proxy that does to a connection what networks do."""

import concurrent.futures
import contextlib
import dataclasses
import math
import random
import threading
from collections.abc import Callable, Iterator
from typing import Literal, Self, get_args
from urllib.parse import quote

import trio

from .._amqp.url import UNIX, Broker
from ._faults import Effect, Fault
from ._places import LOOPBACK, reserve_port
from ._switchboard import Switchboard

Moment = Literal["connecting", "authenticating", "open"]


class Proxy:
    """Stands between clients and the broker at *target_url*, on its own thread.

    Entering starts it. Any thread may call it. It refuses connections while the broker does,
    which it learns by keeping one idle connection of its own.
    """

    host = LOOPBACK
    port: int
    url: str

    def __init__(self, target_url: str) -> None:
        self._target = Broker(target_url)
        self._counts = dict.fromkeys(get_args(Moment), 0)
        self._counted = threading.Condition()
        self._running: tuple[trio.lowlevel.TrioToken, Switchboard] | None = None
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self._running is not None:
            raise RuntimeError("the proxy is already running")
        with contextlib.ExitStack() as held:
            self.port = held.enter_context(reserve_port()).getsockname()[1]
            self.url = _url(self._target, self.port)
            ready = concurrent.futures.Future[None]()
            thread = threading.Thread(
                target=trio.run, args=(self._serve, ready), name="staysail-proxy", daemon=True
            )
            thread.start()
            ready.result()
            held.callback(thread.join)
            self._held = held.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._held:
            if self._running is not None:
                self._call(Switchboard.close)
                self._running = None

    @property
    def connections(self) -> int:
        """How many it has accepted so far."""
        return self._counts["connecting"]

    def wait_for(self, moment: Moment, timeout: float) -> bool:
        """Block until some connection next reaches *moment*. False if none did in time.

        "connecting": it was accepted. "authenticating": the client sent its SASL header.
        "open": both ends have sent their AMQP open.
        """
        if moment not in self._counts:
            raise ValueError(f"the moment {moment!r} is not one of {', '.join(self._counts)}")
        with self._counted:
            before = self._counts[moment]
            return self._counted.wait_for(lambda: self._counts[moment] > before, timeout)

    def refused(self) -> Fault:
        """New connections are refused. Open ones carry on."""
        return self._fault(Effect(refuse=True))

    def accept_then_close(self) -> Fault:
        """New connections are accepted and closed at once. Open ones carry on."""
        return self._fault(Effect(hang_up=True))

    def reset(self) -> Fault:
        """Open connections are reset, and so is each new one once accepted."""
        return self._fault(Effect(reset=True))

    def severed(self) -> Fault:
        """Open connections are reset and new ones refused."""
        return self._fault(Effect(reset=True, refuse=True))

    def flapping(self, *, seed: int = 0) -> Fault:
        """Severed and whole by turns, for 0.02 to 0.4 s each."""
        return self._fault(Effect(reset=True, refuse=True, flapping=random.Random(seed)))

    def silent_drop(self) -> Fault:
        """Bytes vanish both ways, and no close gets through. Those that lost any end in a reset."""
        return self._fault(Effect(drop=True))

    def stalled(self, *, after_bytes: int = 0) -> Fault:
        """The broker's reply stops after so many bytes of each new connection, until the end."""
        _check("after_bytes", after_bytes, 0)
        return self._fault(Effect(stall_at=int(after_bytes)))

    def trickle(self, bytes_per_second: float = 100) -> Fault:
        """Each direction of each connection is held to this rate."""
        _check("bytes_per_second", bytes_per_second, 0.001)
        return self._fault(Effect(bytes_per_second=bytes_per_second))

    def latency(self, seconds: float) -> Fault:
        """Bytes arrive this much later, in each direction."""
        _check("seconds", seconds, 0)
        return self._fault(Effect(latency=seconds))

    def garbage(self, *, seed: int = 0) -> Fault:
        """Clients get random bytes in place of the broker's, and a reset at the end."""
        return self._fault(Effect(garbage=random.Random(seed)))

    def not_reading(self) -> Fault:
        """Nothing is read from clients, so their buffers fill. The broker's bytes still arrive."""
        return self._fault(Effect(deaf=True))

    def _fault(self, pattern: Effect) -> Fault:
        @contextlib.contextmanager
        def imposed() -> Iterator[None]:
            effect = dataclasses.replace(pattern)
            try:
                self._call(lambda board: board.impose(effect))
                yield
            finally:
                if self._running is not None:
                    self._call(lambda board: board.lift(effect))

        return Fault(imposed)

    def _call(self, action: Callable[[Switchboard], None]) -> None:
        # trio.from_thread would refuse a caller that is itself running trio.
        if self._running is None:
            raise RuntimeError("the proxy is not running: use it in a with block")
        token, board = self._running
        done = concurrent.futures.Future[None]()

        def act() -> None:
            try:
                action(board)
            except Exception as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        token.run_sync_soon(act)
        done.result()

    def _note(self, moment: str) -> None:
        with self._counted:
            self._counts[moment] += 1
            self._counted.notify_all()

    async def _serve(self, ready: concurrent.futures.Future[None]) -> None:
        async with trio.open_nursery() as nursery:
            board = Switchboard(self._target, self.port, nursery, self._note)
            try:
                await nursery.start(board.watch_broker)
            except Exception as error:
                ready.set_exception(error)
            else:
                self._running = trio.lowlevel.current_trio_token(), board
                ready.set_result(None)


def _check(name: str, value: float, least: float) -> None:
    if not isinstance(value, int | float) or not least <= value < math.inf:
        raise ValueError(f"{name} must be a finite number of at least {least}, not {value!r}")


def _url(target: Broker, port: int) -> str:
    login = quote(target.user, safe="")
    if target.password is not None:
        login += ":" + quote(target.password.reveal(), safe="")
    scheme = "amqp" if target.scheme == UNIX else target.scheme
    vhost = "/" + quote(target.vhost, safe="") if target.vhost else ""
    return f"{scheme}://{login}{'@' if login else ''}{LOOPBACK}:{port}{vhost}"
