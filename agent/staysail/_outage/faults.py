"""The faults that plans name, and a proxy whose moments cannot be missed."""

import contextlib
from collections.abc import Callable, Iterator

from ..testing import Proxy
from ..testing._proxy import Moment
from .brokers import Broker

Faults = dict[str, Callable[[float], contextlib.AbstractContextManager[object]]]


class CountingProxy(Proxy):
    """``wait_for`` takes only the next moment, which may pass before it is called."""

    def passed(self, moment: Moment, *, count: int = 0, timeout: float = 0) -> bool:
        """Whether more than ``count`` connections have got this far."""
        with self._counted:
            return self._counted.wait_for(lambda: self._counts[moment] > count, timeout)


def network_faults(proxy: Proxy) -> Faults:
    return {
        "refused": lambda _: proxy.refused(),
        "accept-then-close": lambda _: proxy.accept_then_close(),
        "silent-drop": lambda _: proxy.silent_drop(),
        "reset": lambda _: proxy.reset(),
        "stall": lambda byte: proxy.stalled(after_bytes=int(byte)),
        "trickle": proxy.trickle,
        "latency": proxy.latency,
        "garbage": lambda seed: proxy.garbage(seed=int(seed)),
        "not-reading": lambda _: proxy.not_reading(),
        "flapping": lambda seed: proxy.flapping(seed=int(seed)),
    }


def broker_faults(broker: Broker) -> Faults:
    @contextlib.contextmanager
    def down(end: Callable[[], object]) -> Iterator[None]:
        end()
        yield
        broker.start()  # not after an error or Ctrl-C, when it would only have to be killed

    return {
        "broker-stop": lambda _: down(broker.stop),
        "broker-kill": lambda _: down(broker.kill),
        "broker-freeze": lambda _: broker.frozen(),
    }
