"""A management agent that lives in a daemon and never waits for its broker.

Declare classes with ``Managed`` and ``Event``, then ``start`` an agent. The operator's side is
``staysail.console``. Importing this starts no thread, opens no file and configures no logging.
"""

from ._errors import (
    ConfigError,
    FailedError,
    InvalidValueError,
    OutcomeUnknownError,
    RefusedError,
    RequestError,
    SchemaError,
    StaysailError,
    UnreachableError,
)
from ._hosting.agent import Agent, start
from ._hosting.asynchronous import open_agent
from ._hosting.plugin import Plugin
from ._hosting.records import LogHandler
from ._runtime.watchdogs import Watchdog
from ._schema.classes import Event, Managed, make_class
from ._schema.markers import arg, counter, gauge, histogram, key, method, prop
from ._schema.model import Ref
from ._schema.statistics import Counter, Histogram
from ._version import VERSION as _VERSION

__version__ = _VERSION

__all__ = [
    "Agent",
    "ConfigError",
    "Counter",
    "Event",
    "FailedError",
    "Histogram",
    "InvalidValueError",
    "LogHandler",
    "Managed",
    "OutcomeUnknownError",
    "Plugin",
    "Ref",
    "RefusedError",
    "RequestError",
    "SchemaError",
    "StaysailError",
    "UnreachableError",
    "Watchdog",
    "arg",
    "counter",
    "gauge",
    "histogram",
    "key",
    "make_class",
    "method",
    "open_agent",
    "prop",
    "start",
]
