"""Brokers, faults and an in-memory agent, for tests."""

from ._faults import Fault
from ._hub import Hub
from ._proxy import Proxy

__all__ = ["Fault", "Hub", "Proxy"]
